"""Defines `Kernels`, the public interface of a bundle.

Packages import this at start-up, perhaps before a fork or without OpenCL. So it imports next to
nothing, and each method imports what it needs.
"""

from __future__ import annotations

import _thread
import os
import sys

from .errors import BundleError, Error, SourceError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

    from pyopencl import Context, Program

    from .loader import Loader
    from .origin import Origin
    from .reader import Bundle

    Defines = Mapping[str, str | int | float] | None
    Options = str | Sequence[str] | None
    Undo = Callable[[], None] | None
else:  # run-time type checkers, such as beartype, evaluate annotations
    Bundle = Context = Defines = Loader = Options = Origin = Program = Undo = object

FOLDER = "_clkernels"
PACK_PREFIX = "_clkernels_pack_"  # of the package that holds a pack's bundle


class Interception:
    """Stands for an `intercept()` in force. It ends only at `stop()` or with its `with` block."""

    def __init__(self, undo: Undo) -> None:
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
    """Gives the programs of one bundle. Nothing is read until it is needed."""

    def __init__(self, folder: str, importer: object = None) -> None:
        self._folder = os.path.abspath(folder)
        self._archive: str | None = getattr(importer, "archive", None)  # set by a zip import
        self._lock = _thread.RLock()
        self._opened: Bundle | None = None
        self._made_loader: Loader | None = None
        self._context: tuple[int, Context] | None = None

    def __repr__(self) -> str:
        return f"<Kernels of {self._folder}>"

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle a package's `kernels` by name, as another machine may have it elsewhere."""
        if getattr(sys.modules.get(__package__), "kernels", None) is self:
            return _packages_own, ()
        return _reopened, (self._folder, self._archive)

    @property
    def context(self) -> Context:
        """Return the default context, for the device that PYOPENCL_CTX names or else the first."""
        _require_pyopencl()
        from .loader import default_context

        with self._lock:
            if self._context is None:
                self._context = os.getpid(), default_context()
        maker, context = self._context
        if maker != os.getpid():
            raise Error(
                "kernels.context was made before this process forked, and OpenCL drivers hang "
                "after a fork. Fork before the first use of OpenCL, or use multiprocessing's "
                '"spawn" start method.'
            )
        return context

    @property
    def names(self) -> list[str]:
        """Return the names of the declared programs."""
        return sorted(self._bundle.manifest.programs)

    def program(self, name: str, ctx: Context | None = None, defines: Defines = None) -> Program:
        """Return a new, built program.

        Args:
            name: the name of a declared program, which by default is its file's stem.
            ctx: the context to build it in. The default is `self.context`.
            defines: macros by name, with a value for each define that tells variants apart.

        Raises:
            UsageError: the name or a define is wrong.
            MissError: no binary fits, and CLKERNELS_LOAD is "binary".
        """
        bundle = self._bundle
        variant = bundle.variant(name, defines or {})
        context = self.context if ctx is None else ctx
        return self._loader.get_program(
            variant, context, lambda: bundle.source(variant), variant.program.options
        )

    def build(self, ctx: Context, source: str | bytes, options: Options = None) -> Program:
        """Do what `pyopencl.Program(ctx, source).build(options)` does, from a binary if it can.

        Args:
            ctx: the context to build it in.
            source: the program's text.
            options: build options, as one string or a list of them.
        """
        from .lookup import Text

        return self._loader.get_program(Text(source, options), ctx, lambda: source, options)

    def source(self, name: str, defines: Defines = None) -> str:
        """Return a program's whole text, with its defines and headers in place.

        Raises:
            SourceError: the program is not ordinary, so the compiler has to read its files.
        """
        variant = self._bundle.variant(name, defines or {})
        why = self._bundle.assembled(variant).why_tree
        if why:
            raise SourceError(f"{name} is more than one text, as {why}. Use kernels.program.")
        return self._bundle.source(variant)

    def origin(self, program: Program) -> Origin:
        """Return whether a binary or source is behind a program of any bundle, and why."""
        from . import origin

        unknown = origin.Origin(
            "this program did not come from a bundle", code=origin.Code.NO_BUNDLE
        )
        found: Origin = vars(program).get(origin.ORIGIN, unknown)
        return found

    def intercept(self) -> Interception:
        """Make pyopencl's `Program.build` look here first. Without pyopencl, do nothing."""
        try:
            self._bundle  # noqa: B018
        except BundleError as error:
            import warnings

            warnings.warn(f"{error} Until then, OpenCL programs build from source.", stacklevel=2)
            return Interception(None)
        try:
            import pyopencl  # noqa: F401
        except ImportError:
            return Interception(None)
        from .patches.intercept import start

        return Interception(start(self._loader))

    @property
    def _bundle(self) -> Bundle:
        if self._opened is None:
            from . import reader

            self._opened = reader.Bundle(self._folder, self._archive)
        return self._opened

    @property
    def _loader(self) -> Loader:
        if self._made_loader is None:
            from . import loader

            self._made_loader = loader.Loader(self._bundle)
        return self._made_loader


def _require_pyopencl() -> None:
    try:
        import pyopencl  # noqa: F401
    except ModuleNotFoundError as error:
        raise Error(
            f"OpenCL programs need pyopencl ({error}). Run: pip install pyopencl"
        ) from error
    except ImportError as error:
        raise Error(
            f"pyopencl is installed, but can't be imported ({error}). Releases before 2024.2.7 do "
            "not work with numpy 2. Run: pip install --upgrade pyopencl"
        ) from error


def _packages_own() -> object:
    return sys.modules[__package__].kernels


def _reopened(folder: str, archive: str | None) -> Kernels:
    kernels = Kernels(folder)
    kernels._archive = archive
    return kernels


def locate(package: str) -> tuple[str, object]:
    """Return the bundle folder and the importer of a package or pack, without importing it."""
    import re
    from importlib.util import find_spec

    found: list[tuple[str, object]] = []
    for name in (package, PACK_PREFIX + re.sub(r"[-_.]+", "_", package).lower()):
        try:
            spec = find_spec(name)
        except (ImportError, ValueError):
            continue
        if spec:
            found += [
                (os.path.join(folder, FOLDER), spec.loader)
                for folder in spec.submodule_search_locations or ()
            ]
    if not found:
        raise BundleError(
            f'no package "{package}" is installed. To name a folder, write it as ./{package}'
        )
    return next((one for one in found if os.path.isdir(one[0])), found[-1])


def load(where: str | os.PathLike[str]) -> Kernels:
    """Open a bundle.

    Args:
        where: the name of an installed package or pack, or the path of a bundle's folder.

    Raises:
        BundleError: there is no bundle there, or it is damaged.
    """
    is_name = isinstance(where, str) and "/" not in where and os.sep not in where
    kernels = Kernels(*locate(os.fspath(where))) if is_name else Kernels(os.fspath(where))
    kernels._bundle  # noqa: B018 - read the manifest now, so that a wrong path is an error here
    return kernels
