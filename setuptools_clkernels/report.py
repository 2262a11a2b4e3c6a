"""Everything that the build side shows: lines, tables and progress. Results go to stdout, the rest to stderr."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "es" if noun.endswith("ch") else "s")


def size(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    shown = Table(box=None, pad_edge=False)
    for column in columns:
        shown.add_column(Text(column), overflow="fold")
    for row in rows:
        shown.add_row(*(Text(str(cell)) for cell in row))  # as Text, "[T=int]" is not taken for markup
    console = Console(width=None if sys.stdout.isatty() else 1000)  # a log is searched, so rows stay whole
    with console.capture() as captured:
        console.print(shown)
    print(*filter(None, [title]), *(line.rstrip() for line in captured.get().splitlines()), "", sep="\n", flush=True)


class Progress:
    """A bar on a terminal. Elsewhere a line for each step, and a reminder during a long one."""

    QUIET_SECONDS = 15

    def __init__(self, verb: str, total: int) -> None:
        self._verb, self._total, self._started = verb, total, 0
        self._running: list[str] = []
        self._lock = threading.Lock()
        self._spoke = time.monotonic()
        self._bar = None
        if sys.stderr.isatty():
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
            self._task = self._bar.add_task(verb, total=total)

    def __enter__(self) -> Progress:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar:
            self._bar.stop()

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        with self._lock:
            self._running.append(name)
            self._started += 1
            if self._bar:
                self._bar.update(self._task, description=f"{self._verb} {name}")
            else:
                self._say(f"[{self._started}/{self._total}] {self._verb} {name}")
        yield
        with self._lock:
            self._running.remove(name)
            if self._bar:
                self._bar.update(self._task, advance=1, description=" ".join([self._verb, *self._running[-1:]]))

    def remind(self) -> None:
        with self._lock:
            if self._running and not self._bar and time.monotonic() - self._spoke >= self.QUIET_SECONDS:
                self._say(f"still {self._verb} {', '.join(self._running)}")

    def _say(self, line: str) -> None:
        self._spoke = time.monotonic()
        say(line)
