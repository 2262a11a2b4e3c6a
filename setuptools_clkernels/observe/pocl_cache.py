"""Reads what PoCL compiled during a run, and when, from a cache folder that began empty.

The folder has a tempfile_*.cl with each source, XX/HASH/program.bc for each program, and
XX/HASH/KERNEL/SHAPE/parallel.bc for each kind of launch:
https://github.com/pocl/pocl/blob/v7.1/lib/CL/pocl_cache.c
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..runtime.drivers.pocl.archive import GENERIC
from ..runtime.wording import kernel_names
from ..settings.config import Launch
from .injected import events
from .injected.events import Event

NOT_PYOPENCL = (
    "a library calls OpenCL from C or C++, which no bundle can serve, or else a Python ran "
    "without PYTHONPATH"
)


class ForeignProgram(NamedTuple):
    """Describes a program that PoCL compiled, but not through an observed pyopencl."""

    kernels: list[str]
    seconds: float


class CompiledLaunch(NamedTuple):
    """A launch for which PoCL had to make machine code."""

    kernel: str
    shape: str
    seconds: float
    event: Event | None  # the observer's report of it, if pyopencl launched it


class _LaunchCode(NamedTuple):
    """Describes the machine code that PoCL made for one kind of launch."""

    ended: float  # the time at which it was linked
    halfway: float  # the time at which its IR was written
    kernel: str
    shape: str


def variables(folder: Path) -> dict[str, str]:
    """Return the variables that make PoCL keep all its files in `folder`."""
    return {
        "POCL_CACHE_DIR": str(folder),
        "POCL_KERNEL_CACHE": "1",
        "POCL_LEAVE_KERNEL_COMPILER_TEMP_FILES": "1",
    }


def foreign_programs(folder: Path, reported: Sequence[Event]) -> list[ForeignProgram]:
    """Return the programs whose sources no observer reported."""
    known = {event["source"] for event in reported if "source" in event}
    sources = sorted((path.stat().st_mtime, path) for path in folder.glob("*.cl"))
    compiled = sorted((path.stat().st_mtime, path.parent) for path in folder.glob("*/*/program.bc"))
    starts = [start for start, _ in sources] + [math.inf]
    found = []
    for (start, path), next_start in zip(sources, starts[1:], strict=True):
        source = path.read_bytes()
        if events.digest(source) in known:
            continue
        # A source that failed, or that PoCL had compiled before, is followed by no new program.
        end, program = next((one for one in compiled if start <= one[0] <= next_start), (0, None))
        if program:
            launched = sorted(child.name for child in program.iterdir() if child.is_dir())
            kernels = launched or kernel_names(source.decode(errors="replace"))
            found.append(ForeignProgram(kernels, end - start))
    return found


def compiled_launches(folder: Path, reported: Sequence[Event]) -> list[CompiledLaunch]:
    """Return the launches that PoCL compiled for, the earliest first."""
    codes = []
    for bitcode in folder.glob("*/*/*/*/parallel.bc"):
        shape = bitcode.parent
        ended = max(path.stat().st_mtime for path in shape.iterdir())
        codes.append(_LaunchCode(ended, bitcode.stat().st_mtime, shape.parent.name, shape.name))
    launches = events.in_order(reported, having="launch")
    found, previous_end = [], 0.0
    for code in sorted(codes):
        event = _launch_of(code, launches)
        # PoCL compiles for one launch at a time.
        start = max(event["at"] if event else code.halfway, previous_end)
        seconds, previous_end = max(code.ended - start, 0), code.ended
        if event:
            found.append(CompiledLaunch(event["launch"][0], code.shape, seconds, event))
        elif code.shape != GENERIC:  # which is compiled when a binary is exported
            found.append(CompiledLaunch(code.kernel, code.shape, seconds, None))
    return found


def _launch_of(code: _LaunchCode, launches: Sequence[Event]) -> Event | None:
    """Return the last launch that could have led to this compilation."""
    size = tuple(map(int, code.shape.split("-")[:3]))
    for event in reversed(launches):
        launch = Launch.of(*event["launch"])
        has_name = launch.kernel[:40] == code.kernel[:40]  # PoCL shortens long names
        has_size = launch.local_size in ((), size) or not any(size)
        if event["at"] <= code.halfway and has_name and has_size:
            return event
    return None
