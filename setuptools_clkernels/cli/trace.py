"""Runs `clkernels trace`."""

import argparse
import json
import os

from .. import api, console
from ..api import Build, Step, Trace
from ..errors import BuildError, counted
from ..runtime.wording import first_few

_SHOWN_KERNELS = 4


def trace(arguments: argparse.Namespace) -> int:
    """Return the exit status: the command's own if it failed."""
    if arguments.json and (arguments.json.is_dir() or not arguments.json.parent.is_dir()):
        raise BuildError(f"cannot write {arguments.json}. Name a file in a folder that exists.")
    if arguments.json and arguments.json.is_file() and api.is_recording(arguments.json):
        raise BuildError(f"{arguments.json} is a recording. Name another file with --json.")
    traced = api.trace(api.Command(arguments.command))
    status = traced.ending.status
    console.warn_all(traced.warnings)
    if arguments.json:
        launches = [
            {"kernel": one.kernel, "shape": one.shape, "seconds": one.seconds}
            for one, _ in traced.launches
        ]
        fields = ("kernels", "hit", "code", "reason", "caller", "seconds")
        programs = [{field: getattr(build, field) for field in fields} for build in traced.builds]
        document = {"programs": programs, "launches": launches}
        arguments.json.write_text(json.dumps(document, indent=1) + "\n", encoding="ascii")
    if status:
        console.warn(f"the command failed with status {status}")
    if not traced.builds and not traced.launches:
        console.warn(f"the command built no OpenCL program that could be seen. {api.WHAT_IS_SEEN}")
        return status or int(arguments.require_hits)
    steps = api.steps(traced, arguments.command)
    _show(traced, steps)
    return status or int(arguments.require_hits and bool(steps))


def _show(traced: Trace, steps: list[Step]) -> None:
    columns = ["kernels", "result", "time", "caller", "why"]
    console.table(columns, map(_row, traced.builds), "\nPrograms")
    if traced.launches:
        rows = ([one.kernel, one.shape, _seconds(one.seconds)] for one, _ in traced.launches)
        console.table(["kernel", "shape", "time"], rows, "Launches that compiled")
    hits = sum(build.hit for build in traced.builds)
    counts = f"{counted(hits, 'hit')}, {counted(len(traced.builds) - hits, 'miss')}"
    if not steps:
        print(f"{counts}. Nothing compiled, so no time was lost.")
        return
    print(f"{counts}, and {counted(len(traced.launches), 'launch')} that compiled.", end=" ")
    print(f"Time lost: {_seconds(sum(step.seconds for step in steps))}.")
    for step in steps:
        print()
        for note in step.notes:
            print(console.fitted(note))
        action = f"To win back {_seconds(step.seconds)}, {step.action}"
        print(console.fitted(action + (":" if step.lines else ".")))
        for line in step.lines:  # these are to be pasted, so they stay whole
            print(f"    {line}")


def _row(build: Build) -> list[str]:
    kernels = first_few(build.kernels, _SHOWN_KERNELS)
    caller = build.caller.rpartition(f"site-packages{os.sep}")[2].removeprefix(os.getcwd() + os.sep)
    result = "hit" if build.hit else "miss"
    return [kernels or "-", result, _seconds(build.seconds), caller, build.reason]


def _seconds(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{seconds * 1e3:.0f} ms"
