"""Ties a bundle that was built in place to its project, whose live files then decide."""

import importlib
import os
import sys
from collections.abc import Mapping

from ..errors import SourceError
from ..manifest import checksum

# The keys of the table that say what a program computes. The others only choose binaries.
_SOURCE_KEYS = ("files", "exclude", "programs", "sources", "include-dirs", "options", "defines")


def table_checksum(table: object) -> str:
    """Return a checksum of the part of [tool.clkernels] that says what programs compute."""

    def relevant(settings: object) -> dict[str, object]:
        given = settings if isinstance(settings, dict) else {}
        return {key: given[key] for key in _SOURCE_KEYS if key in given}

    part = relevant(table)
    if isinstance(part.get("programs"), dict):
        part["programs"] = {name: relevant(one) for name, one in table["programs"].items()}  # type: ignore[index]
    return checksum(ascii(part).encode())


def project_root(bundle_folder: str, project: Mapping[str, str]) -> str | None:
    """Return the project's folder, or None if the bundle has left it, as in a wheel.

    Raises SourceError if the table has changed, as the programs would have their old defines.
    """
    root = os.path.abspath(os.path.join(bundle_folder, project.get("root", "")))
    try:
        with open(os.path.join(root, "pyproject.toml"), "rb") as file:
            pyproject = file.read()
    except OSError:
        return None
    if b"clkernels" not in pyproject:
        return None
    if checksum(pyproject) != project.get("pyproject") and _has_changed(pyproject, project):
        raise SourceError(
            f"[tool.clkernels] in {root} has changed since its bundle was made. "
            "Run `clkernels build` there, or install the project again."
        )
    return root


def _has_changed(pyproject: bytes, project: Mapping[str, str]) -> bool:
    try:
        toml = importlib.import_module("tomllib" if sys.version_info >= (3, 11) else "tomli")
        table = toml.loads(pyproject.decode("utf-8-sig"))["tool"]["clkernels"]
    except (ImportError, ValueError, KeyError, TypeError):  # in doubt, it has
        return True
    # Before release 0.4, the checksum was of the whole table.
    return project.get("settings") not in (table_checksum(table), checksum(ascii(table).encode()))
