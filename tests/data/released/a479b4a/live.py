"""A bundle built in place, as by an editable install, defers to the project's files as they are now."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Mapping

from .manifest import checksum


def table_checksum(root: str) -> str | None:
    """A checksum of the lines that make up [tool.clkernels]; None if `root` has no such project."""
    try:
        with open(os.path.join(root, "pyproject.toml"), "rb") as file:
            content = file.read()
    except OSError:
        return None
    sections = re.split(rb"(?m)^[ \t]*(?=\[+[ \t]*[A-Za-z\"'])", content)
    ours = [section for section in sections if re.match(rb"\[[^\]\n]*clkernels|(?s:.*)\bclkernels *[.=]", section)]
    return checksum(b" ".join(b"".join(ours).split())) if ours else None


def project_root(folder: str, project: Mapping[str, str]) -> str | None:
    """None if the bundle has left its project, as when another backend packs it into a wheel."""
    root = os.path.abspath(os.path.join(folder, project.get("root", "")))
    table = table_checksum(root)
    if table not in (None, project.get("table")):
        warnings.warn(
            f"[tool.clkernels] in {root} has changed since its bundle was made, and the earlier table is "
            "still in use. Run `clkernels build` there.",
            stacklevel=1,
        )
    return root if table else None
