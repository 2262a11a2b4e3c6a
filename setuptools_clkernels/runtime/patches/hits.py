"""Hands binaries to the driver, and makes the result act as if it had been built from source."""

import functools
import gc
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import pyopencl

from ..drivers import driver_of
from ..drivers.base import LaunchCheck, Target
from ..errors import CacheFull, Refused, UsageError
from ..lookup import Request
from ..origin import ORIGIN, Code, Explanation, Origin
from .launches import check_launches

cl: Any = pyopencl  # whose stubs don't allow for patches


class _Hit(NamedTuple):
    """What a loaded program needs for as long as any kernel or Program uses it."""

    program: Any  # a reference of our own, so that the driver can't give its handle to another
    binaries: list[bytes]
    checks: list[LaunchCheck]  # if there are any, the driver has only a part of the binaries


_hits: dict[int, _Hit] = {}  # by the driver's handle
_kept_by_kernels: set[int] = set()  # the handles whose Program has gone before its kernels


def load(context: Any, devices: Sequence[Target], binaries: list[bytes], options: Any) -> Any:
    """Load and build one binary for each device. Return the driver's program, or raise Refused."""
    try:
        options = cl.Program._process_build_options(context, options)[0]
        unpacked, checks = [], []
        for device, info, whole in zip(context.devices, devices, binaries, strict=True):
            driver = driver_of(info.identity)
            binary, check = driver.unpack(whole, context, device)
            unpacked.append(binary)
            if check:
                checks.append(check)
                check_launches(_checks_of)
        loaded = _prebuilt_class()(context, context.devices, unpacked)  # clCreateProgramWithBinary
        # PoCL keeps argument info only if it is given the options again. `build` would warn of a
        # log, and Intel's runtime on Windows logs that it has loaded a binary.
        loaded._build(options=driver.load_options(options, info.identity), devices=None)
        reference = cl._cl._Program.from_int_ptr(loaded.int_ptr)
    except CacheFull:
        raise
    except Exception as error:  # the driver's, or that of a pyopencl with other internals
        raise Refused(str(error).partition("\n")[0]) from None
    _forget_unused()
    _hits[loaded.int_ptr] = _Hit(reference, binaries, checks)
    weakref.finalize(loaded, _release, loaded.int_ptr).atexit = False
    return loaded


def attach(program: Any, loaded: Any, request: Request) -> None:
    """Make a Program use what `load` gave."""
    loaded.owner = weakref.ref(program)  # a cycle would keep the context alive
    loaded.request = request
    loaded.clkernels_source = vars(program).get("_source")  # every release knows a hit by this
    vars(program)["_prg"] = loaded


def _checks_of(handle: int) -> list[LaunchCheck]:
    return _hits[handle].checks if handle in _hits else []


def _release(handle: int) -> None:
    """Forget a hit whose Program is about to let go of it, unless a kernel still uses it."""
    # One reference is the Program's, and one is ours. Each kernel holds another.
    if _hits[handle].program.get_info(cl.program_info.REFERENCE_COUNT) > 2:
        _kept_by_kernels.add(handle)
    else:
        del _hits[handle]


def _forget_unused() -> None:
    """Forget the hits whose last kernel has gone too. Nothing tells us when that happens."""
    for handle in _kept_by_kernels.copy():
        hit = _hits.get(handle)
        is_kept = hit and handle in _kept_by_kernels  # unless another thread has just been here
        if hit and is_kept and hit.program.get_info(cl.program_info.REFERENCE_COUNT) == 1:
            _kept_by_kernels.discard(handle)
            _hits.pop(handle, None)


def _after_collection(phase: str, collection: dict[str, int]) -> None:
    if collection["generation"] == 2:
        _forget_unused()


def _query(handle: int, ask: Callable[..., Any], what: Any, *args: Any, **kwargs: Any) -> Any:
    """Answer a query of a hit. PoCL would abort if it were asked for a binary that it lacks.

    https://github.com/pocl/pocl/blob/v3.1/lib/CL/devices/common_driver.c#L884
    """
    if _checks_of(handle) and what == cl.program_info.BINARIES:
        return list(_hits[handle].binaries)
    if _checks_of(handle) and what == cl.program_info.BINARY_SIZES:
        return list(map(len, _hits[handle].binaries))
    return ask(what, *args, **kwargs)


@functools.cache
def _prebuilt_class() -> Any:
    """Define the class of a hit's driver program, and make the patches that every hit needs."""

    class Prebuilt(cl._cl._Program):  # type: ignore[misc]
        """Puts the source back before a second build, as a binary ignores new options."""

        def get_info(self, what: int, *args: Any, **kwargs: Any) -> Any:
            if what == cl.program_info.SOURCE:
                source = self.request.source()
                return source if isinstance(source, str) else source.decode(errors="replace")
            return _query(self.int_ptr, super().get_info, what, *args, **kwargs)

        def build(self, *args: Any, **kwargs: Any) -> Any:
            return self._from_source().build(*args, **kwargs)

        def compile(self, *args: Any, **kwargs: Any) -> Any:
            return self._from_source().compile(*args, **kwargs)

        def _from_source(self) -> Any:
            source, owner = self.request.source(), self.owner()
            unbuilt = cl._cl._Program(self.get_info(cl.program_info.CONTEXT), source)
            if owner is not None:
                origin = Origin(Explanation(Code.REBUILT, "it was built again, from source"))
                vars(owner).update({"_prg": unbuilt, "_source": source, ORIGIN: origin})
            return unbuilt

    _guard_borrowed_programs()
    gc.callbacks.append(_after_collection)
    return Prebuilt


def _guard_borrowed_programs() -> None:
    """Patch `kernel.program` and `from_int_ptr`, which give a Program around the bare binary."""

    class Borrowed(cl.Program):  # type: ignore[misc]
        binaries = property(lambda self: self.get_info(cl.program_info.BINARIES))
        binary_sizes = property(lambda self: self.get_info(cl.program_info.BINARY_SIZES))

        def get_info(self, arg: int, *args: Any, **kwargs: Any) -> Any:
            return _query(self.int_ptr, super().get_info, arg, *args, **kwargs)

        def build(self, *args: Any, **kwargs: Any) -> NoReturn:
            remedy = "Use the Program that was built, not kernel.program."
            raise UsageError(f"this program is a prebuilt binary. {remedy}")

        compile = build

    def guarded(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            answer = function(*args, **kwargs)
            if isinstance(answer, Borrowed.__base__) and answer.int_ptr in _hits:
                answer.__class__ = Borrowed
            return answer

        return call

    get_info, from_int_ptr = guarded(cl.Kernel.get_info), guarded(cl.Program.from_int_ptr)
    cl.Kernel.get_info = get_info
    cl.Kernel.program = property(lambda kernel: kernel.get_info(cl.kernel_info.PROGRAM))
    cl.Program.from_int_ptr = staticmethod(from_int_ptr)
