"""Hands binaries to the driver, and makes the result act as if it had been built from source.

Like `internals`, this relies on how pyopencl is written.
"""

import functools
import gc
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import pyopencl

from ..decision import Candidate
from ..drivers import driver_of
from ..drivers.base import LaunchCheck
from ..errors import UsageError
from ..origin import ORIGIN, Code, Origin
from .internals import source_of
from .launches import check_launches

cl: Any = pyopencl  # whose stubs don't allow for patches
_INFO = pyopencl.program_info


class _Hit(NamedTuple):
    """Holds what a loaded program needs for as long as any kernel or Program uses it."""

    program: Any  # a reference of our own, so that the driver can't give its handle to another
    binaries: list[bytes] | None  # unless the driver has them whole
    checks: list[LaunchCheck]


_hits: dict[int, _Hit] = {}  # by the driver's handle
_outlived: set[int] = set()  # the handles whose Program is gone, while kernels were still there


def load(context: Any, candidates: list[Candidate], options: Any) -> Any:
    """Load and build one binary for each device. Return the driver's program, for `attach`."""
    options = cl.Program._process_build_options(context, options)[0]
    unpacked, checks = [], []
    for device, candidate in zip(context.devices, candidates, strict=True):
        create = functools.partial(cl._cl._Program, context, [device])
        driver = driver_of(candidate.device.identity)
        binary, check = driver.unpack(candidate.content, device, create)
        unpacked.append(binary)
        checks += [check] if check else []
    made = _prebuilt_class()(context, context.devices, unpacked)  # clCreateProgramWithBinary
    # PoCL keeps argument info only if it is given the options again. `build` would warn of a log,
    # and Intel's runtime on Windows logs that it has loaded a binary.
    made._build(options=driver.load_options(options, candidate.device.identity), devices=None)
    _forget_unused()
    reference = cl._cl._Program.from_int_ptr(made.int_ptr)
    binaries = [candidate.content for candidate in candidates] if checks else None
    _hits[made.int_ptr] = _Hit(reference, binaries, checks)
    weakref.finalize(made, _release, made.int_ptr).atexit = False
    if checks:
        check_launches(_checks_of)
    return made


def _checks_of(handle: int) -> list[LaunchCheck]:
    return _hits[handle].checks if handle in _hits else []


def attach(program: Any, made: Any, source: Callable[[], str | bytes]) -> None:
    """Make a Program use what `load` gave."""
    made.owner = weakref.ref(program)  # a cycle would keep the context alive
    made.source_text = source
    made.clkernels_source = source_of(program)  # every release knows a hit by this attribute
    vars(program)["_prg"] = made


def _release(handle: int) -> None:
    """Forget a hit whose Program is about to let go of it, unless a kernel still uses it."""
    # One reference is the Program's, and one is ours. Each kernel holds another.
    if _hits[handle].program.get_info(_INFO.REFERENCE_COUNT) > 2:
        _outlived.add(handle)
    else:
        del _hits[handle]


def _forget_unused() -> None:
    """Forget the hits whose last kernel has gone too. Nothing tells us when that happens."""
    for handle in _outlived.copy():
        hit = _hits.get(handle)
        if hit and handle in _outlived and hit.program.get_info(_INFO.REFERENCE_COUNT) == 1:
            _outlived.discard(handle)
            _hits.pop(handle, None)


def _info(handle: int, what: int, ask_driver: Callable[[int], Any]) -> Any:
    """Answer a query of a hit. PoCL would abort if it were asked for a binary that it lacks.

    https://github.com/pocl/pocl/blob/v3.1/lib/CL/devices/common_driver.c#L884
    """
    binaries = _hits[handle].binaries if handle in _hits else None
    if binaries and what in (_INFO.BINARIES, _INFO.BINARY_SIZES):
        return [binary if what == _INFO.BINARIES else len(binary) for binary in binaries]
    return ask_driver(what)


@functools.cache
def _prebuilt_class() -> Any:
    class Prebuilt(cl._cl._Program):  # type: ignore[misc]
        """Puts the source back before a second build, as a binary ignores new options."""

        def get_info(self, what: int) -> Any:
            if what == _INFO.SOURCE:
                source = self.source_text()
                return source if isinstance(source, str) else source.decode(errors="replace")
            return _info(self.int_ptr, what, super().get_info)

        def build(self, *args: Any, **kwargs: Any) -> Any:
            return self._from_source().build(*args, **kwargs)

        def compile(self, *args: Any, **kwargs: Any) -> Any:
            return self._from_source().compile(*args, **kwargs)

        def _from_source(self) -> Any:
            source, owner = self.source_text(), self.owner()
            made = cl._cl._Program(self.get_info(_INFO.CONTEXT), source)
            if owner is not None:
                origin = Origin("it was built again, from source", code=Code.REBUILT)
                vars(owner).update({"_prg": made, "_source": source, ORIGIN: origin})
            return made

    _guard_borrowed_programs()
    gc.callbacks.append(lambda _, run: _forget_unused() if run["generation"] == 2 else None)
    return Prebuilt


def _guard_borrowed_programs() -> None:
    """Patch `kernel.program` and `from_int_ptr`, which give a Program around the bare binary."""
    ask_kernel, from_int_ptr = cl.Kernel.get_info, cl.Program.from_int_ptr

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise UsageError(
            "this program is a prebuilt binary. Use the Program that was built, not kernel.program."
        )

    class Borrowed(cl.Program):  # type: ignore[misc]
        build = compile = refuse
        binaries = property(lambda self: self.get_info(_INFO.BINARIES))
        binary_sizes = property(lambda self: self.get_info(_INFO.BINARY_SIZES))

        def get_info(self, what: int) -> Any:
            return _info(self.int_ptr, what, super().get_info)

    def guarded(answer: Any) -> Any:
        if isinstance(answer, cl.Program) and answer.int_ptr in _hits:
            answer.__class__ = Borrowed
        return answer

    cl.Kernel.get_info = lambda kernel, param: guarded(ask_kernel(kernel, param))
    cl.Kernel.program = property(lambda kernel: kernel.get_info(cl.kernel_info.PROGRAM))
    cl.Program.from_int_ptr = staticmethod(lambda *a, **named: guarded(from_int_ptr(*a, **named)))
