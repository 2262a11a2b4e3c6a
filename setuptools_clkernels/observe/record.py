"""Records a command, and writes what it built to a recording or checks it against one."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import filelock

from ..compiler.process.workspace import Workspace
from ..errors import BuildError
from ..plan import recording
from ..plan.recording import HOST, Recording, whole_family
from ..runtime.source.nearest import VARYING_TEXT, is_reordering
from . import profiles
from .command import Command
from .runs import Outcome, Programs, Waiting, record_run, summary

_LOCK_SECONDS = 300


@dataclass(frozen=True)
class RecordOutcome:
    status: int
    message: str = ""
    warnings: list[str] = field(default_factory=list)


def record(
    command: Sequence[str],
    path: Path,
    *,
    append: bool = False,
    check: bool = False,
    gpu: str | None = None,
    waiting: Waiting = lambda running: None,
) -> RecordOutcome:
    """Run a command, and write the programs that it builds as a recording.

    Args:
        command: the program and its arguments.
        path: the recording.
        append: add to the recording, rather than replace it.
        check: write nothing, and raise BuildError if the recording lacks a program of this run.
        gpu: what the command is to see as its one device: a family such as "nvidia", or a file
            with a device profile.
        waiting: called often while the command runs.
    """
    emulated = [None] if gpu is None else profiles.find_all(gpu)
    if not check:
        _check_replaceable(path)
    # A damaged recording is refused now, rather than after a long run.
    known = _read(path) if check else _earlier(path) if append else {}

    programs: Programs = {}
    warnings, status = [], 0
    for profile in emulated:
        run = record_run(Command(command), profile, waiting)
        programs, status = joined(programs, run.programs), run.ending.status or status
        warnings += [warning for warning in run.warnings if warning not in warnings]
        if profile and profile.family == HOST:
            warnings.append(f"{gpu} describes no GPU, so the command saw {profile.name}")
        if run.outcome is Outcome.CUT_SHORT and not check:
            warnings.append(run.problem)
        elif run.outcome is not Outcome.COMPLETE:
            warnings.append(f"{run.failure}, so {path} is unchanged")
            message = _keep_apart(path, programs) if programs and not check else ""
            return RecordOutcome(status, message, warnings)

    if check:
        _compare(programs, known, path, warnings, f"--append --as {gpu}" if gpu else "--append")
        return RecordOutcome(0, f"{path} has every program of this run", warnings)
    if not programs and path.exists():
        return RecordOutcome(status, "", warnings)
    with _locked(path):
        earlier = _earlier(path) if append else _readable(path)
        warnings += _varying_texts(programs, earlier)
        lost = ", ".join(sorted(_families(earlier) - _families(programs)))
        if append or status:  # a run that was cut short replaces nothing
            programs = joined(earlier, programs)
        elif lost:
            remedy = "--append would have kept it."
            warnings.append(f"{path} no longer has what was recorded as {lost}. {remedy}")
        return RecordOutcome(status, save(path, programs), warnings)


def add_recording(path: Path, other: Path) -> RecordOutcome:
    """Add the recording `other` to the one at `path`, which need not exist yet."""
    return RecordOutcome(0, _append(path, _read(other)))


def joined(*recordings: Programs) -> Programs:
    """Return all the programs of some recordings, each with all its launches."""
    whole = Recording()
    for programs in recordings:
        for key, recorded in programs.items():
            whole.add(key, recorded)
    return whole.programs


def save(path: Path, programs: Programs) -> str:
    """Write a recording, and say so."""
    _check_replaceable(path)
    real, text = Path(os.path.realpath(path)), recording.dumps(programs)
    if len(text) > recording.MAX_SIZE:
        limit = f"{recording.MAX_SIZE >> 20} MiB"
        raise BuildError(f"{path} would pass the limit of {limit}. Record fewer programs in it.")
    with Workspace() as workspace:
        staged = workspace.temporary_folder(real.parent) / real.name
        staged.write_text(text, encoding="ascii", newline="\n")
        staged.replace(real)
    return f"recorded {summary(programs)} in {path}"


def _append(path: Path, programs: Programs) -> str:
    _check_replaceable(path)
    with _locked(path):
        return save(path, joined(_earlier(path), programs))


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Keep other processes from changing a recording."""
    real = Path(os.path.realpath(path))
    # Unlike the system's locks, this kind leaves no file behind, and works on any network drive.
    lock = filelock.SoftFileLock(real.with_name(f".{real.name}.lock"), timeout=_LOCK_SECONDS)
    try:
        with lock:
            yield
    except filelock.Timeout:
        remedy = f"If no other `clkernels record` is running, delete {lock.lock_file}."
        raise BuildError(f"cannot write {path}, as it stays locked. {remedy}") from None


