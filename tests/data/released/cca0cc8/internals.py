"""All that leans on pyopencl's internals. Importing this does not import pyopencl."""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from .origin import ORIGIN, Origin

if TYPE_CHECKING:
    import pyopencl as cl

Options = str | Sequence[str] | None


def shared(name: str) -> list[Any]:
    """A list that all copies of the runtime in this process share. Released copies rely on these:

    "providers": each is called with a Program and its options, and says whether it built it.
    "patches": the replacements of `Program.build` that ask the providers.
    "observers": each is called with a Program, its source and its options, after every hit.
    """
    found: list[Any] = vars(sys.modules["pyopencl"]).setdefault(f"_clkernels_{name}", [])
    return found


def shared_lock() -> threading.Lock:
    """Guards the providers and the patches."""
    lock: threading.Lock = vars(sys.modules["pyopencl"]).setdefault("_clkernels_lock", threading.Lock())
    return lock


def default_options() -> list[str]:
    """What pyopencl adds to every build. It is nothing, unless some library has changed it."""
    return list(getattr(sys.modules.get("pyopencl"), "_DEFAULT_BUILD_OPTIONS", []))


def source_of(program: cl.Program) -> str | bytes | None:
    """None unless it was made from source."""
    source = getattr(program, "__dict__", {}).get("_source")  # Program.__getattr__ would look for a kernel
    return source if isinstance(source, (str, bytes)) else None


def context_of(program: cl.Program) -> cl.Context | None:
    import pyopencl as cl

    context = getattr(program, "__dict__", {}).get("_context")
    return context if isinstance(context, cl.Context) else None


def is_untouched(program: cl.Program) -> bool:
    """Whether the driver has made nothing of it yet, so that a binary can take its place."""
    made = getattr(program, "__dict__", {}).get("_prg", False)
    return made is None or hasattr(made, "clkernels_source")


def put_binaries_behind(program: cl.Program, binaries: list[bytes], options: Options) -> None:
    """Build a Program that was made from source from these binaries instead."""
    state = vars(program)
    context = state["_context"]
    made = _stand_in_class()(context, context.devices, binaries)
    made.build(program._process_build_options(context, options)[0])
    made.clkernels_source, made.owner = state["_source"], weakref.ref(program)
    state["_prg"] = made


def rebuild_from_source(program: cl.Program, context: cl.Context, source: Callable[[], str | bytes]) -> None:
    """A driver ignores new options for a binary. So, should the caller build `program` again, start from its text."""
    kind, reference = type(program), weakref.ref(program)  # a cycle would keep the context alive

    def build(*args: Any, **kwargs: Any) -> Any:
        again = reference() or kind.__new__(kind)
        vars(again).clear()
        kind.__init__(again, context, source())
        return again.build(*args, **kwargs)

    vars(program)["build"] = build


def replace_enqueue(enqueue: Callable[..., Any]) -> None:
    """Have every launch go through `enqueue`. Calling a Kernel uses the second of these names."""
    pyopencl: Any = sys.modules["pyopencl"]
    pyopencl.enqueue_nd_range_kernel = pyopencl._cl.enqueue_nd_range_kernel = enqueue


@functools.cache
def _stand_in_class() -> Any:
    import pyopencl as cl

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
            if (owner := self.owner()) is not None:
                vars(owner).update({"_prg": made, ORIGIN: Origin("it was built again, from source")})
            return made

    return StandIn
