"""Makes pyopencl's `Program.build` ask bundles first.

All copies of the runtime share one patch and one list of providers, so they may leave in any order.
`autoload` imports this file with pyopencl, so it leaves the rest of the runtime for a first build.
"""

import functools
import importlib
import os
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any

from ..errors import BundleError
from .internals import shared, shared_lock
from .programs import DECIDED, context_of, is_untouched, source_of


class Interception:
    """Offers one bundle to the patch, until `stop()` or the end of its `with` block.

    It is one of the shared providers. Other releases call it and read `place`, so those stay.
    """

    def __init__(self, kernels: Any) -> None:
        self.place = os.path.realpath(kernels._folder)
        self._kernels = kernels
        self._serve: Any = None

    def open(self) -> None:
        """Read the manifest, and import all that a lookup needs."""
        from ..lookup import load_mode
        from .serve import serve

        load_mode()  # a mistyped CLKERNELS_LOAD is an error now, not in some other library's build
        self._serve = functools.partial(serve, self._kernels._open_bundle())

    def __call__(self, program: Any, options: Any) -> bool:
        """Build `program` from a binary if one fits, and say whether one did."""
        if self._serve is None:
            try:
                self.open()
            except Exception as error:  # shown directly, as a filter could make a warning an error
                self.stop()
                message = f"OpenCL programs will not use {self.place}: {error}"
                warnings.showwarning(message, UserWarning, self.place, 0)
                return False
        is_last = shared("providers")[-1:] == [self]
        return bool(self._serve(program, options, is_last))

    def start(self) -> None:
        """Join the providers, and patch `Program.build` unless that has been done."""
        program_class = sys.modules["pyopencl"].Program
        providers, patches = shared("providers"), shared("patches")
        with shared_lock():
            build = getattr(program_class, "build", None)
            # Someone may have wrapped the patch, or put pyopencl's own method back.
            is_patched = patches and (
                build is patches[-1] or (providers and build is not patches[-1].__wrapped__)
            )
            if not is_patched and isinstance(build, types.FunctionType):  # which a mock is not
                patches.append(_asking_first(build, providers))
                program_class.build = patches[-1]
            providers.append(self)

    def stop(self) -> None:
        """Leave the providers. The last to leave undoes the patch, unless it has been wrapped."""
        if not sys.modules.get("pyopencl"):
            return
        program_class = sys.modules["pyopencl"].Program
        providers, patches = shared("providers"), shared("patches")
        with shared_lock():
            if self in providers:
                providers.remove(self)
            if not providers and patches and program_class.build is patches[-1]:
                program_class.build = patches.pop().__wrapped__

    def __enter__(self) -> "Interception":
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def start_now(kernels: Any) -> Interception:
    """Do what `kernels.intercept()` does."""
    provider = Interception(kernels)
    try:
        kernels._open_bundle()
        importlib.import_module("pyopencl")
    except BundleError as error:
        warnings.warn(f"{error} Until then, OpenCL programs build from source.", stacklevel=3)
    except ImportError:
        pass
    else:
        provider.open()
        provider.start()
    return provider


def _is_plain_build(program: object, arguments: dict[str, Any]) -> bool:
    """Return whether this is a first build, for the whole context, that no loader has decided."""
    context, devices = context_of(program), arguments.get("devices")
    if context is None or source_of(program) is None:
        return False
    if DECIDED in vars(program) or not is_untouched(program):
        return False
    if arguments.keys() - {"options", "devices", "cache_dir"}:
        return False
    if not isinstance(arguments.get("options") or (), (str, list, tuple)):
        return False
    return devices is None or (isinstance(devices, (list, tuple)) and [*devices] == context.devices)


def _asking_first(build: Callable[..., Any], providers: list[Any]) -> Callable[..., Any]:
    @functools.wraps(build)
    def patched_build(self: Any, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(("options", "devices", "cache_dir"), args, strict=False), **kwargs)
        is_understood = len(given) == len(args) + len(kwargs)
        if is_understood and _is_plain_build(self, given):
            vars(self).pop("_clkernels_origin", None)  # that of an earlier build
            for provider in providers.copy():
                if provider(self, given.get("options")):
                    return self
        return build(self, *args, **kwargs)

    return patched_build
