"""Gets a program. `decide` offers the binaries that fit, and failing those it builds the source."""

import functools
import logging
import os
import warnings
from collections.abc import Callable
from typing import Any

import pyopencl as cl

from . import drivers
from .decision import Candidate, Decision, decide, label, mode
from .drivers.base import CacheFull, Refused
from .errors import DamagedBinaryWarning, Error, MissError, UsageError
from .lookup import Request, Text
from .origin import ORIGIN, Code, Origin, log, nearer
from .patches import hits, internals
from .patches.internals import DECIDED, shared
from .reader import Bundle, Variant

Source = Callable[[], str | bytes]  # gives a program's text, which a hit seldom needs


class Loader:
    """Builds programs from one bundle."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self._warned: set[str] = set()

    def get_program(
        self, request: Request, context: cl.Context, source: Source, options: Any
    ) -> cl.Program:
        """Return a new, built program, for `kernels.program` and `kernels.build`."""
        decision = self._decide(request, context, options)
        if decision.loaded:
            program = cl.Program(decision.loaded)
            self._accept(program, request, decision, source, options)
            return program

        program = cl.Program(context, source())
        vars(program)[DECIDED] = isinstance(request, Variant)
        try:
            for provider in shared("providers").copy():  # a companion wheel may have it
                is_own = getattr(provider, "place", None) == self.bundle.path
                if not is_own and provider(program, options):
                    return program
            self._log(request, decision.origin)
            if mode() == "binary":
                name, reason = label(self.bundle, request), decision.origin.reason
                raise MissError(f"no binary for {name}, and CLKERNELS_LOAD is binary: {reason}")
            with self.bundle.headers_on_disk(request) as extra:
                program.build([*options, *extra] if extra else options or [])
        finally:
            del vars(program)[DECIDED]
        vars(program)[ORIGIN] = decision.origin
        return program

    def try_binary(self, program: Any, options: Any, is_last: bool) -> bool:
        """Build someone else's Program from a binary, if one fits. The last bundle logs a miss."""
        context, source = internals.context_of(program), internals.source_of(program)
        if context is None or source is None:
            return False
        state = vars(program)
        request = Text(source, options, is_declared=state.get(DECIDED, False))
        try:
            decision = self._decide(request, context, options)
        except CacheFull:
            raise
        except UsageError as error:  # CLKERNELS_LOAD is mistyped, which mustn't fail their build
            decision = Decision(Origin(str(error), code=Code.FORCED_SOURCE))
        except Exception as error:  # whatever went wrong, pyopencl can still build it
            decision = Decision(Origin(f"the lookup failed with {error!r}", code=Code.DAMAGED))
        if decision.loaded:
            self._accept(program, request, decision, lambda: source, options)
            return True
        state[ORIGIN] = nearer(state.get(ORIGIN), decision.origin)
        if is_last and DECIDED not in state:
            self._log(request, state[ORIGIN])
        return False

    def _decide(self, request: Request, context: cl.Context, options: Any) -> Decision:
        for device in context.devices:
            drivers.prepare(device)  # workarounds, which a build from source needs too
        devices = [drivers.describe(device) for device in context.devices]
        try_load = functools.partial(self._load, context, options)
        decision = decide(self.bundle, request, devices, try_load)
        for damage in set(decision.damage) - self._warned:
            self._warned.add(damage)
            message = f"{damage} Until then its program starts more slowly."
            warnings.warn(message, DamagedBinaryWarning, stacklevel=4)
        return decision

    def _load(self, context: cl.Context, options: Any, candidates: list[Candidate]) -> Any:
        """Give the driver a binary for each device, or raise Refused."""
        try:
            made = hits.load(context, candidates, options)
        except CacheFull:
            raise
        except Exception as error:  # the driver's, or that of a pyopencl with other internals
            raise Refused(str(error).partition("\n")[0]) from None
        for candidate in candidates:
            if drivers.driver_of(candidate.device.identity).compares_kernels:
                _compare_kernels(made, self.bundle.kernels_of(candidate.binary))
        return made

    def _accept(
        self, program: Any, request: Request, decision: Decision, source: Source, options: Any
    ) -> None:
        hits.attach(program, decision.loaded, source)
        vars(program)[ORIGIN] = decision.origin
        self._log(request, decision.origin)
        for observer in shared("observers"):
            observer(program, source(), options)

    def _log(self, request: Request, origin: Origin) -> None:
        """Log a lookup as one record, with the Origin as its attribute `origin`."""
        level = logging.DEBUG if origin.tier else logging.INFO
        if log.isEnabledFor(level):
            message = "%s: %s" if origin.tier else "building %s from source: %s"
            name = label(self.bundle, request)
            log.log(level, message, name, origin.reason, extra={"origin": origin})


def _compare_kernels(loaded: Any, expected: list[dict[str, Any]]) -> None:
    """Raise Refused unless a loaded program has the kernels and arguments that the build saw."""
    try:
        counts = {kernel.function_name: kernel.num_args for kernel in loaded.all_kernels()}
    except cl.Error as error:
        raise Refused(f"its kernels can't be created: {error}") from None
    if counts.keys() != {kernel["name"] for kernel in expected}:
        names = ", ".join(sorted(counts))
        raise Refused(f"it loads with other kernels than it was built with: {names}")
    for kernel in expected:
        name, count = kernel["name"], counts[kernel["name"]]
        # Release 0.3 stored only the names of the kernels that it compiled for Intel's targets.
        if "arguments" in kernel and count != len(kernel["arguments"]):
            built = f"was built with {len(kernel['arguments'])}"
            raise Refused(f"its kernel {name} loads with {count} arguments, and {built}")


def default_context() -> cl.Context:
    """Return a new context on the device that PYOPENCL_CTX names, or else on the first."""
    try:
        context = _first_context()
    except (cl.Error, RuntimeError) as error:
        raise Error(
            f"no OpenCL device is available ({error}). Install a driver (for a CPU: pip install "
            "pocl-binary-distribution) and check PYOPENCL_CTX. PoCL also hides its devices when it "
            "can't write its cache folder: then set XDG_CACHE_HOME to a writable folder, which "
            "pyopencl needs too."
        ) from error
    for device in context.devices:
        drivers.prepare(device)
    return context


def _first_context() -> cl.Context:
    for platform in [] if os.environ.get("PYOPENCL_CTX") else cl.get_platforms():
        try:
            return cl.Context([platform.get_devices()[0]])
        except (cl.Error, IndexError):
            continue  # pyopencl's own choice would stop at a platform that is broken or empty
    return cl.create_some_context(interactive=False)
