"""The .pth file that switches a bundle on, in every Python that it is installed for."""

from __future__ import annotations

import ast
from pathlib import Path

from ..runtime.api import FOLDER

_STARTUP = Path(__file__).with_name("startup.py")


def pth_file(package: str, editable: Path | None = None) -> tuple[str, bytes]:
    """Its name and content. `editable` is the bundle's folder, if that stays in the source tree.

    Python runs a line of such a file if it starts with "import". The first of these files defines the function
    for all, so that each further one costs next to nothing.
    """
    place = str(editable.absolute()) if editable else "/".join([*package.split("."), FOLDER])
    define = f"exec({_without_docstrings(_STARTUP.read_text(encoding='utf-8'))!a}, {{'__name__': 'clkernels'}})"
    line = f"import sys; hasattr(sys, '_clkernels_autoload') or {define}; sys._clkernels_autoload({place!a})\n"
    return f"{package}.clkernels.pth", line.encode()


def _without_docstrings(source: str) -> str:
    """It is compiled at every start of Python, so it should be short."""
    module = ast.parse(source)
    for node in ast.walk(module):
        if isinstance(node, (ast.Module, ast.ClassDef, ast.FunctionDef)) and ast.get_docstring(node):
            del node.body[0]
    return ast.unparse(module)