def _check_replaceable(path: Path) -> None:
    """Refuse to replace all but a recording, an empty file, or a file named *.recording."""
    real = Path(os.path.realpath(path))
    if not real.parent.is_dir():
        raise BuildError(f"cannot write {path}: there is no folder {real.parent}")
    if not os.path.lexists(real):
        return
    if not real.is_file() or not (
        real.suffix == ".recording" or not real.stat().st_size or recording.is_recording(real)
    ):
        raise BuildError(f"{path} exists and is not a recording. Name another file with -o.")


def _read(path: Path) -> Programs:
    return recording.read(path).by_sorted_options()


def _earlier(path: Path) -> Programs:
    return _read(path) if path.exists() and path.stat().st_size else {}


def _readable(path: Path) -> Programs:
    """Return what a file that is about to be replaced holds, if it is a whole recording."""
    try:
        return _read(path)
    except BuildError:
        return {}


def _keep_apart(path: Path, programs: Programs) -> str:
    """Save a failed run's programs beside the recording, and say how to add them."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        _append(partial, programs)
    except (BuildError, OSError) as error:
        return f"what it built could not be kept: {error}"
    add = shlex.join(["clkernels", "record", "--add", str(partial), "-o", str(path)])
    return f"kept {summary(programs)} in {partial}. To add them to the recording, run: {add}"


def _families(programs: Programs) -> set[str]:
    return {family for program in programs.values() for family in program.families}


def _compare(
    programs: Programs, known: Programs, path: Path, warnings: list[str], options: str
) -> None:
    """Raise BuildError unless `known` has all of `programs`. Warn of launches that it lacks."""
    if not programs:
        raise BuildError(f"{path} could not be checked, as the run gave no program", warnings)
    lacking = []
    for key, program in sorted(programs.items()):
        served = known[key].families if key in known else frozenset()
        if any(served.isdisjoint([HOST, whole_family(name), name]) for name in program.families):
            lacking.append(program.label(key))
            continue
        # Libraries choose sizes by the device, so other launches are no sign of a stale file.
        for launch in sorted(program.launches - program.gpu_launches - known[key].launches):
            size = recording.describe(launch)
            warnings.append(f"{path} lacks a launch of {launch.kernel}: {size}")
    if lacking:
        varying = list(_varying_texts(programs, known))
        remedy = "" if len(varying) == len(lacking) else f". Record it again, with `{options}`"
        listed = "".join(f"\n  {label}" for label in sorted(lacking))
        problem = f"{path} is stale{remedy}: it lacks these programs of this run:{listed}"
        raise BuildError(problem, warnings + varying)


def _varying_texts(new: Programs, known: Programs) -> Iterator[str]:
    """Warn of each program that is an earlier one with its words in another order."""
    for key in sorted(new.keys() - known.keys()):
        program = new[key]
        rivals = (one.text for one in known.values() if one.options == program.options)
        if any(is_reordering(program.text, text) for text in rivals):
            label = program.label(key)
            yield f"{label} is much like a program that was recorded before. {VARYING_TEXT}."
