"""Acts as soon as pyopencl has been imported. A bundle's .pth file holds this text, so it can use nothing of ours."""

import os
import sys
import warnings
from collections.abc import Callable
from importlib import util
from typing import Any


def find_pyopencl(watcher: Any, path: Any, target: Any, then: Callable[[], None]) -> Any:
    """For a finder on sys.meta_path: pyopencl's usual spec, changed so that `then` is called once it has run."""
    later = (finder for finder in sys.meta_path[sys.meta_path.index(watcher) + 1 :] if hasattr(finder, "find_spec"))
    spec: Any = next(filter(None, (finder.find_spec("pyopencl", path, target) for finder in later)), None)
    if spec and spec.loader:
        execute = spec.loader.exec_module

        def exec_module(module: Any) -> None:
            execute(module)
            if module.__name__ == "pyopencl" and watcher in sys.meta_path:
                sys.meta_path.remove(watcher)
                then()

        spec.loader.exec_module = exec_module
    return spec


def intercept_all() -> None:
    """Import each bundle under a name of its own, as importing its package might do anything."""
    for number, place in enumerate(vars(sys)["_clkernels_autoload"]):
        try:
            folder = next(filter(os.path.isdir, (os.path.join(entry, place) for entry in sys.path)), place)
            name = f"_clkernels_autoloaded_{number}"
            spec: Any = util.spec_from_file_location(name, os.path.join(folder, "__init__.py"))
            module = sys.modules[name] = util.module_from_spec(spec)
            spec.loader.exec_module(module)
            module.kernels.intercept()
        except Exception as error:  # shown directly, as a filter could turn a warning into an error
            warnings.showwarning(f"OpenCL programs will not use {place}: {error}", UserWarning, place, 0)
