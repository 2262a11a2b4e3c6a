"""Runs a command under the recorder, on the devices here or as a GPU, and returns what it built."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path

from ..compiler.drivers.pocl.compiler import cache_warning
from ..compiler.targets import Compilers
from ..errors import ConfigError, counted
from ..plan.folders import is_own_file
from ..plan.recording import HOST, RecordedProgram, Recording, decode
from ..runtime.drivers import driver_of
from ..runtime.wording import first_few
from ..settings.config import Config, Launch
from . import pocl_cache, profiles
from .command import Command, Ending, observation
from .injected import events
from .injected.events import Event
from .profiles import DeviceProfile
from .scratch_copy import ScratchCopy

Programs = Mapping[str, RecordedProgram]

_MAX_ATTEMPTS = 3
WHAT_IS_SEEN = (
    "Only what a Python builds through pyopencl is seen, not a library in C or C++, and only if "
    "that Python keeps PYTHONPATH."
)
NO_PROGRAM = f"the command built no OpenCL program that could be recorded. {WHAT_IS_SEEN}"


@dataclass(frozen=True)
class Running:
    """Describes a run that is under way."""

    profile: DeviceProfile | None  # the GPU that it runs as, or None for the devices here
    events: Path

    def summary(self) -> str:
        """Say how much the command has built so far."""
        return summary(_programs(events.read(self.events)[0], self.profile))


Waiting = Callable[[Running], None]  # this is called often while a command runs


class Outcome(Enum):
    """What the end of a run means for the programs that it built."""

    COMPLETE = auto()
    # The driver that emulated a GPU crashed or refused a program. What came before is sound.
    CUT_SHORT = auto()
    # It failed on the devices here after it had passed as a GPU, so it may just need one.
    NEEDS_GPU = auto()
    FAILED = auto()


_CONSEQUENCES = {
    Outcome.CUT_SHORT: "what it would have built later is missing",
    Outcome.NEEDS_GPU: "only the GPUs among the targets are served",
    Outcome.FAILED: "all that it built is left out",
}


@dataclass(frozen=True)
class Run:
    """One run of a command under the recorder."""

    command: Command
    profile: DeviceProfile | None  # the GPU that it ran as, or None for the devices here
    programs: Programs  # what it built, even if it then failed
    ending: Ending
    outcome: Outcome
    warnings: list[str]
    compile_seconds: float  # for its programs and launches
    had_hits: bool  # whether an installed bundle served it

    @property
    def usable_programs(self) -> Programs:
        return self.programs if self.outcome in (Outcome.COMPLETE, Outcome.CUT_SHORT) else {}

    @property
    def failure(self) -> str:
        """Say how the command failed."""
        if self.profile:
            return f"the command {self.ending.how} when it ran as {self.profile.name}"
        where = " on the devices here" if self.outcome is Outcome.NEEDS_GPU else ""
        return f"the command {self.ending.how}{where}"

    @property
    def problem(self) -> str:
        """Say how the command failed, and what is lost if we go on."""
        return f"{self.failure}, so {_CONSEQUENCES[self.outcome]}"


def record_runs(
    command: Command, config: Config, available: Compilers, waiting: Waiting
) -> Iterator[Run]:
    """Run a command as each GPU among the targets of `config`, and then on the devices here.

    Each run starts only when it is asked for, so the caller may stop at a failure. No run is made
    for a target that has no compiler in `available`.

    Raises:
        BuildError: if the command can't be started, or its folder can't be copied.
    """
    gpus, has_passed_as_gpu = gpu_profiles(config, available), False
    for profile in gpus:
        run = record_run(command, profile, waiting)
        has_passed_as_gpu |= run.outcome is Outcome.COMPLETE and bool(run.programs)
        yield run
    has_cpu_target = not all(map(profiles.of_target, config.targets))
    if config.uses_devices or has_cpu_target or not gpus:
        run = record_run(command, None, waiting)
        if has_passed_as_gpu and run.ending.gave_error:
            run = replace(run, outcome=Outcome.NEEDS_GPU)
        yield run


def gpu_profiles(config: Config, available: Compilers) -> list[DeviceProfile]:
    """Return the profiles that the targets need, apart from those that have no compiler."""
    wanted = {one.recorded_as: one for name in config.targets for one in profiles.of_target(name)}
    return [profile for profile in wanted.values() if _has_compiler(profile, available)]


def _has_compiler(profile: DeviceProfile, available: Compilers) -> bool:
    families = {driver_of(target.identity).family for target in available.targets}
    unmade = {name for gap in available.gaps for name in gap.targets}
    return profile.family in families and not (profile.targets and unmade >= set(profile.targets))


def record_run(command: Command, profile: DeviceProfile | None, waiting: Waiting) -> Run:
    """Record a command on the devices here, or as the GPU of `profile` in a scratch copy."""
    reported: list[Event] = []
    for attempt in range(_MAX_ATTEMPTS):
        ending, latest, seconds = _attempt(command, profile, attempt, waiting)
        reported += latest
        # A GPU's kernels can crash a CPU's driver, and then another driver here may cope.
        if not (ending.crashed and any(event.get("has_fallback") for event in latest)):
            break

    programs = _programs(reported, profile)
    warnings = list(ending.warnings)
    for reason in _values(reported, "skipped"):
        warnings.append(f"a program was not recorded, and will always build from source: {reason}")
    refusals = {event["key"]: event["refused"] for event in latest if "refused" in event}
    for key in sorted(refusals.keys() & programs.keys()):
        warnings.append(
            f"{programs[key].label(key)} is recorded for the GPU, but the driver that emulates it "
            f"could not compile it, so the command got an error: {refusals[key]}"
        )
    hosts = _values(reported, "host")
    if hosts and ending.crashed:
        warnings.append(
            f"the command crashed while {' and then '.join(hosts)} emulated the GPU, which that "
            'driver may be unable to do. Install another, such as "setuptools-clkernels[pocl]".'
        )
    elif len(hosts) > 1:
        crash = f"the command crashed while {hosts[0]} emulated the GPU"
        warnings.append(f"{crash}, so it ran again on {hosts[-1]}")
    warnings += _own_binaries(reported)
    if not programs and not ending.status:
        warnings.append(NO_PROGRAM)
    if not programs and not profile:
        warnings += filter(None, [cache_warning()])

    if not ending.status:
        outcome = Outcome.COMPLETE
    elif (refusals and ending.gave_error) or (hosts and ending.crashed):
        outcome = Outcome.CUT_SHORT
    else:
        outcome = Outcome.FAILED
    had_hits = any(event.get("is_hit") for event in reported)
    return Run(command, profile, programs, ending, outcome, warnings, seconds, had_hits)


def with_output(output: str) -> str:
    """Return the lines that show the end of a command's output below a message."""
    if not output:
        return ""
    return "\n  | ".join(["\n  Its output ended with:", *output.splitlines()])


