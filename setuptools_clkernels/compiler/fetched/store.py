"""Finds the compilers that `clkernels compilers install` has fetched.

Each has a folder of its own, with a record in it. The folder gets its name only once it is whole.
"""

import json
import os
import platform
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from ...runtime.drivers.general import version

VARIABLE = "CLKERNELS_COMPILERS_DIR"
RECORD = "clkernels-compiler.json"
C_LIBRARY = "c-library"  # the folder in which a compiler from Debian has its own C and C++ library
_LIBRARY_FOLDERS = ("usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu")
_SYSTEMS_LOADER = "/lib64/ld-linux-x86-64.so.2"


@dataclass(frozen=True)
class Fetched:
    """A compiler in the store."""

    folder: Path
    version: str
    file: str  # its library or its program, within the folder
    glibc: str = ""  # the release of its own C library, if it has one

    @property
    def path(self) -> Path:
        return self.folder / self.file

    def command(self, program: str | Path) -> list[str]:
        """Return the words that start a program with the libraries that this compiler needs."""
        if not self.glibc:
            return [str(program)]
        roots, loader = [self.folder], _SYSTEMS_LOADER
        # The compiler and the program share one C library, and only the newer suits both.
        if version(self.glibc) >= version(platform.libc_ver()[1]):
            roots.append(self.folder / C_LIBRARY)
            loader = str(next(roots[-1].glob("**/x86_64-linux-gnu/ld-linux-*"), "its loader"))
        folders = [str(root / name) for root in roots for name in _LIBRARY_FOLDERS]
        folders.append(os.environ.get("LD_LIBRARY_PATH", ""))  # which the option replaces
        options = ["--library-path", ":".join(filter(None, folders)), "--argv0", str(program)]
        # The loader doesn't follow a link to find the libraries that lie beside a program.
        return [loader, *options, os.path.realpath(program)]

    def python(self) -> list[str]:
        """Return the words that start a worker which can load this compiler."""
        return self.command(sys.executable)


def folder() -> Path:
    named = os.environ.get(VARIABLE, "").strip()
    if named:
        return Path(os.path.abspath(os.path.expanduser(named)))
    return platformdirs.user_data_path("setuptools-clkernels", appauthor=False) / "compilers"


def find(name: str) -> Fetched | None:
    """Return the compiler of this name, or None if it isn't installed."""
    home = folder() / name
    with suppress(OSError, ValueError, TypeError):
        return Fetched(home, **json.loads((home / RECORD).read_bytes()))
    return None


def how_to_fetch(name: str) -> str:
    return f"Run `clkernels compilers install {name}`."
