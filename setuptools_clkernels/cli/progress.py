"""Shows a build's progress: as a bar on a terminal, and as lines in a log."""

from __future__ import annotations

import sys
import threading
import time

from ..compiler.progress import Progress
from .console import say

QUIET_SECONDS = 15
_MAX_LINES = 60


def shown() -> Progress:
    return _Bar() if sys.stderr.isatty() else _Lines()


class _Lines(Progress):
    """A line for each step, or for every so many, and a reminder during a long one."""

    def begin(self, verb: str, total: int) -> None:
        self._verb, self._total, self._count = verb, total, 0
        self._running: list[str] = []
        self._lock = threading.Lock()
        self._spoke = time.monotonic()

    def started(self, step: str) -> None:
        with self._lock:
            self._running.append(step)
            self._count += 1
            if self._total <= _MAX_LINES or self._count % (self._total // 20) == 1:
                self._say(f"[{self._count}/{self._total}] {self._verb} {step}")

    def finished(self, step: str) -> None:
        with self._lock:
            self._running.remove(step)

    def waiting(self) -> None:
        with self._lock:
            if self._running and time.monotonic() - self._spoke >= QUIET_SECONDS:
                self._say(f"still {self._verb} {', '.join(self._running)}")

    def _say(self, line: str) -> None:
        self._spoke = time.monotonic()
        say(line)


class _Bar(Progress):
    def begin(self, verb: str, total: int) -> None:
        from rich import progress
        from rich.console import Console

        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            transient=True,
        )
        self._verb, self._task = verb, self._bar.add_task(verb, total=total)
        self._bar.start()

    def started(self, step: str) -> None:
        self._bar.update(self._task, description=f"{self._verb} {step}")

    def finished(self, step: str) -> None:
        self._bar.advance(self._task)

    def end(self) -> None:
        self._bar.stop()
