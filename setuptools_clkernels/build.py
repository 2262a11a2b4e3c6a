"""The whole build, and its front end alone, as both doors run them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from . import bundle, report
from .compiler import devices, pool
from .compiler.cache import Cache
from .compiler.devices import Device
from .compiler.drivers import driver_for
from .compiler.pool import Result, Task
from .compiler.workspace import Workspace
from .config import Config
from .errors import BuildError
from .plan import Plan, Program, check_kernel_names, make_plan
from .prebuilt import Prebuilt
from .recording.file import kernel_names
from .report import counted, say, warn

MAX_ROWS = 300  # past this, the closing table has a row for each device


def build(
    config: Config, folder: Path, prebuilt: Sequence[Path], *, in_place: bool = False, launcher: Sequence[str] = ()
) -> None:
    bundle.check_replaceable(folder)
    pool.job_count()  # a mistyped variable is an error even when nothing is left to compile
    plan = make_plan(config)
    gathered = Prebuilt(config, plan, prebuilt)
    with Workspace(launcher) as workspace:
        seen, local = _compile(workspace, config, plan, gathered) if config.compiles else ([], [])
        results = _choose(local, gathered)
        _judge(config, plan, results, seen, gathered)
        link = bundle.project_link(config.root, folder) if in_place else {}
        bundle.write(workspace, folder, bundle.contents(plan, results, link))
    _summarise(plan, results)


def check(config: Config) -> None:
    plan = make_plan(config)
    with Workspace() as workspace:
        seen = _probe(workspace, config) if config.compiles else []
        verdicts = pool.check_all(workspace, _tasks(config, plan, seen))
    errors = []
    kernels: dict[str, set[str]] = defaultdict(set)
    for verdict in verdicts:
        program = verdict.task.program
        if verdict.kernels is not None:
            kernels[program.key] |= verdict.kernels
        if verdict.kernels is None and (program.declared or config.require_binaries):
            errors.append(verdict.remark)
        elif verdict.remark:
            warn(verdict.remark)
    if errors:
        raise BuildError("\n".join(errors))
    check_kernel_names(plan, kernels)
    if not (selected := _selected(config, seen)) and config.compiles:
        _lament(config, [f"{_no_device(config, seen)} Only the table was checked."])
    say(f"ok: checked {counted(len(plan.programs), 'program')} on {counted(len(selected), 'device')}")


def _probe(workspace: Workspace, config: Config) -> list[Device]:
    # A short limit is meant for programs: a driver, or an emulator, still needs time to start.
    return devices.probe(workspace, min(devices.PROBE_SECONDS, max(config.timeout, 10)))


def _selected(config: Config, seen: Sequence[Device]) -> list[Device]:
    return devices.distinct(device for device in seen if device.is_selected(config.devices))


def _fits(program: Program, device: Device) -> bool:
    return program.requires.issubset(device.abilities) if program.requires else True


def _tasks(config: Config, plan: Plan, seen: Sequence[Device]) -> list[Task]:
    drivers = [driver_for(device, config) for device in _selected(config, seen)]
    return [Task(one, driver) for driver in drivers for one in plan.programs.values() if _fits(one, driver.device)]


def _compile(workspace: Workspace, config: Config, plan: Plan, gathered: Prebuilt) -> tuple[list[Device], list[Result]]:
    """The devices here, and a result for each of their tasks that no prebuilt binary settles."""
    cache = Cache()

    def look_up(seen: Sequence[Device]) -> tuple[list[Result], list[Task]]:
        tasks = _tasks(config, plan, seen)
        found = [
            (task, pool.cached(cache, task))
            for task in tasks
            if (task.program.key, task.driver.device.id) not in gathered.same_recipe
        ]
        return [result for _, result in found if result], [task for task, result in found if not result]

    # Listing devices takes longer than all the rest of an unchanged rebuild. The last list is believed only
    # while the machine is as it was, and only if it leaves nothing to compile.
    state = devices.machine_state(workspace.launcher)
    if state and (entry := cache.get(state)):
        seen = [Device(**facts) for facts in entry[0]]
        results, missing = look_up(seen)
        if results and not missing:
            return seen, results
    seen = _probe(workspace, config)
    if state and not any(device.variables for device in seen):
        cache.put(state, [asdict(device) for device in seen])
    results, missing = look_up(seen)
    return seen, results + pool.compile_all(workspace, cache, missing)


def _choose(local: Sequence[Result], gathered: Prebuilt) -> list[Result]:
    """For one program and device: a prebuilt binary of today's recipe, else ours, else one of another recipe."""
    chosen = {(result.program.key, result.device.id): result for result in local} | gathered.same_recipe
    for place, result in gathered.other_recipe.items():
        if place not in chosen or not chosen[place].compiled:
            chosen[place] = result
            warn(
                f"the prebuilt {result.program.label} for {result.device.name} has another recipe (launches, jit or "
                "cubin). It ships, and its answers are the same, but it may start more slowly. Build it again."
            )
    return list(chosen.values())


