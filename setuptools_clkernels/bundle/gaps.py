"""What a bundle lacks. A gap is a warning, or an error under `require-binaries`. A remark is only ever a warning."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from ..compiler.devices import distinct
from ..compiler.results import Result
from ..compiler.targets import Lineup
from ..errors import BuildError
from ..plan.programs import Plan
from ..runtime.manifest import Target
from ..runtime.matching import TARGET
from ..runtime.text.names import first_few
from ..settings.config import Config
from ..settings.targets import ALL_NVIDIA, NVIDIA_ARCHITECTURES

_MAX_LABELS = 12


def as_warnings(config: Config, gaps: Sequence[str]) -> list[str]:
    """Raises BuildError instead, if the table allows no gap."""
    unique = list(dict.fromkeys(gaps))
    if unique and config.require_binaries:
        raise BuildError("\n".join(["binaries are missing, and require-binaries is set:", *unique]))
    return unique


def no_device(config: Config, lineup: Lineup) -> str:
    if lineup.survey.trouble:
        return f"{lineup.survey.trouble}\n "
    if lineup.on_devices:
        return "no OpenCL device is left."
    if not lineup.survey.devices:
        return 'no OpenCL device found. For a CPU driver, require "setuptools-clkernels[pocl]".'
    names = ", ".join(f"{device.name} ({'/'.join(device.types)})" for device in distinct(lineup.survey.devices))
    return f"no OpenCL device matches {', '.join(config.devices)}; this machine has {names}."


def unmade_targets(config: Config, lineup: Lineup, prebuilt: Collection[Target]) -> Iterator[str]:
    """Those that can't be made here, unless a prebuilt bundle has them."""
    present = {target.identity.get(TARGET) for target in prebuilt}
    needed = NVIDIA_ARCHITECTURES if config.cubin else NVIDIA_ARCHITECTURES[:1]  # which has the PTX for all
    if present >= {f"sm_{number}" for number in needed}:
        present.add(ALL_NVIDIA)
    return (str(gap) for gap in lineup.gaps if not present.issuperset(gap.targets))


def missing_binaries(plan: Plan, results: Sequence[Result], prebuilt: Collection[Target]) -> Iterator[str]:
    yield from (result.failure for result in results if result.failure)
    settled = {result.place for result in results}
    for target in prebuilt:
        wanted, target_id = (one for one in plan.programs.values() if one.suits(target.abilities)), target.id
        if lacking := [program.label for program in wanted if (program.key, target_id) not in settled]:
            yield f"the prebuilt bundles for {target.name} have no binary of {', '.join(lacking)}"


def remarks(plan: Plan, results: Sequence[Result], targets: Collection[Target]) -> Iterator[str]:
    affected = defaultdict(list)
    for result in results:
        if compiled := result.compiled:
            for warning in compiled.warnings if compiled.kernels else ["no kernels, so no binary is needed"]:
                affected[warning].append(result)
    for warning, group in affected.items():
        labels, names = {result.program.label for result in group}, {result.target.name for result in group}
        yield f"{_listed(labels)} on {_listed(names)}: {warning}"
    if not targets:  # no compiler has had its say on these
        for place in sorted({place for declared in plan.declared for place in declared.declaration.tree.missing}):
            yield f"{place} was not found, so this will not compile unless the driver has it. Check include-dirs."
    for program in plan.programs.values():
        if targets and not any(program.suits(target.abilities) for target in targets):
            yield f"{program.label} ships as source: no device has {', '.join(sorted(program.requires))}"


def _listed(names: Collection[str]) -> str:
    return first_few(sorted(names, key=lambda name: (len(name), name)), _MAX_LABELS)
