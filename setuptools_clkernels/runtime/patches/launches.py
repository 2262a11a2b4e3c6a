"""Runs a driver's checks before each launch of a kernel that came from a binary."""

import functools
import inspect
import operator
import re
import sys
import types
from collections.abc import Callable
from typing import Any

import pyopencl

from ..drivers.base import Launch, LaunchCheck
from ..errors import Refused
from .internals import shared, shared_lock

cl: Any = pyopencl  # whose stubs don't allow for patches
_ENQUEUE = "enqueue_nd_range_kernel"


@functools.cache
def check_launches(checks_of: Callable[[int], list[LaunchCheck]]) -> None:
    """Have launches run the checks of their program, which `checks_of` finds by its handle."""
    finders = shared("launch_checks")
    with shared_lock():
        if not finders:  # all copies of the runtime share one patch
            plain = getattr(cl._cl, _ENQUEUE)
            _require_known_shape(plain)
            checking = _with_checks(plain, finders)
            # Calling a Kernel uses the name in `pyopencl._cl`, and any module may have imported it:
            # https://github.com/inducer/pyopencl/blob/59d89515f87e/pyopencl/invoker.py
            for module in (cl._cl, *sys.modules.copy().values()):
                if type(module) is types.ModuleType and vars(module).get(_ENQUEUE) is plain:
                    setattr(module, _ENQUEUE, checking)
        finders.append(checks_of)


def _require_known_shape(enqueue: Any) -> None:
    """Raise Refused if a later pyopencl has moved a parameter, or its kernels take no attribute."""
    if inspect.isfunction(enqueue):
        names = inspect.getfullargspec(enqueue).args
    else:  # a function in C has its signature in its docstring
        names = re.findall(r"(\w+): ", (enqueue.__doc__ or "").partition("\n")[0])
    for position, name in enumerate(inspect.getfullargspec(sizes_of).args):
        if name in names and names.index(name) != position:
            raise Refused(f"this pyopencl's {_ENQUEUE} takes {name} in another place")
    if not cl.Kernel.__dictoffset__:
        raise Refused("this pyopencl's kernels take no attributes")


def _with_checks(plain: Callable[..., Any], finders: list[Any]) -> Callable[..., Any]:
    @functools.wraps(plain)
    def enqueue(*args: Any, **kwargs: Any) -> Any:
        try:
            kernel = args[1] if len(args) > 1 else kwargs["kernel"]
            if "_clkernels_checks" not in kernel.__dict__:
                handle, name = kernel.program.int_ptr, kernel.function_name
                kernel._clkernels_checks = [(one, name) for find in finders for one in find(handle)]
            checks = kernel._clkernels_checks
            if checks:
                launch = sizes_of(*args, **kwargs)
        except (AttributeError, KeyError, TypeError):
            checks = []  # pyopencl will say what is wrong with the arguments
        rechecks = []
        for check, name in checks:
            if check(name, launch):
                rechecks.append(functools.partial(check, name, launch))
        event = plain(*args, **kwargs)
        for recheck in rechecks:
            from . import waiting  # which only a binary without IR needs

            waiting.watch(event, recheck)
        return event

    return enqueue


def sizes_of(
    queue: Any,
    kernel: Any,
    global_work_size: Any,
    local_work_size: Any,
    global_work_offset: Any = None,
    wait_for: Any = None,
    g_times_l: Any = False,
    *other: Any,
    **other_named: Any,
) -> Launch:
    """Return the launch that these arguments of `enqueue_nd_range_kernel` describe."""
    grid = tuple(global_work_size)
    local = () if local_work_size is None else tuple(local_work_size)
    if g_times_l and local:
        grid = tuple(map(operator.mul, (*grid, 1, 1), (*local, 1, 1)))
    return grid, local, global_work_offset is not None and any(global_work_offset)