def _own_binaries(reported: Sequence[Event]) -> Iterator[str]:
    """Warn of kernels that the command loaded from binaries of its own, and never from source."""
    loaded: set[str] = set()
    built: set[str] = set()
    for event in reported:
        if "kernels" in event:
            (built if event["has_source"] else loaded).update(event["kernels"])
    if loaded - built:
        yield (
            f"the command loaded {first_few(sorted(loaded - built), 4)} from binaries of its own, "
            "which can't be recorded. If a library saved them in an earlier run, delete its cache "
            "or turn that off."
        )


def _attempt(
    command: Command, profile: DeviceProfile | None, attempt: int, waiting: Waiting
) -> tuple[Ending, list[Event], float]:
    """Run a command once. `attempt` chooses among the drivers that can emulate a GPU.

    Returns:
        How it ended, what it reported, and the seconds that it spent compiling.
    """
    with observation() as run:
        variables = run.empty_user_cache() | {events.PROFILE: ""}
        observed = command
        if profile:  # then it may compute wrong values
            observed = ScratchCopy(command, run.folder / "copy").redirected(command)
            file = run.folder / "profile.json"
            file.write_text(json.dumps([profile.answers, attempt]), encoding="ascii")
            variables |= {
                events.PROFILE: str(file),
                "CLKERNELS_LOAD": "source",  # or an installed bundle would offer the GPU's binary
                "LOOPY_NO_CACHE": "1",
            }
        running = Running(profile, run.events)
        ending = run.run(observed, "recorder", variables, lambda: waiting(running))
        reported, is_cut = events.read(run.events)
        foreign = pocl_cache.foreign_programs(run.pocl_cache, reported)
        launches = pocl_cache.compiled_launches(run.pocl_cache, reported)
    seconds = sum(event.get("seconds", 0) for event in reported)
    seconds += sum(launch.seconds for launch in launches if launch.event)

    for clash in _values(reported, "name_clash"):
        raise ConfigError("--name", clash)
    if is_cut:
        problem = "a process was stopped while it reported a program or a launch"
        ending.warnings.append(f"{problem}, which is left out")
    for header in _values(reported, "header"):
        if not _is_own(Path(header), command, run.folder):
            ending.warnings.append(f"{header} is outside the project, and its text is recorded")
    if foreign:
        kernels = sorted({name for program in foreign for name in program.kernels})
        ending.warnings.append(
            f"PoCL compiled {counted(len(foreign), 'program')} that pyopencl did not build, "
            f"with the kernels {first_few(kernels, 4) or 'unknown'}. That can't be recorded: "
            f"{pocl_cache.NOT_PYOPENCL}."
        )
    return ending, reported, seconds


def _is_own(header: Path, command: Command, scratch: Path) -> bool:
    """Say whether a header is the project's: in the working folder, or in a copy of that."""
    folders = [str(command.folder), str(scratch)]
    folders += [command.variables.get(name, "") for name in (events.ORIGINAL, events.BUILT)]
    return any(is_own_file(header, Path(folder)) for folder in folders if folder)


def summary(programs: Programs) -> str:
    """Say how many programs and launches there are."""
    launches = sum(len(program.launches) for program in programs.values())
    return f"{counted(len(programs), 'program')} and {counted(launches, 'launch')}"


def _values(reported: Sequence[Event], field: str) -> list[str]:
    """Return each value that some event has for `field`, once."""
    return list(dict.fromkeys(event[field] for event in reported if field in event))


def _programs(reported: Sequence[Event], profile: DeviceProfile | None) -> Programs:
    """Put together the programs and the launches that were reported."""
    found = Recording()
    for event in reported:
        if "entry" in event:
            families = frozenset(profile.recorded_as if profile else (HOST, *event["gpus"]))
            found.add(event["key"], replace(decode(event["entry"]), families=families))
    launches: dict[str, set[Launch]] = {key: set() for key in found.programs}
    for event in reported:
        if "launch" in event and event["key"] in launches:
            launches[event["key"]].add(Launch.of(*event["launch"]))
    for key, program in found.programs.items():
        own = frozenset(launches[key])
        as_gpu = frozenset() if HOST in program.families else own
        found.programs[key] = replace(program, launches=own, gpu_launches=as_gpu)
    return found.programs
