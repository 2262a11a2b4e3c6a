"""`clkernels record`: runs a command under the recorder, and gathers what its processes noted."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ..errors import BuildError
from ..launch import Launch
from ..report import counted, say, warn
from ..runtime.text.tree import TEXT, Tree
from . import file
from .file import Recorded


def record(command: Sequence[str], path: Path, check: bool) -> int:
    """Give the exit status: the command's own if it failed."""
    known = file.read(path) if check else {}
    if not check:
        _check_replaceable(path)
    with tempfile.TemporaryDirectory(prefix="clkernels-record-", ignore_cleanup_errors=True) as scratch:
        if status := _run(command, Path(scratch)):
            warn(f"the command failed with status {status}, so {path} is unchanged")
            return status if status > 0 else 128 - status
        programs = _gather(Path(scratch, "notes"))
    if not programs:
        warn("the command built no OpenCL program that could be recorded. Do its processes keep PYTHONPATH?")
    if check:
        _compare(programs, known, path)
    elif programs or not path.exists():
        _write(path.resolve(), file.dumps(programs))
        launches = sum(len(program.launches) for program in programs.values())
        say(f"recorded {counted(len(programs), 'program')} and {counted(launches, 'launch')} in {path}")
    return 0


def _check_replaceable(path: Path) -> None:
    if not path.parent.is_dir():
        raise BuildError(f"cannot write {path}: there is no folder {path.parent}")
    if path.is_dir() or (path.is_file() and path.suffix != ".recording" and _is_other_file(path)):
        raise BuildError(f"{path} exists and is not a recording. Name another file with -o.")


def _is_other_file(path: Path) -> bool:
    return path.stat().st_size > 0 and file.KIND.encode() not in path.read_bytes()


def _run(command: Sequence[str], scratch: Path) -> int:
    package, site = Path(__file__).parent.parent, scratch / "site"
    shutil.copytree(package, site / "_clkernels_recorder", copy_function=shutil.copyfile)
    shutil.copyfile(package / "recording" / "sitecustomize.py", site / "sitecustomize.py")
    (scratch / "notes").mkdir()
    search_path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": search_path, "CLKERNELS_NOTES": str(scratch / "notes")}
    try:
        return subprocess.call(command, env=environment)
    except OSError as error:
        raise BuildError(f"cannot run {command[0]}: {error.strerror}") from None


def _gather(folder: Path) -> dict[str, Recorded]:
    notes = []
    for path in folder.iterdir():
        for line in filter(None, path.read_text(encoding="ascii").splitlines()):
            try:
                notes.append(json.loads(line))
            except ValueError:
                warn("a process was stopped while it noted a program or a launch, which is left out")
    programs: dict[str, Recorded] = {}
    # Equal programs may name their headers differently. Sorting picks the same one in every run.
    for note in sorted((note for note in notes if "texts" in note), key=json.dumps):
        programs[note["key"]] = Recorded(Tree([TEXT], note["texts"], note["links"]), tuple(note["options"]), set())
    for note in notes:
        if "launch" in note and note["key"] in programs:
            programs[note["key"]].launches.add(Launch.of(*note["launch"]))
    for reason in sorted({note["skipped"] for note in notes if "skipped" in note}):
        warn(f"a program was not recorded, and will always build from source: {reason}")
    return programs


def _compare(programs: dict[str, Recorded], known: dict[str, Recorded], path: Path) -> None:
    for key in sorted(programs.keys() & known.keys()):
        # Libraries choose sizes by the device, so another machine's launches are no sign of a stale file.
        for launch in sorted(programs[key].launches - known[key].launches):
            warn(f"{path} lacks a launch of {launch.kernel}: {file.describe(launch)}")
    if lacking := sorted(programs[key].label(key) for key in programs.keys() - known.keys()):
        listed = "".join(f"\n  {label}" for label in lacking)
        raise BuildError(f"{path} is stale. Record it again: it lacks these programs of this run:{listed}")
    if programs:
        say(f"{path} has every program of this run")


def _write(path: Path, text: str) -> None:
    with tempfile.TemporaryDirectory(prefix=".clkernels-", dir=path.parent) as staging:
        Path(staging, path.name).write_text(text, encoding="ascii", newline="\n")
        os.replace(Path(staging, path.name), path)
