"""Defines `Kernels`, the public interface of a bundle.

Packages import this at start-up, perhaps before a fork or without OpenCL. So it imports next to
nothing, and the rest of the runtime is imported when a method first needs it.
"""

from __future__ import annotations

import _thread
import os
import sys

from .errors import Error, SourceError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from pyopencl import Context, Program

    from .origin import Origin
    from .patches.intercept import Interception
    from .reader import Bundle

    Defines = Mapping[str, str | int | float] | None
    Options = str | Sequence[str] | None
else:  # run-time type checkers, such as beartype, evaluate annotations
    Any = Bundle = Context = Defines = Interception = Options = Origin = Program = object

FOLDER = "_clkernels"
PACK_PREFIX = "_clkernels_pack_"  # of the package that holds a pack's bundle


class Kernels:
    """Gives the programs of one bundle. Nothing is read until it is needed."""

    def __init__(self, folder: str, archive: str | None = None) -> None:
        self._folder = os.path.abspath(folder)
        self._archive = archive  # the zip file that the folder lies in, if any
        self._lock = _thread.RLock()
        self._bundle: Bundle | None = None
        self._context: tuple[int, Context] | None = None  # with the id of the process that made it

    def __repr__(self) -> str:
        return f"<Kernels of {self._folder}>"

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle a package's `kernels` by name, as another machine may have it elsewhere."""
        if getattr(sys.modules.get(__package__), "kernels", None) is self:
            from pkgutil import resolve_name

            return resolve_name, (f"{__package__}:kernels",)
        return Kernels, (self._folder, self._archive)

    @property
    def context(self) -> Context:
        """Return the default context, for the device that PYOPENCL_CTX names or else the first."""
        with self._lock:
            if self._context is None:
                self._context = os.getpid(), _loader().default_context()
        process, context = self._context
        if process != os.getpid():
            raise Error(
                "kernels.context was made before this process forked, and OpenCL drivers hang "
                "after a fork. Fork before the first use of OpenCL, or use multiprocessing's "
                '"spawn" start method.'
            )
        return context

    @property
    def names(self) -> list[str]:
        """Return the names of the declared programs."""
        return sorted(self._open_bundle().manifest.programs)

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
        from .declared import Variant

        variant = Variant(self._open_bundle(), name, defines or {})
        program: Program = _loader().get_program(variant, self.context if ctx is None else ctx)
        return program

    def build(self, ctx: Context, source: str | bytes, options: Options = None) -> Program:
        """Do what `pyopencl.Program(ctx, source).build(options)` does, from a binary if it can."""
        from .source.request import SourceRequest

        request = SourceRequest(self._open_bundle(), source, options)
        program: Program = _loader().get_program(request, ctx)
        return program

    def source(self, name: str, defines: Defines = None) -> str:
        """Return the whole text of an ordinary program, with its defines and headers in place."""
        from .declared import Variant

        variant = Variant(self._open_bundle(), name, defines or {})
        if why := variant.assembled.why_tree:
            raise SourceError(f"{name} is more than one text, as {why}. Use kernels.program.")
        return variant.source()

    def origin(self, program: Program) -> Origin:
        """Return whether a binary or source is behind a program of any bundle, and why."""
        from .origin import NOT_FROM_A_BUNDLE, ORIGIN

        origin: Origin = vars(program).get(ORIGIN, NOT_FROM_A_BUNDLE)
        return origin

    def intercept(self) -> Interception:
        """Make pyopencl's `Program.build` look here first. Without pyopencl, do nothing."""
        from .patches import intercept

        return intercept.start_now(self)

    def _open_bundle(self) -> Bundle:
        if self._bundle is None:
            from . import reader

            self._bundle = reader.Bundle(self._folder, self._archive)
        return self._bundle


def _loader() -> Any:
    """Return the module `loader`, which needs pyopencl."""
    try:
        import pyopencl  # noqa: F401
    except ImportError as error:
        from .wording import no_pyopencl

        raise no_pyopencl(error) from error
    from . import loader

    return loader
