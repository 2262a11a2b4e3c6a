"""What a bundle holds, whether it is whole, and whether it serves the devices here."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..compiler.devices import Device
from ..compiler.process.worker import Kernel
from ..runtime.bundle import Bundle
from ..runtime.decision import decide
from ..runtime.errors import BundleError, SourceError
from ..runtime.lookup import Replay, Request
from ..runtime.manifest import Binary, File
from ..runtime.origin import Origin
from .report import read_report


@dataclass(frozen=True)
class Examined:
    """One variant, or one recorded program."""

    label: str
    key: str
    options: list[str]
    binaries: list[Binary]
    kernels: dict[str, list[Kernel]]  # by the target's id
    here: list[tuple[Device, Origin]]


@dataclass(frozen=True)
class Examination:
    bundle: Bundle
    programs: list[Examined]
    damage: list[str]


def examine(bundle: Bundle, here: Sequence[Device]) -> Examination:
    manifest, damage = bundle.manifest, {}
    for file in _files(bundle):
        try:
            bundle.content(file)
        except BundleError as error:
            damage[file.path] = str(error)
    report = {} if manifest.report.path in damage else read_report(bundle)
    recorded = {} if manifest.texts and manifest.texts.path in damage else bundle.recorded

    def examined(label: str, key: str, options: list[str], request: Request) -> Examined:
        kernels = report[key].kernels if key in report else {}
        origins = [(device, _origin(bundle, request, device)) for device in here]
        return Examined(label, key, options, manifest.binaries[key], kernels, origins)

    programs = [examined(one.label, str(one.key), one.program.options, one) for one in bundle.listed_variants()]
    for key, label in sorted(manifest.recorded.items(), key=lambda item: item[1]):
        programs.append(examined(label, key, recorded[key].options if key in recorded else [], Replay(key)))
    return Examination(bundle, programs, list(damage.values()))


def _files(bundle: Bundle) -> Iterator[File]:
    manifest = bundle.manifest
    yield from filter(None, (manifest.report, manifest.texts))
    yield from (file for program in manifest.programs.values() for file in program.files.values())
    yield from (binary.file for binaries in manifest.binaries.values() for binary in binaries)


def _origin(bundle: Bundle, request: Request, device: Device) -> Origin:
    """What the loader decides, if the driver takes what it is given."""
    try:
        return decide(bundle, request, [device.as_the_loader_sees_it()], load=lambda binaries: None).origin
    except (BundleError, SourceError) as error:
        return Origin(str(error))
