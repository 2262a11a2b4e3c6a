"""A bundle built in place, as by an editable install, defers to the project's files as they are now."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Mapping

from .checksums import checksum


def table_checksum(table: object) -> str:
    return checksum(ascii(table).encode())


def project_root(folder: str, project: Mapping[str, str]) -> str | None:
    """None if the bundle has left its project, as when another backend packs it into a wheel."""
    root = os.path.abspath(os.path.join(folder, project.get("root", "")))
    try:
        with open(os.path.join(root, "pyproject.toml"), "rb") as file:
            content = file.read()
    except OSError:
        return None
    if b"clkernels" not in content:
        return None
    if "settings" in project and _has_changed(content, project["settings"]):
        warnings.warn(
            f"[tool.clkernels] in {root} has changed since its bundle was made, and the earlier table is "
            "still in use. Run `clkernels build` there.",
            stacklevel=1,
        )
    return root


def _has_changed(pyproject: bytes, earlier: str) -> bool:
    try:
        if sys.version_info >= (3, 11):
            import tomllib
        else:
            import tomli as tomllib
    except ImportError:  # Python 3.10, where the plugin is not installed
        return False
    try:
        tools = tomllib.loads(pyproject.decode("utf-8-sig")).get("tool")
    except ValueError:
        return True
    return not isinstance(tools, dict) or table_checksum(tools.get("clkernels")) != earlier
