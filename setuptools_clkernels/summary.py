"""What a build tells its user at the end: what is missing, and a table of what ships."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from . import report
from .compiler.devices import Device, distinct
from .compiler.pool import Result
from .config import Config
from .errors import BuildError
from .plan import Plan
from .report import warn

MAX_ROWS = 300  # past this, the table has a row for each device


def no_device(config: Config, seen: Sequence[Device]) -> str:
    if not seen:
        return 'no OpenCL device found. For a CPU driver, require "setuptools-clkernels[pocl]".'
    names = ", ".join(f"{device.name} ({'/'.join(device.types)})" for device in distinct(seen))
    return f"no OpenCL device matches {', '.join(config.devices)}; this machine has {names}."


def complain(config: Config, gaps: Sequence[str]) -> None:
    """Missing binaries are warnings, or one error if the table requires them."""
    if gaps and config.require_binaries:
        raise BuildError("\n".join(["binaries are missing, and require-binaries is set:", *gaps]))
    for gap in gaps:
        warn(gap)


def gaps(plan: Plan, results: Sequence[Result], prebuilt_devices: Collection[Device]) -> Iterator[str]:
    yield from (result.how for result in results if not result.compiled)
    settled = {result.place for result in results}
    for device in prebuilt_devices:
        wanted = (program for program in plan.programs.values() if program.suits(device.abilities))
        if lacking := [program.label for program in wanted if (program.key, device.id) not in settled]:
            yield f"the prebuilt bundles for {device.name} have no binary of {', '.join(lacking)}"


def remark(plan: Plan, results: Sequence[Result], devices: Collection[Device]) -> None:
    """Warn of what is worth knowing, though it fails no build."""
    labels = defaultdict(list)
    for result in results:
        if compiled := result.compiled:
            for warning in compiled.warnings if compiled.kernels else ["no kernels, so no binary is needed"]:
                labels[result.device.name, warning].append(result.program.label)
    for (device_name, warning), affected in labels.items():
        warn(f"{', '.join(sorted(affected))} on {device_name}: {warning}")
    if not devices:  # no compiler has had its say on these
        for place in sorted({place for declared in plan.declared for place in declared.tree.missing}):
            warn(f"{place} was not found, so this will not compile unless the driver has it. Check include-dirs.")
    for program in plan.programs.values():
        if devices and not any(program.suits(device.abilities) for device in devices):
            warn(f"{program.label} ships as source: no device has {', '.join(sorted(program.requires))}")


def tabulate(plan: Plan, results: Sequence[Result]) -> None:
    groups = defaultdict(list)
    for result in sorted(results, key=lambda result: (result.program.label, result.device.name)):
        groups[result.device.id if len(results) > MAX_ROWS else result.place].append(result)
    rows = [_row(group) for group in groups.values()]
    covered = {result.program.key for result in results}
    bare = [program.label for key, program in plan.programs.items() if key not in covered]
    for label in bare if len(bare) <= MAX_ROWS else [f"{len(bare)} programs"]:
        rows.append([label, "-", "-", "-", "source only"])
    report.table(["program", "device", "size", "time", "ships as"], rows)


def _row(group: Sequence[Result]) -> list[str]:
    ways = Counter(f"{'+'.join(one.binaries)} ({one.how})" if one.binaries else "source only" for one in group)
    alone = len(group) == 1
    return [
        group[0].program.label if alone else f"{len(group)} programs",
        group[0].device.name,
        report.size(sum(len(binary) for one in group for binary in one.binaries.values())),
        f"{sum(one.seconds for one in group):.1f} s",
        ", ".join(way if alone else f"{count} {way}" for way, count in ways.items()),
    ]
