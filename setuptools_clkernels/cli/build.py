"""`clkernels build`, and what every door shows of a build."""

from __future__ import annotations

import argparse
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from .. import api
from ..api import Built, Project, Purpose
from ..bundle.coverage import Audience
from ..compiler.results import Result
from . import console, progress
from .console import counted

MAX_ROWS = 40  # past this, a table has a row for each target rather than for each binary


def run(arguments: argparse.Namespace) -> None:
    project = Project.read(arguments.project.absolute())
    if arguments.out:
        folder, purpose = arguments.out, Purpose.FOLDER
    else:
        folder, purpose = project.bundle_in_place(), Purpose.IN_PLACE
    build_and_show(project, folder, purpose, arguments.launcher)
    console.say(f"wrote {folder}")


def build_and_show(project: Project, folder: Path, purpose: Purpose, launcher: Sequence[str] = ()) -> Built:
    built = api.build(project, folder, purpose, launcher=launcher, progress=progress.shown())
    console.warn_all(built.warnings)
    console.table(["program", "device", "size", "time", "ships as"], _rows(built))
    show_audiences(built.audiences, len(built.plan.programs))
    return built


def show_audiences(audiences: Sequence[Audience], programs: int) -> None:
    lines = ["It serves:"]
    for one in audiences:
        share = "" if one.programs == programs else f", for {one.programs} of {counted(programs, 'program')}"
        lines.append(f"  {one.machines}: {one.gets}, {console.size(one.size)}{share}")
    lines.append(f"  {'all other machines' if audiences else 'every machine'}: source")
    print(*lines, sep="\n", flush=True)


def _rows(built: Built) -> list[list[str]]:
    groups = defaultdict(list)
    for result in sorted(built.results, key=lambda one: (one.program.label, len(one.target.name), one.target.name)):
        groups[result.target.id if len(built.results) > MAX_ROWS else result.place].append(result)
    covered = {result.program.key for result in built.results}
    bare = [program.label for key, program in built.plan.programs.items() if key not in covered]
    labels = bare if len(bare) <= MAX_ROWS else [counted(len(bare), "program")]
    return [*map(_row, groups.values()), *([label, "-", "-", "-", "source only"] for label in labels)]


def _row(group: Sequence[Result]) -> list[str]:
    ways = Counter(
        f"{'+'.join(one.binaries)} ({one.provenance.value})" if one.binaries else "no binary" for one in group
    )
    is_alone = len(group) == 1
    return [
        group[0].program.label if is_alone else counted(len(group), "program"),
        group[0].target.name,
        console.size(sum(len(binary) for one in group for binary in one.binaries.values())),
        f"{sum(one.seconds for one in group):.1f} s",
        ", ".join(way if is_alone else f"{count} {way}" for way, count in ways.items()),
    ]
