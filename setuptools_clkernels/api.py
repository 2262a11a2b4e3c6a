"""Holds what the command line and the backends call. It returns results, and prints nothing."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from pathlib import Path

from .bundle import coverage
from .bundle import pack as packs
from .bundle.autoload import autoload_files
from .bundle.contents import contents, project_link
from .bundle.coverage import SupportedHardware, supported_hardware
from .bundle.inspection import Examination, Examined, Trial, examine, load_all, open_bundles
from .bundle.merge import Prebuilt
from .bundle.pack import size_warnings
from .bundle.write import check_replaceable, write
from .compiler import dynamic, pool
from .compiler.cache import Cache
from .compiler.devices import DeviceList, distinct, probe
from .compiler.parallel import Progress
from .compiler.process.job import worker_log
from .compiler.process.worker import Kernel
from .compiler.process.workspace import Workspace
from .compiler.results import Result
from .compiler.targets import Compilers, find_compilers, working_devices
from .errors import BuildError, CommandFailed, Error
from .observe.command_files import command_files, ignored_by_git
from .observe.in_build import Distribution, record_commands
from .observe.record import add_recording, joined, record, record_for_targets, save
from .observe.runs import Running, Waiting
from .observe.trace import Build, Trace, trace
from .plan.folders import is_bundle
from .plan.kernel_names import check_kernel_names
from .plan.package import Packages
from .plan.planner import inputs, make_plan
from .plan.programs import Plan
from .plan.recording import is_recording, list_recording
from .project import PackRequest, Project
from .runtime.manifest import MANIFEST, Binary, Manifest
from .runtime.source.includes import pyopencl_folders
from .settings.config import Config
from .settings.environment import job_count
from .settings.pyproject import dig

__all__ = [
    "Binary",
    "Build",
    "Built",
    "Checked",
    "CommandFailed",
    "Distribution",
    "Examination",
    "Examined",
    "Inspected",
    "Kernel",
    "PackRequest",
    "Packages",
    "Progress",
    "Project",
    "Purpose",
    "Result",
    "Running",
    "SourceFiles",
    "SupportedHardware",
    "Trace",
    "Trial",
    "add_recording",
    "autoload_files",
    "build",
    "check",
    "devices",
    "inspect",
    "is_recording",
    "list_recording",
    "pack",
    "record",
    "size_warnings",
    "source_files",
    "supported_hardware",
    "trace",
    "worker_log",
]

_SILENT = Progress()


class Purpose(Enum):
    """Says what a build is for."""

    WHEEL = auto()
    # The bundle lies in the source tree, and follows the project's files.
    IN_PLACE = auto()
    # As IN_PLACE, but nothing is run or compiled, and binaries that are still right stay.
    EDITABLE = auto()
    # For `--out`. The folder may be one of the prebuilt bundles, so those need not exist yet.
    FOLDER = auto()
    # Only the compilers' front ends run, and no bundle is written.
    CHECK = auto()


@dataclass(frozen=True)
class Built:
    plan: Plan
    results: list[Result]
    supported_hardware: list[SupportedHardware]
    files: list[str]  # within the bundle
    warnings: list[str]


@dataclass(frozen=True)
class Checked:
    programs: int
    devices: int
    targets: int
    warnings: list[str]


@dataclass(frozen=True)
class SourceFiles:
    paths: list[str]  # relative to the project's root
    warnings: list[str]


@dataclass(frozen=True)
class Inspected:
    examinations: list[Examination]  # one for each bundle
    trials: list[list[tuple[Trial, str | None]]]  # for each bundle, each load with its failure
    warnings: list[str]


def build(
    project: Project,
    folder: Path,
    purpose: Purpose,
    *,
    distribution: Distribution | None = None,
    launcher: Sequence[str] = (),
    progress: Progress = _SILENT,
) -> Built:
    """Compile a project's programs, and write its bundle.

    Args:
        project: from `Project.read`.
        folder: the bundle's folder. An earlier bundle there is replaced.
        purpose: what the bundle is for.
        distribution: what the table's `record` imports. The default is the source tree's packages.
        launcher: a command through which each worker is started, such as an emulator.
        progress: hears of each compilation.

    Raises:
        BuildError: and then `folder` is as it was.
    """
    with _collecting_warnings() as warnings, Workspace(launcher) as workspace:
        check_replaceable(folder)
        merged = _to_merge(project, folder, purpose)
        pipeline = _Pipeline(project, purpose, workspace, progress, warnings)
        plan, results, _ = pipeline.run(merged, distribution)
        link = {}
        if purpose in (Purpose.IN_PLACE, Purpose.EDITABLE):
            table = dig(project.document, "tool", "clkernels")
            link = project_link(project.config.root, folder, table)
        files = contents(plan, results, link)
        kept = write(workspace, folder, files)
        if kept:
            warnings.append(f"kept what no build wrote in {folder}: {', '.join(kept)}")
    hardware = supported_hardware(Manifest(files[MANIFEST]))
    return Built(plan, results, hardware, list(files), warnings)


def check(
    project: Project, *, launcher: Sequence[str] = (), progress: Progress = _SILENT
) -> Checked:
    """Run each compiler's front end on each program. The arguments are as for `build`.

    Raises:
        BuildError: with every program's errors.
    """
    with _collecting_warnings() as warnings, Workspace(launcher) as workspace:
        pipeline = _Pipeline(project, Purpose.CHECK, workspace, progress, warnings)
        plan, _, available = pipeline.run(project.prebuilt.required())
    devices = len(available.devices)
    return Checked(len(plan.programs), devices, len(available.targets) - devices, warnings)


def source_files(
    project: Project, *, for_sdist: bool, is_excluded: Callable[[str], bool] = lambda path: False
) -> SourceFiles:
    """Return the files that an sdist needs in order to give the same wheel.

    Args:
        project: from `Project.read`.
        for_sdist: if false, recordings and prebuilt bundles may be absent.
        is_excluded: says whether the backend was told to leave a path out. That, and Git's
            ignoring it, keep out a file that only `record` names.
    """
    root = project.config.root
    if for_sdist:
        project.prebuilt.required()  # which refuses a pattern that matches nothing
    paths = inputs(project.config, recordings_optional=not for_sdist) | project.prebuilt.files
    named = command_files(project.config) - paths
    private = ignored_by_git(root, named) | {
        path for path in named if is_excluded(os.path.relpath(path, root))
    }
    inside, warnings = [], []
    if private and for_sdist:
        names = ", ".join(sorted(os.path.relpath(path, root) for path in private))
        warnings.append(f"the sdist lacks {names}, which `record` names but the project ignores")
    for path in sorted(paths | (named - private)):
        plain = Path(os.path.abspath(path))  # with a symlink, this may be another file, or none
        if any(plain.is_relative_to(folder) for folder in pyopencl_folders()):
            continue
        if plain.is_relative_to(root) and plain.exists() and plain.samefile(path):
            inside.append(plain.relative_to(root).as_posix())
        elif for_sdist:
            warnings.append(f"the sdist lacks {path.resolve()}, which is outside the project")
    return SourceFiles(inside, warnings)


def devices(*, launcher: Sequence[str] = ()) -> DeviceList:
    """List the devices here that can compile. Each worker is started through `launcher`."""
    with Workspace(launcher) as workspace:
        return working_devices(workspace)


def inspect(name: str, *, load: bool = False, progress: Progress = _SILENT) -> Inspected:
    """Verify bundles, and decide each of their programs for each device here.

    Args:
        name: a wheel, a folder, or the name of an installed package or pack.
        load: also have workers load each binary that fits a device here.
        progress: hears of each load.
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


