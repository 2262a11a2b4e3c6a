"""Prints for the command line and the backends: results to stdout, and the rest to stderr."""

import logging
import re
import shutil
import sys
import textwrap
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from . import api
from .api import Built, Progress, Project, Purpose, Result, SupportedHardware
from .errors import BuildError, counted

MAX_ROWS = 40  # past this, a table has a row for each target rather than for each binary
_WIDTH = 150  # of a table in a log
_LONG_LINE = 200  # a message may be wider, since people search logs for its phrases
_QUIET_SECONDS = 15
_MAX_PROGRESS_LINES = 60
_BAR_WIDTH = 20
_WHOLE_WORDS: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(fitted(f"warning: {message}"))


def fitted(message: str) -> str:
    """Break a message's long lines between sentences, and within one if that is not enough."""
    lines = []
    for line in message.split("\n"):
        if len(line) > _LONG_LINE:
            line = re.sub(r"(?<=\.) (?=[A-Z])", "\n  ", line)
        for part in line.split("\n"):
            if len(re.sub(r"\S*/\S*", "", part)) > _LONG_LINE:  # a path can't be broken anyway
                part = textwrap.fill(part, _WIDTH, subsequent_indent="  ", **_WHOLE_WORDS)
            lines.append(part)
    return "\n".join(lines)


def warn_all(messages: Iterable[str]) -> None:
    for message in messages:
        warn(message)


def warn_before(error: Exception) -> None:
    """Show the warnings that led up to an error."""
    if isinstance(error, BuildError):
        warn_all(error.warnings)


def show_workers() -> None:
    """From now on, show each worker's command, time and output."""
    api.worker_log.addHandler(logging.StreamHandler())
    api.worker_log.setLevel(logging.DEBUG)


