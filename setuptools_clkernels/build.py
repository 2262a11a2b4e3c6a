"""The whole build, and its front end alone, as both doors run them."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from . import bundle, summary
from .compiler import devices, pool
from .compiler.cache import Cache
from .compiler.devices import Device
from .compiler.drivers import driver_for
from .compiler.pool import Result, Task
from .compiler.workspace import Workspace
from .config import Config
from .errors import BuildError
from .plan import Plan, check_kernel_names, make_plan
from .prebuilt import Prebuilt
from .report import counted, say, warn

DEVICE_LIST_SECONDS = 900  # short, since a driver may have been absent only for a moment


def build(
    config: Config,
    folder: Path,
    prebuilt: Sequence[Path],
    *,
    in_place: bool = False,
    editable: bool = False,
    launcher: Sequence[str] = (),
) -> None:
    bundle.check_replaceable(folder)
    pool.job_count()  # a mistyped variable is an error even when nothing is left to compile
    plan = make_plan(config, recordings_optional=editable)
    gathered = Prebuilt(config, plan, prebuilt)
    with Workspace(launcher) as workspace:
        seen, local = _compile(workspace, config, plan, gathered) if config.compiles else ([], [])
        results = _choose(local, gathered)
        check_kernel_names(plan, ((one.program.key, one.compiled.kernels) for one in results if one.compiled))
        _judge(config, plan, results, seen, list(gathered.devices.values()))
        link = bundle.project_link(config.root, folder) if in_place else {}
        bundle.write(workspace, folder, bundle.contents(plan, results, link))
    summary.tabulate(plan, results)


def check(config: Config, prebuilt: Sequence[Path]) -> None:
    plan = make_plan(config)
    elsewhere = list(Prebuilt(config, plan, prebuilt).devices.values())
    with Workspace() as workspace:
        seen = _probe(workspace, config) if config.compiles else []
        verdicts = pool.check_all(workspace, _tasks(config, plan, seen))
    errors = []
    for verdict in verdicts:
        if verdict.kernels is None and (verdict.task.program.declared or config.require_binaries):
            errors.append(verdict.remark)
        elif verdict.remark:
            warn(verdict.remark)
    if errors:
        raise BuildError("\n".join(errors))
    check_kernel_names(plan, ((one.task.program.key, one.kernels) for one in verdicts if one.kernels is not None))
    if not (selected := _selected(config, seen)) and config.compiles:
        summary.complain(config, [f"{summary.no_device(config, seen)} Only the table was checked."])
    summary.remark(plan, [], selected + elsewhere)
    say(f"ok: checked {counted(len(plan.programs), 'program')} on {counted(len(selected), 'device')}")


def _probe(workspace: Workspace, config: Config) -> list[Device]:
    # A short limit is meant for programs: a driver, or an emulator, still needs time to start.
    return devices.probe(workspace, min(devices.PROBE_SECONDS, max(config.timeout, 10)))


def _selected(config: Config, seen: Sequence[Device]) -> list[Device]:
    return devices.distinct(device for device in seen if device.is_selected(config.devices))


def _tasks(config: Config, plan: Plan, seen: Sequence[Device]) -> list[Task]:
    drivers = [driver_for(device, config) for device in _selected(config, seen)]
    return [
        Task(one, driver) for driver in drivers for one in plan.programs.values() if one.suits(driver.device.abilities)
    ]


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
    if state and (entry := cache.get(state)) and time.time() < entry[0]["until"]:
        seen = [Device(**facts) for facts in entry[0]["devices"]]
        results, missing = look_up(seen)
        if results and not missing:
            return seen, results
    seen = _probe(workspace, config)
    if state and not any(device.variables for device in seen):
        cache.put(state, {"until": time.time() + DEVICE_LIST_SECONDS, "devices": list(map(asdict, seen))})
    results, missing = look_up(seen)
    return seen, results + pool.compile_all(workspace, cache, missing)


def _choose(local: Sequence[Result], gathered: Prebuilt) -> list[Result]:
    """For one program and device: a prebuilt binary of today's recipe, else ours, else one of another recipe."""
    chosen = {result.place: result for result in local} | gathered.same_recipe
    for place, result in gathered.other_recipe.items():
        if place not in chosen or not chosen[place].compiled:
            chosen[place] = result
            warn(
                f"the prebuilt {result.program.label} for {result.device.name} has another recipe (launches, jit or "
                "cubin). It ships, and its answers are the same, but it may start more slowly. Build it again."
            )
    return list(chosen.values())


def _judge(config: Config, plan: Plan, results: list[Result], seen: list[Device], elsewhere: list[Device]) -> None:
    """Say what the bundle lacks, and fail if that isn't allowed."""
    here = _selected(config, seen)
    summary.remark(plan, results, here + elsewhere)
    gaps = list(summary.gaps(plan, results, elsewhere))
    if not here and config.compiles and elsewhere:
        warn(f"{summary.no_device(config, seen)} This bundle has prebuilt binaries only.")
    elif not here and config.compiles:
        gaps.append(f"{summary.no_device(config, seen)} This bundle has sources only.")
    elif not here and not elsewhere and config.require_binaries:
        gaps.append("no device is selected, and there are no prebuilt binaries")
    summary.complain(config, gaps)
