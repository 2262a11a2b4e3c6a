"""Makes pyopencl's `Program.build` ask bundles first.

All copies of the runtime share one patch and one list of providers, so they may leave in any order.
"""

import functools
from collections.abc import Callable
from typing import Any

import pyopencl as cl

from ..decision import mode
from ..loader import Loader
from ..origin import ORIGIN
from ..source import keys  # noqa: F401 - the bundle might be gone at the first build
from . import internals
from .internals import DECIDED, shared


def start(loader: Loader) -> Callable[[], None]:
    """Add a bundle to the providers, and return the function that takes it out."""
    mode()  # a mistyped CLKERNELS_LOAD is an error here, not in some other library's build
    provider = _Provider(loader)
    providers, patches, lock = shared("providers"), shared("patches"), internals.shared_lock()

    def stop() -> None:
        with lock:
            providers.remove(provider)
            # If someone has since wrapped the patch, it stays, with nothing to do.
            if not providers and patches and cl.Program.build is patches[-1]:
                cl.Program.build = patches.pop().__wrapped__  # type: ignore[method-assign]

    with lock:
        if not patches or (not providers and cl.Program.build is not patches[-1]):
            patches.append(_patched(cl.Program.build, providers))
            cl.Program.build = patches[-1]  # type: ignore[method-assign]
        providers.append(provider)
    return stop


def _patched(original: Callable[..., Any], providers: list[Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def build(self: cl.Program, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(("options", "devices", "cache_dir"), args, strict=False), **kwargs)
        if _is_plain(self, given):
            vars(self).pop(ORIGIN, None)
            if any(provider(self, given.get("options")) for provider in providers.copy()):
                return self
        return original(self, *args, **kwargs)

    return build


def _is_plain(program: cl.Program, given: dict[str, Any]) -> bool:
    """Return whether this is a first build, for the whole context, that no loader has decided."""
    context, devices = internals.context_of(program), given.get("devices")
    return (
        context is not None
        and internals.source_of(program) is not None
        and internals.is_untouched(program)
        and DECIDED not in vars(program)
        and given.keys() <= {"options", "devices", "cache_dir"}
        and isinstance(given.get("options") or (), (str, list, tuple))
        and (
            devices is None
            or (isinstance(devices, (list, tuple)) and list(devices) == context.devices)
        )
    )


class _Provider:
    """Offers one bundle. Other releases call it, and read its `place`, so those must stay."""

    def __init__(self, loader: Loader) -> None:
        self.loader, self.place = loader, loader.bundle.path

    def __call__(self, program: cl.Program, options: Any) -> bool:
        return self.loader.try_binary(program, options, is_last=shared("providers")[-1:] == [self])