def pack(
    request: PackRequest,
    *,
    launcher: Sequence[str] = (),
    progress: Progress = _SILENT,
    waiting: Waiting = lambda running: None,
) -> tuple[Built, Path]:
    """Write a wheel that holds only a bundle, and return its path too.

    Args:
        request: what to pack.
        launcher: a command through which each worker is started, but not the recorded command.
        progress: hears of each compilation.
        waiting: called often while the request's command is recorded.

    Raises:
        BuildError: and then nothing is written. It is a CommandFailed if the command failed.
    """
    project = request.project()
    wheel = packs.Pack.checked(request.name, request.version or project.version())
    packs.check_name(wheel, request.root, project.config.package)
    packs.check_replaceable(request.folder / wheel.file_name)
    with _collecting_warnings() as warnings, Workspace() as workspace:
        if not packs.has_alias(wheel):
            warnings.append(
                f"{wheel.package} is another package, "
                f"so `import {wheel.package}._clkernels` won't work"
            )
        if request.command:
            made = workspace.scratch / "command.recording"
            warnings += record_for_targets(
                request.command, project.config, made, waiting, request.name, launcher
            )
            project = replace(project, config=_with_recording(project.config, made))
        bundle = workspace.scratch / "bundle"
        built = build(project, bundle, Purpose.WHEEL, launcher=launcher, progress=progress)
        path = packs.write_wheel(workspace, wheel, bundle, request.folder)
    warnings += [*built.warnings, *size_warnings(path)]
    if not built.supported_hardware:
        warnings.append("this pack has no binary, so it speeds up nothing")
    return replace(built, warnings=warnings), path


