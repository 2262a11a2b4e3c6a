"""Repeats the checks of launches that wait in a queue, in a thread that ends with the last of them.

To hold a launch back until a last check would be surer, but could deadlock the program.
"""

import threading
import time
from collections.abc import Callable
from typing import Any

import pyopencl as cl

from ..errors import Error
from ..origin import log

_SECONDS_BETWEEN_CHECKS = 0.005
_waiting: list[tuple[Any, Callable[[], object]]] = []  # each launch's event and check
_lock = threading.Lock()


def watch(event: Any, check: Callable[[], object]) -> None:
    with _lock:
        _waiting.append((event, check))
        if len(_waiting) == 1:
            try:
                threading.Thread(target=_run, name="clkernels launches", daemon=True).start()
            except RuntimeError:  # Python is exiting, or may start no more threads
                _waiting.clear()


def _run() -> None:
    while True:
        time.sleep(_SECONDS_BETWEEN_CHECKS)
        watched, unfinished = _waiting.copy(), []
        for event, check in watched:
            try:
                if event.command_execution_status > cl.command_execution_status.COMPLETE:
                    check()
                    unfinished.append((event, check))
            except (Error, cl.Error) as error:
                log.error("a launch that waits in a queue will fail: %s", error)
        with _lock:
            _waiting[: len(watched)] = unfinished
            if not _waiting:
                return