def _judge(config: Config, plan: Plan, results: Sequence[Result], seen: Sequence[Device], gathered: Prebuilt) -> None:
    """Say what is missing from the bundle, and fail if that isn't allowed."""
    kernels: dict[str, set[str]] = defaultdict(set)
    for result in results:
        if compiled := result.compiled:
            kernels[result.program.key] |= {kernel["name"] for kernel in compiled.kernels}
            for warning in compiled.warnings if compiled.kernels else ["it has no kernels, so it needs no binary"]:
                warn(f"{result.program.label} on {result.device.name}: {warning}")
    check_kernel_names(plan, kernels)

    problems = [result.how for result in results if not result.compiled]
    settled = {(result.program.key, result.device.id) for result in results}
    for device in gathered.devices.values():
        lacking = [
            program.label
            for key, program in plan.programs.items()
            if (key, device.id) not in settled and _fits(program, device) and kernel_names(program.text)
        ]
        if lacking:
            problems.append(f"the prebuilt bundles for {device.name} have no binary of {', '.join(lacking)}")
    if not _selected(config, seen) and not gathered.devices:
        if config.compiles:
            problems.append(f"{_no_device(config, seen)} This bundle has sources only.")
        elif config.require_binaries:
            problems.append("no device is selected, and there are no prebuilt binaries")
    elif config.compiles and not _selected(config, seen):
        warn(f"{_no_device(config, seen)} This bundle has prebuilt binaries only.")
    for key in sorted(plan.programs.keys() - {key for key, _ in settled}) if settled and not problems else ():
        program = plan.programs[key]
        if program.requires:
            warn(f"{program.label} ships as source: no device has {', '.join(sorted(program.requires))}")
    _lament(config, problems)


def _no_device(config: Config, seen: Sequence[Device]) -> str:
    if not seen:
        return 'no OpenCL device found. For a CPU driver, require "setuptools-clkernels[pocl]".'
    names = ", ".join(f"{device.name} ({'/'.join(device.types)})" for device in devices.distinct(seen))
    return f"no OpenCL device matches {', '.join(config.devices)}; this machine has {names}."


def _lament(config: Config, problems: Sequence[str]) -> None:
    if problems and config.require_binaries:
        raise BuildError("\n".join(["binaries are missing, and require-binaries is set:", *problems]))
    for problem in problems:
        warn(problem)


def _summarise(plan: Plan, results: Sequence[Result]) -> None:
    def weight(result: Result) -> int:
        return sum(map(len, result.compiled.binaries.values())) if result.compiled else 0

    rows: list[Sequence[object]] = []
    if len(results) > MAX_ROWS:
        groups = defaultdict(list)
        for result in results:
            groups[result.device.id].append(result)
        for group in groups.values():
            ways = Counter(result.how if weight(result) else "source" for result in group)
            seconds = sum(result.seconds for result in group)
            how = ", ".join(f"{count} {way}" for way, count in ways.items())
            rows.append(
                [
                    f"{len(group)} programs",
                    group[0].device.name,
                    report.size(sum(map(weight, group))),
                    f"{seconds:.1f} s",
                    how,
                ]
            )
    else:
        for result in sorted(results, key=lambda result: (result.program.label, result.device.name)):
            tiers = [tier for tier in result.compiled.binaries if tier != "native"] if result.compiled else []
            how = ", ".join([result.how, *tiers]) if weight(result) else "source only"
            rows.append(
                [result.program.label, result.device.name, report.size(weight(result)), f"{result.seconds:.1f} s", how]
            )
    covered = {result.program.key for result in results}
    bare = [program.label for key, program in plan.programs.items() if key not in covered]
    rows += [
        [label, "-", "-", "-", "source only"]
        for label in (bare if len(bare) <= MAX_ROWS else [f"{len(bare)} programs"])
    ]
    report.table(["program", "device", "size", "time", "ships as"], rows)