@contextmanager
def _collecting_warnings() -> Iterator[list[str]]:
    """Yield a list for warnings, and attach those so far to any error."""
    warnings: list[str] = []
    try:
        yield warnings
        warnings[:] = dict.fromkeys(warnings)
    except BuildError as error:
        error.warnings = list(filter(None, dict.fromkeys([*warnings, *error.warnings])))
        raise
    except (Error, OSError) as error:  # an OSError comes from a full temporary folder
        raise BuildError(str(error), list(filter(None, dict.fromkeys(warnings)))) from None


@dataclass
class _Pipeline:
    """Takes a project from its table to its compiled programs, for `build` and `check` alike."""

    project: Project
    purpose: Purpose
    workspace: Workspace
    progress: Progress
    warnings: list[str]  # which it adds to

    def run(
        self, merged: Sequence[Path], distribution: Distribution | None = None
    ) -> tuple[Plan, list[Result], Compilers]:
        """Plan, record and compile, and take binaries from the bundles in `merged`."""
        config, is_editable = self.project.config, self.purpose is Purpose.EDITABLE
        if is_editable:
            config = replace(config, devices=(), targets=(), require_binaries=False)
        job_count()  # a mistyped variable is an error even when nothing is left to compile
        plan = make_plan(config, recordings_optional=is_editable)
        check_kernel_names(plan, [])
        available = find_compilers(self.workspace, config)
        if config.record and not is_editable:
            plan = self._record(plan, available, bool(merged), distribution)
        self.warnings += plan.warnings

        prebuilt = Prebuilt(config, plan, merged)
        results = prebuilt.merged_with(self._compile(plan, available, prebuilt))
        if is_editable and config.record and prebuilt.warnings:
            # What was recorded earlier is not in this plan, so it would be reported as stale.
            self.warnings.append("an editable install doesn't run `record`. Run `clkernels build`.")
        else:
            self.warnings += prebuilt.warnings

        kernels = [(one.program.key, one.compiled.kernels) for one in results if one.compiled]
        check_kernel_names(plan, kernels)
        self.warnings += coverage.review(
            config, plan, results, available, prebuilt.targets.values()
        )
        return plan, results, available

    def _record(
        self, plan: Plan, available: Compilers, is_merging: bool, distribution: Distribution | None
    ) -> Plan:
        """Run the table's commands, and return `plan` with what they built."""
        config, document = self.project.config, self.project.document
        if config.uses_devices and not available.device_list.devices:
            problem = f"`record` was not run: {coverage.no_device(config, available)}"
            self.warnings += coverage.as_warnings(config, [problem])
            return plan
        if not available.compilers and not is_merging:
            self.warnings.append("`record` was not run, as this build compiles for no device")
            return plan
        scratch = self.workspace.scratch
        distribution = distribution or Distribution.from_source_tree(config, document)
        distribution.install(scratch / "built", plan)
        recorded = record_commands(
            config, document, scratch / "built", available, scratch, self.progress
        )
        self.warnings += recorded.warnings
        self.warnings += coverage.as_warnings(config, recorded.failures)
        if not any(recorded.programs):
            return plan
        save(scratch / "record.recording", joined(*recorded.programs))
        return make_plan(_with_recording(config, scratch / "record.recording"))

    def _compile(self, plan: Plan, available: Compilers, prebuilt: Prebuilt) -> list[Result]:
        cache, check_only = Cache(), self.purpose is Purpose.CHECK
        tasks = pool.tasks(plan.programs.values(), available.compilers)
        tasks = [task for task in tasks if check_only or not prebuilt.covers(task)]
        try:
            results = pool.compile_all(
                self.workspace, cache, tasks, self.progress, check_only=check_only
            )
        finally:
            self.warnings += [*available.warnings, *filter(None, [cache.warning])]
        errors = [one.failure for one in results if one.failure and one.program.declared]
        if check_only and errors:
            remarks = coverage.remarks(plan, results, available.targets)
            raise BuildError("\n".join(dict.fromkeys(errors)), list(remarks))
        if not check_only:
            run = partial(pool.compile_all, self.workspace, cache, progress=self.progress)
            more, warnings = dynamic.compile_all(
                plan, available.compilers, results, run, prebuilt.covers
            )
            results += more
            self.warnings += warnings
        return results


def _with_recording(config: Config, path: Path) -> Config:
    return replace(config, recordings=(*config.recordings, str(path)))


def _to_merge(project: Project, folder: Path, purpose: Purpose) -> list[Path]:
    """Return the bundles whose binaries the one in `folder` takes."""
    prebuilt, config = project.prebuilt, project.config
    if purpose is Purpose.EDITABLE:
        return [*prebuilt.present(), folder] if is_bundle(folder) else prebuilt.present()
    if purpose is Purpose.FOLDER and (config.uses_devices or config.targets):
        # One of the prebuilt bundles must not hold a copy of the others.
        return [] if prebuilt.would_include(folder) else prebuilt.present()
    return prebuilt.required()
