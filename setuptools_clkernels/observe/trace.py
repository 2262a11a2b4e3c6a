"""From the tracer's notes and PoCL's cache folder to what compiled, and what to do about it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import notes
from .notes import Note

RECORD = "record this command, with `clkernels record --append -- COMMAND`, and build or pack again"
NO_JIT = "set `jit = false`, or pack with `--no-jit`, so that a launch that was not recorded compiles nothing"
# By a phrase in the reason for a miss, which is the same in every release. The first that matches counts.
_STEPS = {
    "PYTHONHASHSEED": "set PYTHONHASHSEED=0 for every run, in case the text changes from run to run. Then " + RECORD,
    "no bundle was asked": "record this command with `clkernels record`, then `clkernels pack` it and install that",
    "has no variant": "add that variant to `defines` in [tool.clkernels]",
    "no program with this text": RECORD,
    "other options": RECORD,
    "a header that it includes differs": RECORD,
    "no binary fits": "build for this device too: add it to `targets`, or build on such a machine",
    "its files have changed": "run `clkernels build`",
    "CLKERNELS_LOAD": "unset CLKERNELS_LOAD",
    "PYOPENCL_BUILD_OPTIONS": "unset PYOPENCL_BUILD_OPTIONS",
    "changes the driver's code": "unset the variable that the reason names",
    "missing or damaged": "reinstall the package",
}
_OTHER = "remove the cause that the reason names"


@dataclass(frozen=True)
class Build:
    kernels: list[str]
    hit: bool
    reason: str
    caller: str
    seconds: float

    @property
    def step(self) -> str:
        """What would make this a hit."""
        return next((step for phrase, step in _STEPS.items() if phrase in self.reason), _OTHER)


@dataclass(frozen=True)
class CompiledLaunch:
    kernel: str
    shape: str
    seconds: float
    build: Build | None  # of its program

    @property
    def step(self) -> str:
        """What would spare this compilation."""
        if self.build is None:
            return "make the process that launched it visible: it must be a Python that keeps PYTHONPATH"
        return NO_JIT if self.build.hit else self.build.step


@dataclass(frozen=True)
class Trace:
    builds: list[Build]
    launches: list[CompiledLaunch]

    def losses(self) -> dict[str, float]:
        """The seconds that each step would win back, the most first."""
        losses: dict[str, float] = defaultdict(float)
        for build in self.builds:
            if not build.hit:
                losses[build.step] += build.seconds
        for launch in self.launches:
            losses[launch.step] += launch.seconds
        return dict(sorted(losses.items(), key=lambda loss: -loss[1]))


def variables(cache: Path) -> dict[str, str]:
    """Empty driver caches, as on a fresh machine. PoCL then leaves a file behind for each launch that it compiles."""
    names = ("POCL_KERNEL_CACHE", "POCL_LEAVE_KERNEL_COMPILER_TEMP_FILES", "PYOPENCL_NO_CACHE", "CUDA_CACHE_DISABLE")
    return {"POCL_CACHE_DIR": str(cache), **dict.fromkeys(names, "1")}


def gather(folder: Path, cache: Path) -> Trace:
    noted = sorted(notes.read(folder)[0], key=lambda note: note["at"])
    builds = {
        note["program"]: Build(note["kernels"], note["hit"], note["reason"], note["caller"], note["seconds"])
        for note in noted
        if "program" in note
    }
    launches, previous_end = [], 0.0
    for end, middle, kernel, shape in sorted(_compilations(cache)):
        note = _launch_of(kernel, shape, middle, noted)
        if note or shape != "0-0-0":  # generic code is compiled when a binary is exported
            start = max(note["at"] if note else middle, previous_end)  # PoCL compiles one launch at a time
            name, build = (note["launch"][0], builds.get(note["of"])) if note else (kernel, None)
            launches.append(CompiledLaunch(name, shape, max(end - start, 0), build))
        previous_end = end
    return Trace(list(builds.values()), launches)


def _compilations(cache: Path) -> Iterator[tuple[float, float, str, str]]:
    """When each ended, when it was half done, its kernel and its shape."""
    for bitcode in cache.glob("*/*/*/*/parallel.bc"):
        folder = bitcode.parent
        end = max(path.stat().st_mtime for path in folder.iterdir())
        yield end, bitcode.stat().st_mtime, folder.parent.name, folder.name


def _launch_of(kernel: str, shape: str, before: float, noted: Sequence[Note]) -> Note | None:
    """The last launch that could have led to this compilation."""
    size = [int(extent) for extent in shape.split("-")[:3]]
    for note in reversed(noted):
        if "launch" in note and note["at"] <= before:
            name, local_size = note["launch"][:2]
            if name[:40] == kernel[:40] and (local_size in ([], size) or not any(size)):  # PoCL shortens long names
                return note
    return None
