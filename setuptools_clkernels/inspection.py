"""`clkernels inspect`: what a bundle holds, whether it is whole, and whether it serves the devices here."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from . import layout, report
from .compiler.devices import Device
from .runtime import variants
from .runtime.api import FOLDER, locate
from .runtime.errors import BundleError, SourceError
from .runtime.loader import Loader, Miss, check_environment
from .runtime.manifest import MANIFEST, Bundle, Variant

Facts = dict[str, Any]


def open_bundles(target: str) -> list[Bundle]:
    path = Path(target)
    if path.is_file():
        try:
            with zipfile.ZipFile(path) as wheel:
                names = [name for name in wheel.namelist() if name.endswith(f"/{FOLDER}/{MANIFEST}")]
        except zipfile.BadZipFile:
            raise BundleError(f"{target} is not a wheel. Name a wheel, a folder or an installed package.") from None
        if not names:
            raise BundleError(f"{target} has no bundle. Was it built with setuptools-clkernels and its table?")
        return [Bundle.open(str((path / name).parent), str(path)) for name in names]
    for pattern in (MANIFEST, f"{FOLDER}/{MANIFEST}", f"*/{FOLDER}/{MANIFEST}", f"src/*/{FOLDER}/{MANIFEST}"):
        if found := sorted(path.glob(pattern)):
            return [Bundle.open(str(manifest.parent)) for manifest in found]
    if layout.is_bundle(path):
        return [Bundle.open(target)]  # which says that its manifest is missing
    if not all(part.isidentifier() for part in target.split(".")) or path.suffix == ".whl":
        raise BundleError(f"found no bundle at {target}. Name a wheel, a bundle's folder or an installed package.")
    # The working directory's copy of a package has no bundle, but an installed one may.
    folder, importer = locate(target)
    if not (archive := getattr(importer, "archive", None)) and not Path(folder).exists():
        raise BundleError(f"found no bundle at {folder}. Was the package built with setuptools-clkernels?")
    return [Bundle.open(folder, archive)]


def examine(bundle: Bundle, here: Sequence[Device]) -> Facts:
    damage: dict[str, None] = {}

    def harm(entry: Any) -> str | None:
        try:
            bundle.content(entry)
        except BundleError as error:
            damage[str(error)] = None
            return str(error)
        return None

    try:
        details = {} if harm(bundle.report) else json.loads(bundle.content(bundle.report))
        for name in bundle.names():
            for entry in bundle.entry(name)["files"].values():
                harm(entry)
        programs = []
        for label, key, variant in _programs(bundle):
            harms = {binary["file"]: harm(binary) for binary in bundle.binaries[key]}
            binaries = [
                {**binary, "device_name": bundle.devices[binary["device"]]["name"]} for binary in bundle.binaries[key]
            ]
            programs.append(
                {
                    "program": label,
                    "key": key,
                    "binaries": binaries,
                    "kernels": details.get(key, {}).get("kernels", {}),
                    "here": [_verdict(bundle, key, variant, device, harms) for device in here],
                }
            )
    except (KeyError, TypeError, AttributeError) as error:
        raise bundle.damaged(MANIFEST, error) from None
    return {"bundle": bundle.place, "devices": bundle.devices, "programs": programs, "damage": list(damage)}


def _programs(bundle: Bundle) -> Iterator[tuple[str, str, Variant | None]]:
    for name in bundle.names():
        entry = bundle.entry(name)
        varying = variants.axes([variant["defines"] for variant in entry["variants"]])
        for listed in entry["variants"]:
            variant = Variant(name, entry, {define: listed["defines"][define] for define in varying})
            yield variant.label, listed["key"], variant
    for key, label in sorted(bundle.recorded.items(), key=lambda item: item[1]):
        yield label, key, None


def _verdict(bundle: Bundle, key: str, variant: Variant | None, device: Device, harms: dict[str, str | None]) -> Facts:
    """What the loader would decide, short of asking the driver."""
    try:
        check_environment()
        if variant:
            Loader(bundle).variant_key(variant, [device.abilities])
        fitting, reason = bundle.match(key, device.identity)
        for binary in fitting:
            if not harms[binary["file"]]:
                return {
                    "device": device.name,
                    "hit": True,
                    "reason": f"the {binary['tier']} binary for {binary['device']} fits",
                }
            reason = str(harms[binary["file"]])
    except (Miss, SourceError) as miss:
        reason = str(miss)
    return {"device": device.name, "hit": False, "reason": reason}


def identity_text(identity: dict[str, str]) -> str:
    return "\n".join(f"{field}: {value}" for field, value in identity.items())


def show(facts: Facts) -> None:
    programs, devices = facts["programs"], facts["devices"]
    contents = f"{report.counted(len(programs), 'program')}, built for {report.counted(len(devices), 'device')}"
    print(f"{facts['bundle']}: {contents}\n")
    if devices:
        rows = [[id_, device["name"], identity_text(device["identity"])] for id_, device in devices.items()]
        report.table(["id", "device", "identity"], rows, "Built for")
        report.table(
            ["program", "device", "tier", "size"],
            (
                [one["program"], b["device"], b["tier"], report.size(b["size"])]
                for one in programs
                for b in one["binaries"]
            ),
            "Binaries",
        )
        report.table(
            [
                "program",
                "kernel",
                "device",
                "local memory",
                "private memory",
                "work-group limit",
                "registers",
                "launches",
            ],
            (
                [one["program"], kernel["name"], id_, *(kernel.get(name, "-") for name in _MEASURES), _launches(kernel)]
                for one in programs
                for id_, kernels in one["kernels"].items()
                for kernel in kernels
            ),
            "Kernels",
        )
    verdicts = [
        [one["program"], here["device"], "hit" if here["hit"] else "miss", here["reason"]]
        for one in programs
        for here in one["here"]
    ]
    if verdicts:
        report.table(["program", "device", "result", "why"], verdicts, "On this machine")
    else:
        print("This machine has no OpenCL device to compare with.")


_MEASURES = ("local_memory", "private_memory", "work_group_limit", "registers")


def _launches(kernel: Facts) -> str:
    if "launches" not in kernel:
        return "any"
    sizes = ", ".join(dict.fromkeys("x".join(shape.split("-")[:3]) for shape in kernel["launches"]))
    others = "compile at first use" if kernel["jit"] else "run generic code"
    return f"{sizes}; others {others}" if sizes else f"all {others}"
