"""Says which hardware a bundle serves, and what it lacks.

A gap is a warning, or an error under `require-binaries`. A remark is only ever a warning.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from ..compiler.devices import distinct
from ..compiler.results import Result
from ..compiler.targets import Compilers, toolchain_of
from ..errors import BuildError
from ..plan.programs import Plan, is_for
from ..plan.recording import HOST
from ..runtime.drivers import driver_of
from ..runtime.drivers.base import TARGET, Target
from ..runtime.manifest import Binary, Manifest
from ..runtime.wording import first_few
from ..settings.config import Config
from ..settings.targets import ARCHITECTURES

_MAX_LABELS = 12


def review(
    config: Config,
    plan: Plan,
    results: Sequence[Result],
    available: Compilers,
    prebuilt: Collection[Target],
) -> list[str]:
    """Return warnings of what a bundle lacks. Raise BuildError if the table allows no gap."""
    warnings = list(remarks(plan, results, [*available.targets, *prebuilt]))
    covered = _covered_targets(prebuilt, config)
    gaps = list(_missing_binaries(plan, results, prebuilt))
    gaps += [str(gap) for gap in available.gaps if not covered.issuperset(gap.targets)]
    if config.uses_devices and not available.devices and not available.replaced:
        if available.targets or prebuilt:
            rest = "binaries for its targets" if available.targets else "prebuilt binaries"
            warnings.append(f"{no_device(config, available)} This bundle has {rest} only.")
        else:
            gaps.append(f"{no_device(config, available)} This bundle has sources only.")
    elif not available.targets and not prebuilt and config.require_binaries:
        gaps.append("no device is selected, and there are no prebuilt binaries")
    return warnings + as_warnings(config, gaps, warnings)


def _covered_targets(prebuilt: Collection[Target], config: Config) -> set[str]:
    """Return the names of the targets that prebuilt bundles have, with those of whole families."""
    names = {target.identity.get(TARGET, "") for target in prebuilt}
    # A family counts as covered with the targets that every usable compiler of it gives.
    marker_targets = {
        "amd": {"gfx908", "gfx90a", "gfx1030", "gfx1100"},
        "intel": {"intel-tgl", "intel-dg2"},
    }
    # Release 0.2 started at sm_61. Without cubins, a bundle has only the oldest architecture.
    oldest = {"sm_61"} if "sm_61" in names else {"sm_60"}
    with_cubins = {f"sm_{one}" for one in ARCHITECTURES[1:]}
    marker_targets["nvidia"] = with_cubins if config.cubin else oldest
    return names | {family for family, needed in marker_targets.items() if needed <= names}


def as_warnings(config: Config, gaps: Sequence[str], earlier: Sequence[str] = ()) -> list[str]:
    """Return the gaps. If the table allows none, raise them, after the `earlier` warnings."""
    unique = list(dict.fromkeys(gaps))
    if unique and config.require_binaries:
        lines = ["binaries are missing, and require-binaries is set:", *unique]
        raise BuildError("\n".join(lines), earlier)
    return unique


def no_device(config: Config, available: Compilers) -> str:
    if available.device_list.error:
        return f"{available.device_list.error}\n "
    if available.on_devices:
        return "no OpenCL device is left."
    if not available.device_list.devices:
        verb = "require" if config.has_table else "install"
        return f'no OpenCL device found. For a CPU driver, {verb} "setuptools-clkernels[pocl]".'
    devices = distinct(available.device_list.devices)
    names = ", ".join(f"{device.name} ({'/'.join(device.types)})" for device in devices)
    return f"no OpenCL device matches {', '.join(config.devices)}; this machine has {names}."


def _missing_binaries(
    plan: Plan, results: Sequence[Result], prebuilt: Collection[Target]
) -> Iterator[str]:
    yield from (result.failure for result in results if result.failure)
    present = {result.id for result in results}
    for target in prebuilt:
        target_id = target.id  # which is a hash, so work it out once
        wanted = [one for one in plan.programs.values() if one.is_wanted_for(target)]
        absent = [one for one in wanted if (one.key, target_id) not in present]
        lacking = [program.label for program in absent if not program.unlisted]
        if lacking:
            yield f"the prebuilt bundles for {target.name} have no binary of {', '.join(lacking)}"


def remarks(plan: Plan, results: Sequence[Result], targets: Collection[Target]) -> Iterator[str]:
    """Yield the compilers' warnings, and name the programs and targets that go unmatched."""
    affected = defaultdict(list)
    for result in results:
        if result.compiled and result.compiled.kernels:
            for warning in result.compiled.warnings:
                affected[warning].append(result)
        elif result.compiled:
            affected["no kernels, so no binary is needed"].append(result)
    for warning, group in affected.items():
        labels = {result.program.label for result in group}
        names = {result.target.name for result in group}
        yield f"{_listed(labels)} on {_listed(names)}: {warning}"

    unwanted = defaultdict(list)
    for program in plan.programs.values():
        if not targets or any(map(program.is_wanted_for, targets)):
            continue
        if HOST in program.families:
            extensions = ", ".join(sorted(program.requires))
            yield f"{program.label} ships as source: no device has {extensions}"
        else:
            unwanted[", ".join(sorted(program.families))].append(program.label)
    for families, listed in unwanted.items():
        cause = f"recorded only as {families}, and this build compiles for no such GPU"
        yield f"no binary of {_listed(listed)}: {cause}"

    recorded_as = {family for program in plan.programs.values() for family in program.families}
    named = [one for one in targets if TARGET in one.identity]
    idle = {one.identity[TARGET] for one in named if not is_for(recorded_as, one)}
    if recorded_as and idle:
        cause = f"the programs were recorded only as {', '.join(sorted(recorded_as))}"
        remedy = "Run `clkernels record --append -- COMMAND` too, with `--as` for a GPU."
        yield f"no binary for {_listed(idle)}: {cause}. {remedy}"


def _listed(names: Collection[str]) -> str:
    return first_few(sorted(names, key=lambda name: (len(name), name)), _MAX_LABELS)


@dataclass(frozen=True)
class SupportedHardware:
    machines: str
    gets: str
    programs: int
    size: int  # in bytes


def supported_hardware(manifest: Manifest) -> list[SupportedHardware]:
    groups: dict[tuple[str, str], list[Binary]] = defaultdict(list)
    for binaries in manifest.binaries.values():
        for binary in binaries:
            if not binary.withdrawn:
                toolchain = toolchain_of(driver_of(binary.target.identity))
                groups[toolchain.describe_support(binary)].append(binary)
    found = []
    for (machines, gets), binaries in groups.items():
        toolchain = toolchain_of(driver_of(binaries[0].target.identity))
        models = toolchain.models([one.target for one in binaries], binaries[0].tier)
        programs = len({one.key for one in binaries})
        size = sum(one.file.size for one in binaries)
        found.append(SupportedHardware(machines.replace("{}", models), gets, programs, size))
    return sorted(found, key=lambda one: (one.machines.split()[0], one.gets.lower(), one.machines))
