"""Starts a user's command, waits for it, and leaves none of its processes behind."""

import ctypes
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import psutil

from ..compiler.process import cleanup
from ..compiler.process.workspace import APART, Workspace
from ..errors import BuildError
from . import landlock
from .injected import events

_STOPPING = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")
_OUTPUT_LINES = 30
_OUTPUT_BYTES = 200 * _OUTPUT_LINES
_SET_CHILD_SUBREAPER = 36


@dataclass
class Child:
    """One run of a command. Unless its output is captured, it shares our terminal."""

    arguments: list[str]
    folder: Path
    environment: dict[str, str]
    capture: bool
    writable: list[Path]  # if there are any, it can write nowhere else
    protected: Collection[Path]  # the exceptions within those
    _tail: bytes = b""

    @property
    def output(self) -> str:
        """Return the last lines of what was captured."""
        return "\n".join(self._tail.decode(errors="replace").splitlines()[-_OUTPUT_LINES:])

    def run(self, workspace: Workspace, seconds: float, waiting: Callable[[], None]) -> int | None:
        """Return the command's return code, or None after `seconds`. Often call `waiting`."""
        deadline = time.monotonic() + seconds
        catching = nullcontext(list[int]()) if self.capture else _catching_signals()
        with workspace.marking() as mark, _adopting_orphans() as orphans, catching as signals:
            # Landlock binds the thread that asks for it, for good, so that one starts the command.
            with ThreadPoolExecutor(1) as starter:
                process = starter.submit(self._start, mark).result()
            group = cleanup.Group(process.pid)
            reader = threading.Thread(target=self._keep_tail, args=[process.stdout], daemon=True)
            reader.start()
            try:
                while process.poll() is None and not signals and time.monotonic() < deadline:
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(0.1)
                    waiting()
                code = process.poll()
            finally:
                children = orphans() + ([process.pid] if process.poll() is None else [])
                cleanup.stop_command(mark, signals[0] if signals else signal.SIGTERM, children)
                group.kill()
                process.wait()
                reader.join(cleanup.GRACE_SECONDS)
        # After a signal the run is cut short, even if the command caught it and ended well.
        return -signals[0] if signals else code

    def _start(self, mark: str) -> "subprocess.Popen[bytes]":
        environment = {**self.environment, events.RUN: mark}
        options: dict[str, Any] = {}
        if self.capture:
            environment.setdefault("PYTHONUNBUFFERED", "1")  # or a killed one would lose output
            options = {**APART, "stdin": subprocess.DEVNULL, "bufsize": 0}
            options |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        try:
            if self.writable:
                landlock.restrict_this_thread(self.writable, self.protected)
            return subprocess.Popen(self.arguments, cwd=self.folder, env=environment, **options)
        except OSError as error:
            raise BuildError(f"cannot run {self.arguments[0]}: {error.strerror}") from None

    def _keep_tail(self, output: IO[bytes] | None) -> None:
        """Read all the output, and keep only its end, as a command may print without end."""
        if output:
            with output:
                while chunk := output.read(1 << 16):
                    self._tail = (self._tail + chunk)[-_OUTPUT_BYTES:]


@contextmanager
def _adopting_orphans() -> Iterator[Callable[[], list[int]]]:
    """Have Linux give us the processes whose parents end. Yield a function that lists them.

    That finds even a daemon that has dropped its variables, and with them the command's mark.
    """
    if sys.platform != "linux" or threading.active_count() > 1:
        yield list  # another thread's children could not be told from orphans
        return
    we, system = psutil.Process(), ctypes.CDLL(None)
    earlier = set(we.children())
    system.prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        yield lambda: [child.pid for child in set(we.children()) - earlier]
    finally:
        system.prctl(_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
        psutil.wait_procs(list(set(we.children()) - earlier), timeout=0)  # which reaps them


@contextmanager
def _catching_signals() -> Iterator[list[int]]:
    """Collect signals in a list rather than die, so that what was recorded can still be saved."""
    caught: list[int] = []
    earlier = {}
    if threading.current_thread() is threading.main_thread():  # no other may set a handler
        for number in signal.Signals:
            # An ignored signal stays ignored, as under nohup.
            if number.name in _STOPPING and signal.getsignal(number) != signal.SIG_IGN:
                earlier[number] = signal.signal(number, lambda got, frame: caught.append(got))
    try:
        yield caught
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
