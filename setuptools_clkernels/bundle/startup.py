"""Runs as Python starts, from the .pth file of a bundle with `autoload`. It imports nothing until pyopencl is.

Wheels of different releases share the first `sys._clkernels_autoload` that is defined, so its argument is fixed.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_places: "list[str]" = []


class _Watcher:
    def __init__(self, then: "Callable[[], None]") -> None:
        self.then = then

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name != "pyopencl":
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if spec.loader:
                    self.follow(spec.loader)
                return spec
        return None

    def follow(self, loader: "Any") -> None:
        execute = loader.exec_module

        def exec_module(module: "Any") -> None:
            execute(module)
            if module.__name__ == "pyopencl" and self in sys.meta_path:
                sys.meta_path.remove(self)
                self.then()

        loader.exec_module = exec_module


def after_pyopencl(then: "Callable[[], None]") -> None:
    """Call `then` once, as soon as pyopencl has been imported."""
    if "pyopencl" in sys.modules:
        then()
    else:
        sys.meta_path.insert(0, _Watcher(then))


def autoload(place: str) -> None:
    """`place` is a bundle's folder: absolute, or relative to an entry of sys.path."""
    if place not in _places:  # a virtual environment reads its .pth files twice
        _places.append(place)
        after_pyopencl(lambda: _intercept(place))


def _intercept(place: str) -> None:
    """Import the bundle under a name of its own, as importing its package might do anything."""
    import warnings
    from importlib import util

    try:
        folder = next(filter(os.path.isdir, (os.path.join(entry, place) for entry in sys.path)), place)
        name = f"_clkernels_autoloaded_{_places.index(place)}"
        spec: Any = util.spec_from_file_location(name, os.path.join(folder, "__init__.py"))
        module = sys.modules[name] = util.module_from_spec(spec)
        spec.loader.exec_module(module)
        module.kernels.intercept()
    except Exception as error:  # shown directly, as a filter could turn a warning into an error
        warnings.showwarning(f"OpenCL programs will not use {place}: {error}", UserWarning, place, 0)


sys.__dict__.setdefault("_clkernels_autoload", autoload)
