"""Virtual environments for the scripts beside this file."""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def run(*command, **options):
    """Run a command, and end this script with its status if it fails."""
    if status := subprocess.call(list(map(str, command)), **options):
        sys.exit(status)


def environment(folder, *requirements):
    """The Python of a virtual environment that has the requirements."""
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(folder, with_pip=True, symlinks=os.name != "nt")
    run(python, "-m", "pip", "install", "--quiet", *requirements)
    return python
