"""Makes pyopencl's `Program.build` ask bundles first. The only module that leans on pyopencl's internals.

Every copy of the runtime in a process shares one patch and one list of providers, so they can come and go
in any order. A provider is called with a Program and its options, and says whether it built it.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pyopencl as cl

from .api import ORIGIN, Origin
from .loader import Loader, Miss, log, mode, shared
from .text import keys  # noqa: F401 - imported now rather than within some library's first build

if TYPE_CHECKING:
    from .api import Options


def start(loader: Loader) -> Callable[[], None]:
    """Add a bundle to the providers, and give the function that takes it out."""
    mode()  # a mistyped CLKERNELS_LOAD is an error here, not in some other library's build
    provider = functools.partial(_provide, loader)
    providers, patches = shared("providers"), shared("patches")
    lock = vars(cl).setdefault("_clkernels_lock", threading.Lock())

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
    """Whether this is a build from source, for the whole context, with nothing made from it yet."""
    state = getattr(program, "__dict__", {})  # Program.__getattr__ would look for a kernel
    context, devices = state.get("_context"), given.get("devices")
    return (
        isinstance(state.get("_source"), (str, bytes))
        and isinstance(context, cl.Context)
        and (state.get("_prg", False) is None or hasattr(state.get("_prg"), "clkernels_source"))
        and given.keys() <= {"options", "devices", "cache_dir"}
        and isinstance(given.get("options") or (), (str, list, tuple))
        and (devices is None or (isinstance(devices, (list, tuple)) and list(devices) == context.devices))
    )


def _provide(loader: Loader, program: cl.Program, options: Options) -> bool:
    state = vars(program)
    context, source = state["_context"], state["_source"]

    def from_binaries(binaries: list[bytes]) -> Any:
        made = _stand_in_class()(context, context.devices, binaries)
        made.build(program._process_build_options(context, options)[0])
        made.clkernels_source, made.owner = source, weakref.ref(program)
        return made

    try:
        made, origin = loader.load(lambda: loader.text_key(source, options), context, from_binaries)
    except Exception as error:  # whatever went wrong, pyopencl can still build it
        reason = str(error) if isinstance(error, Miss) else f"the lookup failed with {error!r}"
        log.info("building an intercepted program from source: %s", reason)
        state.setdefault(ORIGIN, Origin(reason))
        return False
    state["_prg"], state[ORIGIN] = made, origin
    for observer in shared("observers"):
        observer(program, source, options)
    return True


@functools.cache
def _stand_in_class() -> Any:
    plain: Any = cl._cl._Program

    class StandIn(plain):  # type: ignore[misc]
        """A binary behind a Program that was made from source, and that must go on acting like it.

        A driver ignores new options for a binary. So a second build, which may come after the interception
        has ended, puts the source back.
        """

        def get_info(self, what: int) -> Any:
            if what != cl.program_info.SOURCE:
                return super().get_info(what)
            source = self.clkernels_source
            return source if isinstance(source, str) else source.decode(errors="replace")

        def build(self, *args: Any, **kwargs: Any) -> Any:
            return plain.build(self._source_again() if hasattr(self, "owner") else self, *args, **kwargs)

        def compile(self, *args: Any, **kwargs: Any) -> Any:
            return self._source_again().compile(*args, **kwargs)

        def _source_again(self) -> Any:
            made = plain(self.get_info(cl.program_info.CONTEXT), self.clkernels_source)
            with contextlib.suppress(TypeError):  # the owner is gone
                vars(self.owner()).update({"_prg": made, ORIGIN: Origin("it was built again, from source")})
            return made

    return StandIn
