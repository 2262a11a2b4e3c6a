"""Finds what a pack's name would clash with in this environment.

This also runs inside the recorded command, as the pack will be installed in its environment.
"""

from __future__ import annotations

import os
import sys
from importlib import metadata
from importlib.util import find_spec

from .autoload import GENERATOR_LINE


def is_pack(distribution: metadata.Distribution) -> bool:
    return GENERATOR_LINE in (distribution.read_text("WHEEL") or "")


def other_name(name: str) -> str:
    return f'Use a name such as "{name.replace("_", "-")}-kernels".'


def overwriting(name: str) -> str | None:
    """Return the error for an importable name that an installed package has, unless a pack's."""
    if all(map(is_pack, metadata.distributions(name=name))):
        return None
    return f'"{name}" would overwrite the installed package of that name. {other_name(name)}'


def module_file(name: str) -> str | None:
    """Return the file of the module that has an importable name, unless that is an earlier pack."""
    if any(map(is_pack, metadata.distributions(name=name))):
        return None
    try:
        spec = find_spec(name)
    except (ImportError, ValueError):
        return None
    return spec.origin if spec else None


def hiding(name: str) -> str | None:
    """Return the error for a name that would hide a module from the running application."""
    file = module_file(name)
    # The application's own script, app.py for a pack named "app", comes first on sys.path.
    script_folders = map(os.path.abspath, (".", os.path.dirname(sys.argv[0])))
    if not file or os.path.dirname(os.path.abspath(file)) in script_folders:
        return None
    return f'"{name}" would hide {file}, which the command can import. {other_name(name)}'
