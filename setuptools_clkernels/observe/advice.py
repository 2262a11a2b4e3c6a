"""Says what would end the misses of a trace, with a command or a line that is ready to paste."""

import json
import os
import re
import shlex
import subprocess
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..bundle import update
from ..runtime.origin import Code
from ..settings.pyproject import TABLE
from . import pocl_cache, profiles
from .trace import NOT_PYOPENCL, Build, Trace

# The misses that end once the bundle is made again from a run of the command.
_NEAR = (Code.OTHER_HEADER, Code.OTHER_NUMBER, Code.OTHER_OPTIONS, Code.OTHER_ORDER)
_OTHER_PROGRAM = (*_NEAR, Code.NO_PROGRAM, Code.NO_VARIANT, Code.UNKNOWN)
_RECORDABLE = (*_OTHER_PROGRAM, Code.NO_BUNDLE, Code.NO_BINARY, Code.HIT)  # a hit's launch, that is
_OTHER_REMEDIES = {
    Code.STALE: "run `clkernels build`",
    Code.FORCED_SOURCE: "unset CLKERNELS_LOAD",
    Code.ADDED_OPTIONS: (
        "unset PYOPENCL_BUILD_OPTIONS, and leave pyopencl's default options as they are"
    ),
    Code.DRIVER_VARIABLE: "unset the variable that the reason names",
    Code.DAMAGED: "reinstall the package",
    NOT_PYOPENCL: f"keep the driver's own cache between runs: {pocl_cache.NOT_PYOPENCL}",
}
_DYNAMIC = (
    "A dynamic define lets one binary serve every int value. Floats may then differ as they would "
    "with a kernel argument, so an integer that is rounded from such a float can differ by one."
)
_DEPENDS_ON_DATA = (
    "A program depends on the data, as only a number differs. Each value needs its own recording, "
    "unless you pass the number as an argument of the kernel."
)
_FIXED_SEED = (
    "A text changes from run to run. Set PYTHONHASHSEED=0 for this step and for every run, or "
    "else sort where the text is made."
)


@dataclass(frozen=True)
class Step:
    """One thing to do, and the time that it would win back."""

    seconds: float
    action: str
    lines: Sequence[str] = ()  # a command, or lines of the table
    notes: Sequence[str] = ()


def steps(traced: Trace, command: Sequence[str]) -> list[Step]:
    """Return the steps that would end all compiling in a traced command, the best one last."""
    losses = [(build, build.seconds) for build in traced.builds if not build.hit]
    foreign = Build([], NOT_PYOPENCL, "", "", 0)
    losses += [(build or foreign, launch.seconds) for launch, build in traced.launches]
    by_remedy: dict[str, float] = defaultdict(float)
    by_bundle: dict[Path | None, list[tuple[Build, float]]] = defaultdict(list)
    for build, seconds in losses:
        if build.code in _RECORDABLE and not build.own_step:
            by_bundle[_bundle_to_extend(build)].append((build, seconds))
        else:
            by_remedy[_remedy(build)] += seconds
    found = [Step(seconds, remedy) for remedy, seconds in by_remedy.items()]
    for bundle, group in by_bundle.items():
        builds, times = zip(*group, strict=True)
        if bundle and not update.pack_of(bundle):
            found.append(_for_wheel(bundle, builds, sum(times), command))
        else:
            found.append(_for_pack(bundle, builds, sum(times), command))
    return sorted(found, key=lambda step: step.seconds)


def after_recording(miss: Build) -> str:
    """Return the remedy for a miss of the very command that the bundle was recorded from."""
    if miss.own_step:
        return miss.own_step
    if miss.code == Code.OTHER_ORDER:
        return "sort where the text is made, or set PYTHONHASHSEED=0 both to build and to run"
    if miss.code in _OTHER_PROGRAM:
        return (
            "it differs from what the same command built a moment ago. Keep paths, process ids, "
            "times and the order of sets out of its text and options."
        )
    if miss.code == Code.NO_BUNDLE:
        return "set `autoload = true`, or have the package call `kernels.intercept()`"
    return _remedy(miss)


