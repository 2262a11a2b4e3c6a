"""Gathers what the command line and the backends call. It returns results, and prints nothing."""

# Most names are imported here only to be passed on.
# ruff: noqa: F401
# mypy: implicit-reexport

from collections.abc import Sequence
from dataclasses import dataclass

from .bundle.autoload import autoload_files
from .bundle.contents import target_entry
from .bundle.coverage import SupportedHardware, supported_hardware
from .bundle.inspection import Examination, ExaminedProgram, Trial, examine, load_all, open_bundles
from .bundle.pack import size_warnings
from .compiler.devices import DeviceList, distinct, probe
from .compiler.fetched.install import install_compilers, list_compilers, remove_compilers
from .compiler.parallel import Progress
from .compiler.process.job import worker_log
from .compiler.process.worker import Kernel
from .compiler.process.workspace import Workspace
from .compiler.results import Result
from .compiler.targets import working_devices
from .errors import Error
from .observe.advice import Step, quoted, steps
from .observe.command import Command
from .observe.distribution import Distribution, entry_points_text
from .observe.record import add_recording, record
from .observe.runs import WHAT_IS_SEEN, Running
from .observe.trace import Build, Trace, trace
from .packing import PackRequest, pack
from .pipeline import SILENT, Built, Purpose, build, check
from .plan.package import Packages
from .plan.recording import is_recording, list_recording
from .project import Project
from .runtime.api import FOLDER
from .runtime.manifest import Binary
from .sdist import files_for_record, named_by_commands, source_files


@dataclass(frozen=True)
class Inspected:
    examinations: list[Examination]  # one for each bundle
    trials: list[list[tuple[Trial, str | None]]]  # for each bundle, each load with its failure
    warnings: list[str]


def devices(*, launcher: Sequence[str] = ()) -> DeviceList:
    """List the devices here that can compile. Each worker is started through `launcher`."""
    with Workspace(launcher) as workspace:
        return working_devices(workspace)


def inspect(name: str, *, load: bool = False, progress: Progress = SILENT) -> Inspected:
    """Verify bundles, and decide each of their programs for each device here.

    Args:
        name: a wheel, a folder, or the name of an installed package or pack.
        load: also have workers load each binary that fits a device here.
        progress: its methods are called for each load.
    """
    bundles = open_bundles(name)
    with Workspace() as workspace:
        device_list = probe(workspace)
        here = distinct(device_list.devices)
        examinations = [examine(bundle, here) for bundle in bundles]
        trials = [load_all(workspace, one, here, progress) if load else [] for one in examinations]
    programs = [program for one in examinations for program in one.programs]
    withdrawn = {binary.withdrawn for program in programs for binary in program.binaries}
    warnings = [*device_list.warnings, *filter(None, [device_list.error])]
    warnings += [f"some binaries are not used, as {why}" for why in withdrawn if why]
    return Inspected(examinations, trials, warnings)
