"""Finds bundles, verifies them, and says whether they serve the devices here."""

import itertools
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..compiler.devices import Device
from ..compiler.drivers.general import OnDevice
from ..compiler.parallel import Progress, in_parallel
from ..compiler.process.job import Job, JobFailed
from ..compiler.process.worker import Kernel
from ..compiler.process.workspace import Workspace
from ..plan.folders import is_bundle
from ..runtime import lookup
from ..runtime.api import FOLDER
from ..runtime.declared import listed_variants
from ..runtime.drivers.base import Target
from ..runtime.errors import BundleError, Miss, Refused, SourceError
from ..runtime.explain import explain
from ..runtime.installed import locate
from ..runtime.manifest import MANIFEST, TIERS, Binary, File, Match
from ..runtime.origin import Code, Explanation, Origin
from ..runtime.reader import Bundle
from ..runtime.source.includes import TEXT, Sources
from ..runtime.source.keys import options_in_force
from ..runtime.source.request import matches_of
from ..settings.config import Config

_WHAT_TO_NAME = "Name a wheel, a bundle's folder or an installed package."


def open_bundles(name: str) -> list[Bundle]:
    """Open the bundles in a wheel, in a folder or in an installed package."""
    path = Path(name)
    if path.is_file():
        return _in_wheel(path)
    for parent in ("", f"{FOLDER}/", f"*/{FOLDER}/", f"src/*/{FOLDER}/"):
        manifests = sorted(path.glob(parent + MANIFEST))
        if manifests:
            return [Bundle(str(manifest.parent)) for manifest in manifests]
    if is_bundle(path):
        return [Bundle(name)]  # which says that its manifest is missing
    is_importable = all(part.isidentifier() for part in name.replace("-", "_").split("."))
    if not is_importable or path.suffix == ".whl":
        raise BundleError(f"found no bundle at {name}. {_WHAT_TO_NAME}")
    # The working directory's copy of a package has no bundle, but an installed one may.
    folder, archive = locate(name)
    if not archive and not Path(folder).exists():
        question = "Was the package built with setuptools-clkernels?"
        raise BundleError(f"found no bundle at {folder}. {question}")
    return [Bundle(folder, archive)]


def _in_wheel(path: Path) -> list[Bundle]:
    try:
        with zipfile.ZipFile(path) as wheel:
            names = [name for name in wheel.namelist() if name.endswith(f"/{FOLDER}/{MANIFEST}")]
    except zipfile.BadZipFile:
        raise BundleError(f"{path} is not a wheel. {_WHAT_TO_NAME}") from None
    if not names:
        question = "Was it built with setuptools-clkernels and its table?"
        raise BundleError(f"{path} has no bundle. {question}")
    return [Bundle(str((path / name).parent), str(path)) for name in names]


@dataclass(frozen=True)
class ExaminedProgram:
    """Describes one variant, or one recorded program."""

    label: str
    key: str
    options: list[str]
    binaries: list[Binary]
    kernels: dict[str, list[Kernel]]  # by the target's id
    here: list[tuple[Device, Origin]]


@dataclass(frozen=True)
class Examination:
    bundle: Bundle
    programs: list[ExaminedProgram]
    damage: list[str]


def examine(bundle: Bundle, here: Sequence[Device]) -> Examination:
    manifest, damage = bundle.manifest, {}
    for file in _files(bundle):
        try:
            bundle.content(file)
        except BundleError as error:
            damage[file.path] = str(error)
    report = {} if manifest.report.path in damage else bundle.report
    recorded = {} if manifest.texts and manifest.texts.path in damage else bundle.recorded

    def examined(
        label: str, key: str, options: list[str], request: lookup.Request
    ) -> ExaminedProgram:
        kernels = report[key]["kernels"] if key in report else {}
        origins = [(device, predict(request, device.as_target())) for device in here]
        return ExaminedProgram(label, key, options, manifest.binaries[key], kernels, origins)

    programs = []
    for variant in listed_variants(bundle):
        programs.append(examined(variant.label, str(variant.key), variant.options, variant))
    dynamic = {key: report[key]["label"] for key in manifest.dynamic.keys() & report.keys()}
    labels = manifest.recorded | dynamic
    for key, label in sorted(labels.items(), key=lambda item: item[1]):
        options = recorded[key]["options"] if key in recorded else []
        programs.append(examined(label, key, options, _KeyRequest(bundle, key, label)))
    return Examination(bundle, programs, list(damage.values()))