def size(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def fields(identity: Mapping[str, str], separator: str = "\n") -> str:
    return separator.join(f"{field}: {value}" for field, value in identity.items())


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    """Print a table. A long last cell is wrapped, below its row if there is little room beside."""
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else _WIDTH
    cells = [[str(cell).split("\n") for cell in row] for row in (columns, *rows)]
    widths = []
    for column in zip(*cells, strict=True):
        widths.append(max(len(line) for cell in column for line in cell))
    is_too_wide = sum(widths[:-1]) + min(widths[-1], _WIDTH // 2) + 2 * len(widths) > room
    if is_too_wide:
        widths.pop()
    while sum(widths) > max(room - 2 * len(widths), 8 * len(widths)):
        widths[widths.index(max(widths))] -= 1

    lines = [title] if title else []
    for row in cells:
        wrapped = [_wrapped(cell, width) for cell, width in zip(row, widths, strict=False)]
        for parts in zip_longest(*wrapped, fillvalue=""):
            lines.append("  ".join(map(str.ljust, parts, widths)).rstrip())
        if is_too_wide:
            lines += [f"    {part}" for part in _wrapped(row[-1], max(room - 4, 8))]
    print(*lines, "", sep="\n", flush=True)


def _wrapped(cell: Sequence[str], width: int) -> list[str]:
    return [part for line in cell for part in textwrap.wrap(line, width, break_on_hyphens=False)]


def progress() -> Progress:
    """Return a bar on a terminal, and lines in a log."""
    return _Bar() if sys.stderr.isatty() and not api.worker_log.handlers else _Lines()


class _Lines(Progress):
    """Prints a line for each step, or for every so many, and a reminder during a long one."""

    def begin(self, verb: str, total: int) -> None:
        self._verb, self._total, self._count = verb, total, 0
        self._running: list[object] = []
        self._lock = threading.Lock()
        self._began = self._spoke = time.monotonic()

    def started(self, step: object) -> None:
        with self._lock:
            self._running.append(step)
            self._count += 1
            if self._total <= _MAX_PROGRESS_LINES or self._count % (self._total // 20) == 1:
                self._say(f"[{self._count}/{self._total}] {self._verb} {step}")

    def finished(self, step: object) -> None:
        with self._lock:
            self._running = [one for one in self._running if one is not step]

    def waiting(self) -> None:
        with self._lock:
            if self._running and time.monotonic() - self._spoke >= _QUIET_SECONDS:
                self._say(f"still {self._verb} {', '.join(map(str, self._running))}")

    def _say(self, line: str) -> None:
        self._spoke = time.monotonic()
        say(line)


class _Bar(_Lines):
    """Keeps one line, which it draws again whenever something would be said."""

    def waiting(self) -> None:
        with self._lock:
            self._say("")

    def end(self) -> None:
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def _say(self, line: str) -> None:
        done, seconds = self._count - len(self._running), time.monotonic() - self._began
        bar = ("#" * (done * _BAR_WIDTH // self._total)).ljust(_BAR_WIDTH, "-")
        step = self._running[0] if self._running else ""
        line = f"[{bar}] {done}/{self._total} {seconds:.0f} s {self._verb} {step}"
        width = shutil.get_terminal_size().columns - 1
        print(f"\r{line[:width]}\x1b[K", end="", file=sys.stderr, flush=True)


def build(project: Project, folder: Path, purpose: Purpose, **options: Any) -> Built:
    """Call `api.build`, and show its progress and its result."""
    built = api.build(project, folder, purpose, progress=progress(), **options)
    show_built(built)
    return built


def show_built(built: Built) -> None:
    warn_all(built.warnings)
    if built.plan.programs:
        table(["program", "device", "size", "time", "ships as"], _rows(built))
    # A dynamic program has results, but is not among the plan's.
    keys = {*built.plan.programs, *(result.program.key for result in built.results)}
    show_supported_hardware(built.supported_hardware, len(keys))
    _show_first_launches(built.results, built.config.has_table)
    if built.verified:
        print(fitted(built.verified), flush=True)


def kind_of(tier: str, metadata: Mapping[str, object]) -> str:
    """Name the kind of a binary, such as "cubin" or "dynamic native"."""
    return f"dynamic {tier}" if metadata.get("dynamic") else tier


def _show_first_launches(results: Sequence[Result], has_table: bool) -> None:
    """Say how many kernels PoCL still has to compile, since it does that for each local size."""
    every, unlaunched = set(), set()
    for result in results:
        for kernel in result.compiled.kernels if result.compiled else ():
            name = (result.program.key, kernel["name"])
            if "launches" in kernel and not result.program.dynamic:  # which repeats another's
                every.add(name)
                if kernel["jit"] and not kernel["launches"]:
                    unlaunched.add(name)
    if unlaunched:
        verb = "compiles" if len(unlaunched) == 1 else "compile"
        remedy = "pack a command that launches them, or pack with `--no-jit`"
        if has_table:
            remedy = (
                "set `record` to a command that launches them, list their `local-sizes`, or set "
                "`jit = false`"
            )
        print(
            f"On PoCL, {len(unlaunched)} of {counted(len(every), 'kernel')} still {verb} at first "
            f"launch, as no launch is known. To ship that code too,\n{remedy}.",
            flush=True,
        )


def show_supported_hardware(supported_hardware: Sequence[SupportedHardware], programs: int) -> None:
    lines = ["It serves:"]
    for one in supported_hardware:
        is_partial = one.programs != programs
        share = f", for {one.programs} of {counted(programs, 'program')}" if is_partial else ""
        lines.append(fitted(f"  {one.machines}: {one.gets}, {size(one.size)}{share}"))
    lines.append(f"  {'all other machines' if supported_hardware else 'every machine'}: source")
    print(*lines, sep="\n", flush=True)


def _rows(built: Built) -> list[list[str]]:
    groups = defaultdict(list)
    by_target = sorted(built.results, key=lambda one: (len(one.target.name), one.target.name))
    for result in sorted(by_target, key=lambda one: one.program.label):
        groups[result.target.id if len(built.results) > MAX_ROWS else result.id].append(result)
    covered = {result.program.key for result in built.results}
    bare = [program.label for key, program in built.plan.programs.items() if key not in covered]
    labels = bare if len(bare) <= MAX_ROWS else [counted(len(bare), "program")]
    rows = [_row(group) for group in groups.values()]
    return rows + [[label, "-", "-", "-", "source only"] for label in labels]


def _row(group: Sequence[Result]) -> list[str]:
    ways: Counter[str] = Counter()
    for result in group:
        kinds = "+".join(kind_of(one.tier, one.metadata) for one in result.binaries)
        ways[f"{kinds} ({result.provenance.value})" if kinds else "no binary"] += 1
    is_alone = len(group) == 1
    return [
        group[0].program.label if is_alone else counted(len(group), "program"),
        group[0].target.name,
        size(sum(len(binary.content) for one in group for binary in one.binaries)),
        f"{sum(one.seconds for one in group):.1f} s",
        ", ".join(way if is_alone else f"{count} {way}" for way, count in ways.items()),
    ]
