"""Carries out a decision: hands the driver its binary, or builds from source."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import internals, repair
from .bundle import Bundle, Variant
from .decision import Decision, Refused, decide
from .environment import mode
from .errors import DamagedBinaryWarning, MissError
from .identity import describe
from .internals import Options
from .lookup import Request, Text, label
from .origin import ORIGIN, Origin, announce

if TYPE_CHECKING:
    import pyopencl as cl

# Set on a Program while a loader builds it, so that the providers leave it to that loader to announce a miss.
# Its value says whether the program is a declared one.
LOADING = "_clkernels_loading"


class Loader:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self._warned: set[str] = set()

    def program(self, variant: Variant, context: cl.Context) -> cl.Program:
        return self._obtain(variant, context, lambda: self.bundle.source(variant), variant.program.options)

    def build(self, context: cl.Context, source: str | bytes, options: Options) -> cl.Program:
        return self._obtain(Text(source, options), context, lambda: source, options)

    def decide(self, request: Request, context: cl.Context, load: Callable[[list[bytes]], Any]) -> Decision:
        import pyopencl as cl

        def load_or_refuse(binaries: list[bytes]) -> Any:
            try:
                return load(binaries)
            except cl.Error as error:
                raise Refused(str(error).partition("\n")[0]) from None

        repair.mend_all(context)  # a miss needs that too
        decision = decide(self.bundle, request, list(map(describe, context.devices)), load_or_refuse)
        for damage in set(decision.damage) - self._warned:
            self._warned.add(damage)
            warnings.warn(f"{damage} Until then its program starts more slowly.", DamagedBinaryWarning, 5)
        return decision

    def announce(self, request: Request, origin: Origin) -> None:
        announce(lambda: label(self.bundle, request), origin)

    def _obtain(
        self, request: Request, context: cl.Context, source: Callable[[], str | bytes], options: Options
    ) -> cl.Program:
        import pyopencl as cl

        def load(binaries: list[bytes]) -> cl.Program:
            program = cl.Program(context, context.devices, binaries)
            program.build(options or [])  # PoCL keeps argument info only if it is given the options again
            return program

        decision = self.decide(request, context, load)
        origin = decision.origin
        if not origin.tier:
            return self._after_miss(request, origin, cl.Program(context, source()), options)
        program: cl.Program = decision.loaded
        vars(program)[ORIGIN] = origin
        internals.rebuild_from_source(program, context, source)
        self.announce(request, origin)
        for observer in internals.shared("observers"):
            observer(program, source(), options)
        return program

    def _after_miss(self, request: Request, origin: Origin, program: cl.Program, options: Options) -> cl.Program:
        """Another bundle may have it, as a companion does. If none has, build it from source."""
        state = vars(program)
        state[LOADING] = isinstance(request, Variant)
        try:
            if any(provider(program, options) for provider in internals.shared("providers").copy()):
                return program
            self.announce(request, origin)
            if mode() == "binary":
                name = label(self.bundle, request)
                raise MissError(f"no binary for {name}, and CLKERNELS_LOAD is binary: {origin.reason}")
            program.build(options or [])
        finally:
            del state[LOADING]
        state[ORIGIN] = origin
        return program