def _files(bundle: Bundle) -> Iterator[File]:
    manifest = bundle.manifest
    yield from filter(None, (manifest.report, manifest.texts))
    yield from (file for program in manifest.programs.values() for file in program.files.values())
    yield from (binary.file for binaries in manifest.binaries.values() for binary in binaries)


class _KeyRequest:
    """A `Request` for a recorded or a dynamic program, as its own caller would make it."""

    options: Any = None
    is_declared = False

    def __init__(self, bundle: Bundle, key: str, label: str) -> None:
        self.bundle, self._key, self.label = bundle, key, label

    def source(self) -> str:
        return str(self.bundle.recorded[self._key]["texts"][TEXT])

    def matches(self, devices: Sequence[Target]) -> list[Match]:
        recorded = self.bundle.recorded.get(self._key)
        if recorded:
            sources = Sources([TEXT], recorded["texts"], recorded["links"])
            return matches_of(self.bundle, sources, options_in_force(recorded["options"])[0])
        # It is dynamic, or of release 0.1, which kept only the key.
        lookup.check_no_options_are_added()
        names = filter(None, self.bundle.manifest.dynamic.get(self._key, "").split(","))
        return [(self._key, dict.fromkeys(names, 0))]


def predict(request: lookup.Request, device: Target) -> Origin:
    """Return what the loader decides, if the driver takes the first whole binary."""
    damage = []
    try:
        for choice in lookup.find_choices(request, [device]):
            try:
                lookup.content_for(request.bundle, choice.binaries[0], device, choice.values)
            except (BundleError, Refused) as error:
                damage.append(str(error))
            else:
                return choice.origin(damage)
    except Miss as miss:
        return Origin(explain(request, *miss.args))
    except (BundleError, SourceError) as error:
        damage.append(str(error))
    return Origin(Explanation(Code.DAMAGED, "; ".join(damage)))


@dataclass(frozen=True)
class Trial:
    """Stands for loading one binary on one device, in a worker."""

    program: ExaminedProgram
    binary: Binary
    device: Device

    def __str__(self) -> str:
        kind, target = TIERS[self.binary.tier], self.binary.target.name
        return f"the {kind} of {self.program.label} for {target} on {self.device.name}"


def load_all(
    workspace: Workspace, examination: Examination, here: Sequence[Device], progress: Progress
) -> list[tuple[Trial, str | None]]:
    """Load each binary on each device that it fits, and return each trial with its failure."""
    config = Config(Path())

    def load(trial: Trial) -> str | None:
        try:
            zeros = dict.fromkeys(trial.binary.metadata.get("dynamic", ()), 0)
            content = lookup.content_for(
                examination.bundle, trial.binary, trial.device.as_target(), zeros
            )
            with Job(workspace, config.timeout) as job:
                kernels = OnDevice(trial.device, config).load(job, content, trial.program.options)
        except (BundleError, JobFailed, Refused) as failure:
            return str(failure)
        built = trial.program.kernels.get(trial.binary.target.id, ())
        expected = {kernel["name"] for kernel in built}
        lacking = sorted(expected - {kernel["name"] for kernel in kernels})
        return f"it lacks the kernels {', '.join(lacking)}" if lacking else None

    trials = []
    for program, device in itertools.product(examination.programs, here):
        for binary in lookup.fitting_binaries(program.binaries, device.as_target()):
            trials.append(Trial(program, binary, device))
    return list(zip(trials, in_parallel(workspace, load, trials, progress, "loading"), strict=True))
