"""The .pth file that switches a bundle on, in every Python that it is installed for.

Python runs such a file's line at every start, so it must be quick. It only adds the bundle's folder to the
keys of `sys._clkernels_autoload`, which all releases share. The first of these files also starts a watcher.
"""

from __future__ import annotations

import ast
from pathlib import Path

from ..runtime.api import FOLDER

# Compiling all of startup.py would take a millisecond or two, so that waits until pyopencl is wanted.
_WATCHER = """\
class Watcher:
    def find_spec(self, name, path=None, target=None):
        if name == "pyopencl":
            exec(STARTUP, globals())
            return find_pyopencl(self, path, target, intercept_all)
sys._clkernels_autoload = {}
sys.meta_path.insert(0, Watcher())
"""


def pth_file(package: str, editable: Path | None = None) -> tuple[str, bytes]:
    """Its name and content. `editable` is the bundle's folder, if that stays in the source tree."""
    place = str(editable.absolute()) if editable else "/".join([*package.split("."), FOLDER])
    startup = _without_docstrings(Path(__file__).with_name("startup.py").read_text(encoding="utf-8"))
    watch = f"exec({_WATCHER!a}, {{'sys': sys, 'STARTUP': {startup!a}}})"
    line = f"import sys; hasattr(sys, '_clkernels_autoload') or {watch}; sys._clkernels_autoload[{place!a}] = None\n"
    return f"{package}.clkernels.pth", line.encode()


def _without_docstrings(source: str) -> str:
    module = ast.parse(source)
    for node in ast.walk(module):
        if isinstance(node, (ast.Module, ast.FunctionDef)) and ast.get_docstring(node):
            del node.body[0]
    return ast.unparse(module)
