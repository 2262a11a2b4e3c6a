"""Runs inside an observed process, and reports each launch of a kernel."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import pyopencl as cl

from ..runtime import internals
from ..settings.launch import Launch


def watch(launched: Callable[[cl.Kernel, Launch, tuple[int, ...], float], None]) -> None:
    """Call `launched` with the kernel, its launch, its global size and the time just before it was queued."""
    enqueue: Any = cl.enqueue_nd_range_kernel

    def watched_enqueue(
        queue: Any,
        kernel: Any,
        global_work_size: Any,
        local_work_size: Any,
        global_work_offset: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        started = time.time()
        event = enqueue(queue, kernel, global_work_size, local_work_size, global_work_offset, *args, **kwargs)
        if all(global_work_size):
            local = None if local_work_size is None else tuple(local_work_size)
            has_offset = global_work_offset is not None and any(global_work_offset)
            launch = Launch.of(kernel.function_name, local, global_work_size, has_offset)
            launched(kernel, launch, tuple(map(int, global_work_size)), started)
        return event

    internals.replace_enqueue(watched_enqueue)
