"""Runs a command under the tracer, and says what compiled and what to do about it."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..compiler.drivers.pocl.compiler import cache_warning
from ..runtime.drivers.pocl.archive import GENERIC
from ..runtime.origin import Code
from ..runtime.wording import named_kernels
from ..settings.config import Launch
from . import pocl_cache, profiles
from .command import Command, observation
from .injected import events
from .injected.events import Event

NOT_PYOPENCL = "not-pyopencl"  # the code of a program that no bundle could be asked for

_NO_JIT = (
    "set `jit = false`, or pack with `--no-jit`, so that a launch that was not recorded compiles "
    "nothing. If that is set already, record this launch too"
)
_RECORD = "record this command, with `{record} --append -- COMMAND`, and build or pack again"
# These say what would turn each kind of miss into a hit. {record} is the command to record with.
_STEPS = {
    Code.NO_BUNDLE: "record this command with `{record}`, then `clkernels pack` it and install it",
    Code.NO_PROGRAM: _RECORD,
    Code.OTHER_OPTIONS: _RECORD,
    Code.OTHER_HEADER: _RECORD,
    Code.OTHER_NUMBER: (
        "note that the program depends on the data, as only a number differs, so each value needs "
        f"its own recording. Pass the number as an argument of the kernel, or {_RECORD}"
    ),
    Code.OTHER_ORDER: (
        "set PYTHONHASHSEED=0 for every run, in case the text changes from run to run. "
        f"Then {_RECORD}"
    ),
    Code.NO_VARIANT: "add that variant to `defines` in [tool.clkernels]",
    Code.NO_BINARY: (
        "build for this device too: add it to `targets`, or build on such a machine. If it is a "
        f"target already, and the program was recorded as another device, {_RECORD}"
    ),
    Code.STALE: "run `clkernels build`",
    Code.FORCED_SOURCE: "unset CLKERNELS_LOAD",
    Code.ADDED_OPTIONS: (
        "unset PYOPENCL_BUILD_OPTIONS, and leave pyopencl's default options as they are"
    ),
    Code.DRIVER_VARIABLE: "unset the variable that the reason names",
    Code.DAMAGED: "reinstall the package",
    NOT_PYOPENCL: f"keep the driver's own cache between runs: {pocl_cache.NOT_PYOPENCL}",
}
_THIS_GPU = (
    ". To record as this very GPU, give `--as` a file with the output of `clkernels devices --json`"
)
_KERNELS_IN_REASON = re.compile(r"\(kernels? [\w, ]+\)")


@dataclass(frozen=True)
class Build:
    """Describes one program that the command built or loaded."""

    kernels: list[str]
    code: str
    reason: str
    caller: str
    seconds: float
    gpus: Sequence[str] = ()  # the families of its devices
    defines: Sequence[str] = ()  # those whose int values alone kept it from hitting
    own_step: str = ""  # the remedy, if the code doesn't imply it

    @property
    def hit(self) -> bool:
        return self.code == Code.HIT

    @property
    def step(self) -> str:
        """Say what would make this a hit."""
        if self.own_step:
            return self.own_step
        if self.defines:
            flags = " ".join(f"--dynamic-define {name}" for name in self.defines)
            return (
                f"let one binary serve every value of {', '.join(self.defines)}: pack with "
                f"`{flags}`, or add `dynamic-defines = {json.dumps(list(self.defines))}` to "
                "[tool.clkernels]. If the build refuses a define, record each of its values"
            )
        family = next((one for one in self.gpus if one in profiles.families()), None)
        record = f"clkernels record --as {family}" if family else "clkernels record"
        step = _STEPS.get(self.code, "remove the cause that the reason names")
        return step.format(record=record) + (_THIS_GPU if family and "{record}" in step else "")


@dataclass(frozen=True)
class CompiledLaunch:
    """Describes a launch for which PoCL had to make machine code."""

    kernel: str
    shape: str
    seconds: float
    build: Build | None  # of its program, if pyopencl built that

    @property
    def step(self) -> str:
        """Say what would spare this compilation."""
        if self.build is None:
            return _STEPS[NOT_PYOPENCL]
        return _NO_JIT if self.build.hit else self.build.step


@dataclass(frozen=True)
class Trace:
    builds: list[Build]
    launches: list[CompiledLaunch]
    status: int  # of the command
    warnings: list[str]

    def losses(self) -> dict[str, float]:
        """Return the seconds that each step would win back, the most first."""
        losses: dict[str, float] = defaultdict(float)
        for build in self.builds:
            if not build.hit:
                losses[build.step] += build.seconds
        for launch in self.launches:
            losses[launch.step] += launch.seconds
        return dict(sorted(losses.items(), key=lambda loss: -loss[1]))


def trace(command: Sequence[str]) -> Trace:
    """Run a program with its arguments, as on a fresh machine, and return what compiled."""
    with observation() as run:
        cache = run.folder / "pocl"
        variables = pocl_cache.variables(cache) | {
            # CUDA_CACHE_DISABLE would add over a second to each context, which no user pays.
            "CUDA_CACHE_PATH": str(run.folder / "cuda"),
            "NEO_CACHE_PERSISTENT": "0",
            "MESA_SHADER_CACHE_DISABLE": "true",
            "AMD_COMGR_CACHE": "0",
        }
        ending = run.run(Command(command), "tracer", variables)
        reported, _ = events.read(run.events)
        builds = {
            event["program"]: _build(event) for event in _in_order(reported, having="program")
        }
        foreign = [
            Build(one.kernels, NOT_PYOPENCL, "it was not built through pyopencl", "-", one.seconds)
            for one in pocl_cache.foreign_programs(cache, reported)
        ]
        launches = list(_compiled_launches(cache, _in_order(reported, having="launch"), builds))
    warnings = list(filter(None, [cache_warning(), *ending.warnings]))
    return Trace([*builds.values(), *foreign], launches, ending.status, warnings)


def _in_order(reported: Sequence[Event], having: str) -> list[Event]:
    return sorted((event for event in reported if having in event), key=lambda event: event["at"])


def _build(event: Event) -> Build:
    kernels, reason = event["kernels"], event["reason"]
    if kernels:
        # The runtime guessed the names from the text, where they may be macros.
        names = f"({named_kernels(kernels)})"
        reason = _KERNELS_IN_REASON.sub(lambda match: names, reason, count=1)
    advice = {"defines": event.get("defines", ()), "own_step": event.get("step", "")}
    fields = {name: event[name] for name in ("code", "caller", "seconds", "gpus")}
    return Build(kernels=kernels, reason=reason, **fields, **advice)


def _compiled_launches(
    cache: Path, launches: Sequence[Event], builds: dict[str, Build]
) -> Iterator[CompiledLaunch]:
    previous_end = 0.0
    for code in pocl_cache.launch_code(cache):
        event = _launch_of(code, launches)
        # PoCL compiles for one launch at a time.
        start = max(event["at"] if event else code.halfway, previous_end)
        seconds, previous_end = max(code.ended - start, 0), code.ended
        if event:
            yield CompiledLaunch(event["launch"][0], code.shape, seconds, builds.get(event["of"]))
        elif code.shape != GENERIC:  # which is compiled when a binary is exported
            yield CompiledLaunch(code.kernel, code.shape, seconds, None)


def _launch_of(code: pocl_cache.LaunchCode, launches: Sequence[Event]) -> Event | None:
    """Return the last launch that could have led to this compilation."""
    size = tuple(map(int, code.shape.split("-")[:3]))
    for event in reversed(launches):
        launch = Launch.of(*event["launch"])
        has_name = launch.kernel[:40] == code.kernel[:40]  # PoCL shortens long names
        has_size = launch.local_size in ((), size) or not any(size)
        if event["at"] <= code.halfway and has_name and has_size:
            return event
    return None
