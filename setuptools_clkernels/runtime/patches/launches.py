"""Runs a driver's checks before each launch of a kernel that came from a binary."""

import functools
import operator
import sys
import threading
import time
import types
from collections.abc import Callable
from typing import Any

import pyopencl

from ..drivers.base import LaunchCheck
from ..errors import Error
from ..origin import log
from .internals import shared, shared_lock

cl: Any = pyopencl  # whose stubs don't allow for patches
_ENQUEUE = "enqueue_nd_range_kernel"
_RECHECK_SECONDS = 0.005


@functools.cache
def check_launches(checks_of: Callable[[int], list[LaunchCheck]]) -> None:
    """Have launches run the checks of their program, which `checks_of` finds by its handle.

    All copies of the runtime share one patch.
    """
    finders, plain = shared("launch_checks"), cl._cl.enqueue_nd_range_kernel

    @functools.wraps(plain)
    def enqueue(
        queue: Any,
        kernel: Any,
        global_work_size: Any,
        local_work_size: Any,
        global_work_offset: Any = None,
        wait_for: Any = None,
        g_times_l: Any = False,
        allow_empty_ndrange: Any = False,
    ) -> Any:
        grid, local, offset = global_work_size, local_work_size, global_work_offset
        try:
            checks = kernel._clkernels_checks
        except AttributeError:
            handle, name = kernel.program.int_ptr, kernel.function_name
            checks = [(check, name) for find in finders for check in find(handle)]
            kernel._clkernels_checks = checks
        rechecks = []
        for check, name in checks:
            whole, group = tuple(grid), () if local is None else tuple(local)
            if g_times_l and group:
                whole = tuple(map(operator.mul, (*whole, 1, 1), (*group, 1, 1)))
            launch = (whole, group, offset is not None and any(offset))
            if check(name, launch):
                rechecks.append(functools.partial(check, name, launch))
        event = plain(queue, kernel, grid, local, offset, wait_for, g_times_l, allow_empty_ndrange)
        for recheck in rechecks:
            _waiting_launches().put((event, recheck))
        return event

    with shared_lock():
        # Calling a Kernel uses the name in `pyopencl._cl`, and any module may have imported it:
        # https://github.com/inducer/pyopencl/blob/59d89515f87e/pyopencl/invoker.py
        for module in [] if finders else list(sys.modules.values()):
            if type(module) is types.ModuleType and vars(module).get(_ENQUEUE) is plain:
                setattr(module, _ENQUEUE, enqueue)
        finders.append(checks_of)


@functools.cache
def _waiting_launches() -> Any:
    """Start a thread that repeats the check of each launch in this queue, until that has run.

    To hold the launch back until a last check would be surer, but could deadlock the program.
    """
    from queue import SimpleQueue  # most processes never get here

    waiting: SimpleQueue[tuple[Any, Callable[[], object]]] = SimpleQueue()

    def visit(event: Any, recheck: Callable[[], object]) -> None:
        if event.command_execution_status > cl.command_execution_status.COMPLETE:
            try:
                recheck()
            except Error as error:
                log.error("a launch that waits in a queue will fail: %s", error)
            else:
                waiting.put((event, recheck))

    def visit_all() -> None:
        while True:
            visit(*waiting.get())
            time.sleep(_RECHECK_SECONDS / (waiting.qsize() + 1))

    threading.Thread(target=visit_all, name="clkernels launches", daemon=True).start()
    return waiting
