"""The public face of a bundle.

Packages import this at start-up, perhaps before a fork or without OpenCL. So it imports next to nothing,
and each method imports what it needs.
"""

from __future__ import annotations

import _thread
import os
import sys

from .errors import BundleError, Error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    import pyopencl as cl

    from .bundle import Bundle
    from .internals import Options
    from .loader import Loader
    from .origin import Origin

    Defines = Mapping[str, str | int | float] | None

FOLDER = "_clkernels"


class Interception:
    """An `intercept()` in force. It ends at `stop()` or with its `with` block, and otherwise never."""

    def __init__(self, undo: Callable[[], None] | None) -> None:
        self._undo = undo

    def stop(self) -> None:
        undo, self._undo = self._undo, None
        if undo:
            undo()

    def __enter__(self) -> Interception:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


class Kernels:
    """The programs of one bundle. Nothing is read until it is needed."""

    def __init__(self, folder: str, importer: object = None) -> None:
        self._folder = os.path.abspath(folder)
        self._archive: str | None = getattr(importer, "archive", None)  # set by a zip import
        self._lock = _thread.RLock()
        self._opened: Loader | None = None
        self._context: tuple[int, cl.Context] | None = None

    def __repr__(self) -> str:
        return f"<Kernels of {self._folder}>"

    def __reduce__(self) -> tuple[object, ...]:
        """A package's `kernels` is pickled by name, as another machine may have the package elsewhere."""
        if getattr(sys.modules.get(__package__), "kernels", None) is self:
            return _packages_own, ()
        return _reopened, (self._folder, self._archive)

    @property
    def context(self) -> cl.Context:
        """The default context: made once, on the device that PYOPENCL_CTX names or else the first."""
        from .context import default_context

        with self._lock:
            if self._context is None:
                self._context = os.getpid(), default_context()
        maker, context = self._context
        if maker != os.getpid():
            raise Error(
                "kernels.context was made before this process forked, and OpenCL drivers hang after a fork. "
                'Fork before the first use of OpenCL, or use multiprocessing\'s "spawn" start method.'
            )
        return context

    @property
    def names(self) -> list[str]:
        """The names of the declared programs."""
        return sorted(self._bundle.manifest.programs)

    def program(self, name: str, ctx: cl.Context | None = None, defines: Defines = None) -> cl.Program:
        """A new, built program: the variant of `name` that `defines` selects."""
        variant = self._bundle.variant(name, defines or {})
        return self._loader.program(variant, self.context if ctx is None else ctx)

    def build(self, ctx: cl.Context, source: str | bytes, options: Options = None) -> cl.Program:
        """Like `pyopencl.Program(ctx, source).build(options)`, from a binary if the bundle has one."""
        return self._loader.build(ctx, source, options)

    def source(self, name: str, defines: Defines = None) -> str:
        """A program's whole text, with its defines and headers in place."""
        return self._bundle.source(self._bundle.variant(name, defines or {}))

    def origin(self, program: cl.Program) -> Origin:
        """Whether a binary or source is behind `program`, and why."""
        from .origin import ORIGIN, Origin

        return vars(program).get(ORIGIN) or Origin("this program did not come from a bundle")

    def intercept(self) -> Interception:
        """Make pyopencl's `Program.build` look here first. Without pyopencl, do nothing."""
        try:
            loader = self._loader
        except BundleError as error:
            import warnings

            warnings.warn(f"{error} Until then, OpenCL programs build from source.", stacklevel=2)
            return Interception(None)
        try:
            import pyopencl  # noqa: F401
        except ImportError:
            return Interception(None)
        from .intercept import start

        return Interception(start(loader))

    @property
    def _bundle(self) -> Bundle:
        return self._loader.bundle

    @property
    def _loader(self) -> Loader:
        if self._opened is None:
            from .bundle import Bundle
            from .loader import Loader

            self._opened = Loader(Bundle.open(self._folder, self._archive))
        return self._opened


def _packages_own() -> object:
    return sys.modules[__package__].kernels


def _reopened(folder: str, archive: str | None) -> Kernels:
    kernels = Kernels(folder)
    kernels._archive = archive
    return kernels


def locate(package: str) -> tuple[str, object]:
    """The bundle folder of an installed package, and its importer. The package itself is not imported."""
    from importlib.util import find_spec

    try:
        spec = find_spec(package)
    except (ImportError, ValueError):
        spec = None
    if spec is None or not spec.submodule_search_locations:
        raise BundleError(f'no package "{package}" is installed. To name a folder, write it as ./{package}')
    folders = [os.path.join(place, FOLDER) for place in spec.submodule_search_locations]
    return next(filter(os.path.isdir, folders), folders[0]), spec.loader


def load(where: str | os.PathLike[str]) -> Kernels:
    """Open the bundle of an installed package, by name, or a bundle's folder, by path."""
    is_name = isinstance(where, str) and "/" not in where and os.sep not in where
    kernels = Kernels(*locate(os.fspath(where))) if is_name else Kernels(os.fspath(where))
    kernels._loader  # noqa: B018 - read the manifest now, so that a wrong place is an error here
    return kernels
