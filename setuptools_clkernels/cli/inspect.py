"""Implements `clkernels inspect`."""

import argparse
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .. import api, console
from ..api import Binary, Examination, ExaminedProgram, Kernel, Trial
from ..console import MAX_ROWS
from ..errors import BuildError, counted

Trials = Sequence[tuple[Trial, str | None]]
_MEASURES = ("local_memory", "private_memory", "work_group_limit", "registers")


def inspect(arguments: argparse.Namespace) -> None:
    path = Path(arguments.name)
    if path.suffix == ".recording" or (path.is_file() and api.is_recording(path)):
        _inspect_recording(path, arguments.json)
        return
    found = api.inspect(arguments.name, load=arguments.load, progress=console.progress())
    console.warn_all(found.warnings)
    examinations, trials = found.examinations, found.trials
    if arguments.json:
        print(json.dumps({"bundles": list(map(_as_json, examinations, trials))}, indent=1))
    else:
        for examination in examinations:
            _show(examination)
    damage = [problem for examination in examinations for problem in examination.damage]
    if damage:
        raise BuildError("\n  ".join(["the bundle is damaged:", *damage]))
    failures = [f"{trial}: {failure}" for group in trials for trial, failure in group if failure]
    if failures:
        raise BuildError("\n".join(["these binaries do not load:", *failures]))
    if arguments.load and any(trials):
        count = sum(map(len, trials))
        console.say(f"ok: every binary that fits a device here loads ({count} tried)")
    elif arguments.load:
        console.warn("no binary fits a device here, so none was loaded")


def _inspect_recording(path: Path, as_json: bool) -> None:
    programs = api.list_recording(path)
    if as_json:
        print(json.dumps({"recording": str(path), "programs": programs}, indent=1))
        return
    print(f"{path}: {counted(len(programs), 'program')}\n")
    rows = []
    for one in programs:
        launches = [
            f"{kernel}: {', '.join(one['launches'].get(kernel, ['not launched']))}"
            for kernel in one["kernels"]
        ]
        options = " ".join(one["options"]) or "-"
        rows.append([one["program"], ", ".join(one["as"]), options, "\n".join(launches)])
    console.table(["program", "recorded as", "options", "kernels and launches"], rows)


def _as_json(examination: Examination, trials: Trials) -> dict[str, Any]:
    manifest = examination.bundle.manifest
    return {
        "bundle": examination.bundle.path,
        "devices": {key: api.target_entry(target) for key, target in manifest.targets.items()},
        "programs": list(map(_program_as_json, examination.programs)),
        "damage": examination.damage,
        "serves": list(map(asdict, api.supported_hardware(manifest))),
        "loads": [
            {"file": one.binary.file.path, "device": one.device.name, "failure": why}
            for one, why in trials
        ],
    }


def _program_as_json(program: ExaminedProgram) -> dict[str, Any]:
    here = []
    for device, origin in program.here:
        outcome = {"hit": bool(origin.tier), "code": origin.code, "reason": origin.reason}
        here.append({"device": device.name, **outcome})
    return {
        "program": program.label,
        "key": program.key,
        "binaries": list(map(_binary_as_json, program.binaries)),
        "kernels": program.kernels,
        "here": here,
    }


def _binary_as_json(binary: Binary) -> dict[str, Any]:
    return {
        "device": binary.target.id,
        "device_name": binary.target.name,
        "tier": binary.tier,
        "recipe": binary.settings_hash,
        "file": binary.file.path,
        "size": binary.file.size,
        "sha256": binary.file.sha256,
        "dynamic": binary.metadata.get("dynamic", []),
    }


def _show(examination: Examination) -> None:
    programs, manifest = examination.programs, examination.bundle.manifest
    targets = counted(len(manifest.targets), "target")
    print(f"{examination.bundle.path}: {counted(len(programs), 'program')}, built for {targets}\n")
    if manifest.targets:
        _show_targets(examination)
        _show_kernels(examination)
    _show_verdicts(programs)
    console.show_supported_hardware(api.supported_hardware(manifest), len(manifest.binaries))


def _show_targets(examination: Examination) -> None:
    manifest, rows = examination.bundle.manifest, []
    every_binary = [binary for binaries in manifest.binaries.values() for binary in binaries]
    for target in sorted(manifest.targets.values(), key=lambda one: (len(one.name), one.name)):
        binaries = [binary for binary in every_binary if binary.target is target]
        kinds = Counter(console.kind_of(one.tier, one.metadata) for one in binaries)
        tiers = ", ".join(f"{count} {kind}" for kind, count in kinds.items())
        size = console.size(sum(binary.file.size for binary in binaries))
        identity = console.fields(target.identity, "\n" if len(manifest.targets) <= 3 else "; ")
        rows.append([target.id, target.name, tiers or "none", size, identity])
    console.table(["id", "target", "binaries", "size", "identity"], rows, "Built for")


def _show_kernels(examination: Examination) -> None:
    targets = examination.bundle.manifest.targets
    names = {target_id: target.name for target_id, target in targets.items()}
    rows = [
        [one.label, kernel["name"], names.get(target_id), *_measures(kernel), _launches(kernel)]
        for one in examination.programs
        for target_id, kernels in one.kernels.items()
        for kernel in kernels
    ]
    if len(rows) <= MAX_ROWS or len(names) == 1:
        measures = [name.replace("_", " ") for name in _MEASURES]
        console.table(["program", "kernel", "target", *measures, "launches"], rows, "Kernels")
    else:
        print("For what the compilers said of each kernel on each target, use --json.\n")


def _measures(kernel: Kernel) -> list[object]:
    return [kernel.get(name, "-") for name in _MEASURES]


def _launches(kernel: Kernel) -> str:
    if "launches" not in kernel:
        return "any"
    sizes = ", ".join(dict.fromkeys("x".join(shape.split("-")[:3]) for shape in kernel["launches"]))
    others = "compile at first use" if kernel["jit"] else "run generic code"
    return f"{sizes}; others {others}" if sizes else f"all {others}"


def _show_verdicts(programs: Sequence[ExaminedProgram]) -> None:
    groups: dict[tuple[str, ...], list[str]] = {}
    verdicts = [
        (program.label, device, origin) for program in programs for device, origin in program.here
    ]
    for label, device, origin in verdicts:
        reason = origin.reason.replace(f"for {label}, ", "").replace("loaded the", "would load the")
        row = (device.name, "hit" if origin.tier else "miss", reason)
        groups.setdefault(row if len(verdicts) > MAX_ROWS // 2 else (*row, label), []).append(label)
    rows = [
        [labels[0] if len(labels) == 1 else counted(len(labels), "program"), *row[:3]]
        for row, labels in groups.items()
    ]
    if rows:
        console.table(["program", "device", "result", "why"], rows, "On this machine")
    else:
        print("This machine has no OpenCL device to compare with.\n")
