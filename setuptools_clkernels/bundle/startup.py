"""Switches a bundle on, in every Python that it is installed for.

A wheel carries a copy of this file, which a .pth file runs at every start of Python. It adds a hook
that waits for the import of pyopencl. The bundle is opened only when a program is first built.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# In a copy, this is the folder that holds the bundle: absolute, or from the copy's own folder.
PACKAGE = ""
# The bundle is imported as a part of this module, as its own package's import might do anything.
__path__ = [os.path.join(os.path.dirname(__file__), PACKAGE)]


def start() -> None:
    """Arrange for the bundle to intercept builds, should this process import pyopencl."""
    this = sys.modules.pop(__name__)  # a process that has no use for OpenCL sees no trace of it
    started = vars(sys).setdefault("_clkernels_started", set())
    if __name__ in started:  # Python may read a .pth file twice
        return
    started.add(__name__)

    def intercept(pyopencl: object) -> None:
        import importlib
        import warnings

        try:
            sys.modules.setdefault(__name__, this)
            bundle = importlib.import_module(f"{__name__}._clkernels")
            patch = importlib.import_module(f"{__name__}._clkernels.patches.intercept")
            patch.Interception(bundle.kernels).start()
        except Exception as error:  # shown directly, as a filter could make a warning an error
            message = f"OpenCL programs will not use {__path__[0]}: {error}"
            warnings.showwarning(message, UserWarning, __path__[0], 0)

    when_imported(intercept)


def when_imported(callback: "Callable[[Any], None]") -> None:
    """Call `callback` with pyopencl as soon as that has been imported, which may be now."""
    module = sys.modules.get("pyopencl")
    if isinstance(getattr(module, "_cl", None), type(sys)):  # then it is no test's mock
        callback(module)
    else:
        sys.meta_path.insert(0, PostImportHook(callback))


class PostImportHook:
    """Lets the other finders find pyopencl, and adds a callback to the loader that they give.

    It stays in sys.meta_path, as removing it could make another thread's import skip a finder.
    """

    def __init__(self, callback: "Callable[[Any], None]") -> None:
        self._callback = callback
        self._is_searching = False  # Python holds its import lock while it asks a finder

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name != "pyopencl" or self._is_searching or name in sys.modules:
            return None
        from importlib.util import find_spec

        self._is_searching = True
        try:
            spec: Any = find_spec(name)
        finally:
            self._is_searching = False
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _LoaderWithCallback(spec.loader, self._callback)
        return spec


class _LoaderWithCallback:
    def __init__(self, loader: "Any", callback: "Callable[[Any], None]") -> None:
        self._loader, self._callback = loader, callback

    def __getattr__(self, name: str) -> "Any":
        return getattr(vars(self).get("_loader"), name)  # a copy has no loader while it is made

    def exec_module(self, module: "Any") -> None:
        module.__spec__.loader = module.__loader__ = self._loader  # so no trace of this one stays
        self._loader.exec_module(module)
        if sys.modules.get("pyopencl") is module:
            self._callback(module)