def quoted(words: Sequence[str]) -> str:
    """Return a command as this system's shell reads it."""
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _remedy(build: Build) -> str:
    return build.own_step or _OTHER_REMEDIES.get(build.code, "remove the cause that is named above")


def _bundle_to_extend(build: Build) -> Path | None:
    """Choose among the bundles that were asked for a program. None stands for a new pack."""
    bundles = list(map(Path, build.bundles))
    if bundles and (build.hit or build.code == Code.NO_VARIANT):
        return bundles[0]  # which would still be asked first
    updatable = [bundle for bundle in bundles if update.can_update(bundle)]
    wheels = [bundle for bundle in bundles if not update.pack_of(bundle)]
    return next(iter(updatable + wheels + bundles), None)


def _for_pack(
    bundle: Path | None, builds: Sequence[Build], seconds: float, command: Sequence[str]
) -> Step:
    # The build has refused a define that the pack has as a dynamic one, and that still misses.
    refused = update.dynamic_defines(bundle) if bundle else []
    defines = [name for name in _defines(builds) if name not in refused]
    notes = _notes(builds, defines)
    pack = bundle and update.pack_of(bundle)
    has_launches = any(build.hit for build in builds)
    if not bundle or not pack:
        action, options = "make a pack", ["--name", "app-kernels"]
    elif update.can_update(bundle):
        action, options = (
            "update the pack",
            ["--update", update.argument_for(pack, bundle, command)],
        )
    elif has_launches:
        action, options = "make the pack anew", ["--name", pack.name, "--version"]
        options.append(update.next_version(pack.version))
        notes.append(f"{pack.name} can't be updated, so this keeps only this command's programs.")
    else:
        action, options = "add a second pack", ["--name", f"{pack.name}-more"]
        notes.append(f"{pack.name} can't be updated, as it is of a table or from before 0.5.")
    for define in defines:
        options += ["--dynamic-define", define]
    if has_launches or not bundle:
        notes.append("With --no-jit too, launches of other sizes would compile nothing.")
    line = quoted(["clkernels", "pack", *options, "--", *command])
    return Step(seconds, f"{action} with this command, and install what it writes", [line], notes)


def _for_wheel(
    bundle: Path, builds: Sequence[Build], seconds: float, command: Sequence[str]
) -> Step:
    defines = _defines(builds)
    lines, notes = [], _notes(builds, defines)
    gpus = sorted({gpu for build in builds for gpu in build.gpus} & set(profiles.families()))
    if defines:
        lines.append(f"dynamic-defines = {json.dumps(defines)}")
        notes.append("If the build refuses a define, record each of its values.")
    if any(build.code == Code.NO_BINARY for build in builds):
        lines.append(f"targets = {json.dumps(gpus or ['x86-64-v3'])}")
        notes.append("If no target serves this device, build the wheel on such a machine.")
    if gpus:  # a profile may differ from this card, so only a run on it is sure to help
        lines.append('recordings = ["kernels.recording"]')
        record = quoted(["clkernels", "record", "--append", "--", *command])
        notes.append(f"To make that recording, run this here: {record}")
    else:
        words = [re.sub(r"^(.*[/\\])?python[\d.]*(\.exe)?$", "python", command[0]), *command[1:]]
        lines.append(f"record = {json.dumps([shlex.join(words)], ensure_ascii=False)}")
    if any(build.hit for build in builds):
        notes.append("With `jit = false` too, launches of other sizes would compile nothing.")
    notes.append("If the table has such a key, add to its list. The project must have the script.")
    action = f"add this to [{TABLE}] of {bundle.parent.name}, and build and install it again"
    return Step(seconds, action, lines, notes)


def _defines(builds: Sequence[Build]) -> list[str]:
    return sorted({name for build in builds for name in build.defines})


def _notes(builds: Sequence[Build], defines: Sequence[str]) -> list[str]:
    notes = []
    for build in builds:
        if set(build.defines) & set(defines):
            notes.append(_DYNAMIC)
        elif build.code == Code.OTHER_NUMBER:
            notes.append(_DEPENDS_ON_DATA)
        elif build.code == Code.OTHER_ORDER and not os.environ.get("PYTHONHASHSEED", "").isdigit():
            notes.append(_FIXED_SEED)
    return list(dict.fromkeys(notes))
