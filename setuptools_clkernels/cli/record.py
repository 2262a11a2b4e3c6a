"""`clkernels record`."""

from __future__ import annotations

import argparse
import shlex
import time
from pathlib import Path

from ..errors import BuildError
from ..observe import record
from ..observe.command import observed
from ..observe.record import Programs
from ..plan import recording
from . import console
from .console import counted, say, warn

_PROGRESS_SECONDS = 5


def run(arguments: argparse.Namespace) -> int:
    """Give the exit status: the command's own if it failed."""
    path: Path = arguments.output
    if not arguments.check:
        record.check_replaceable(path)
    if arguments.add:
        _save(path, record.joined(_earlier(path), _read(arguments.add)))
        return 0
    known = _read(path) if arguments.check else _earlier(path) if arguments.append else {}
    with observed() as run:
        status = run.run(arguments.command, "recorder", {}, _Reminder(run.notes))
        found = record.gather(run.notes)
        console.warn_all(found.warnings)
        if status:
            warn(f"the command failed with status {status}, so {path} is unchanged")
            if found.programs and not arguments.check:
                _keep_apart(path, found.programs)
            return status
    programs = found.programs
    if not programs:
        warn("the command built no OpenCL program that could be recorded. Do its processes keep PYTHONPATH?")
    if arguments.check:
        _compare(programs, known, path)
    elif programs or not path.exists():
        console.warn_all(record.varying_texts(programs, known or _readable(path)))
        _save(path, record.joined(_earlier(path), programs) if arguments.append else programs)
    return 0


class _Reminder:
    """Says now and then how far a long run has come."""

    def __init__(self, notes: Path) -> None:
        self._notes, self._started = notes, time.monotonic()
        self._due = _PROGRESS_SECONDS

    def __call__(self) -> None:
        if (seconds := time.monotonic() - self._started) >= self._due:
            self._due += min(self._due, 60)
            say(f"recording: {_summary(record.gather(self._notes).programs)} so far, after {seconds:.0f} s")


def _read(path: Path) -> Programs:
    return recording.read(path).by_sorted_options()


def _earlier(path: Path) -> Programs:
    return _read(path) if path.exists() and path.stat().st_size else {}


def _readable(path: Path) -> Programs:
    """What a file that is about to be replaced holds, if it is a whole recording."""
    try:
        return _read(path)
    except BuildError:
        return {}


def _save(path: Path, programs: Programs) -> None:
    record.write(path, programs)
    say(f"recorded {_summary(programs)} in {path}")


def _keep_apart(path: Path, programs: Programs) -> None:
    partial = path.with_name(f"{path.name}.partial")
    try:
        record.check_replaceable(partial)
        record.write(partial, record.joined(_earlier(partial), programs))
    except (BuildError, OSError) as error:
        warn(f"what it noted could not be kept: {error}")
        return
    add = shlex.join(["clkernels", "record", "--add", str(partial), "-o", str(path)])
    say(f"kept {_summary(programs)} in {partial}. To add them to the recording, run: {add}")


def _summary(programs: Programs) -> str:
    launches = sum(len(program.launches) for program in programs.values())
    return f"{counted(len(programs), 'program')} and {counted(launches, 'launch')}"


def _compare(programs: Programs, known: Programs, path: Path) -> None:
    # Libraries choose sizes by the device, so another machine's launches are no sign of a stale file.
    for launch in record.lacking_launches(programs, known):
        warn(f"{path} lacks a launch of {launch.kernel}: {recording.describe(launch)}")
    if lacking := sorted(programs[key].label(key) for key in programs.keys() - known.keys()):
        varying = list(record.varying_texts(programs, known))
        problem = "is stale" if len(varying) == len(lacking) else "is stale. Record it again"
        listed = "".join(f"\n  {label}" for label in lacking)
        raise BuildError(f"{path} {problem}: it lacks these programs of this run:{listed}", varying)
    if programs:
        say(f"{path} has every program of this run")
