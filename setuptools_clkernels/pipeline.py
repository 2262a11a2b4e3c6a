"""Takes a project from its table to a verified bundle: plan, record, compile, verify and write."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property, partial
from pathlib import Path

from .bundle import coverage
from .bundle.autoload import autoload_files
from .bundle.contents import contents, project_link
from .bundle.coverage import SupportedHardware, supported_hardware
from .bundle.merge import Prebuilt
from .bundle.write import check_replaceable, write, write_files
from .compiler import dynamic, pool
from .compiler.cache import Cache
from .compiler.parallel import Progress
from .compiler.process.workspace import Workspace
from .compiler.results import Result
from .compiler.targets import Compilers, find_compilers
from .errors import BuildError, Error
from .observe import in_build
from .observe.distribution import Distribution
from .observe.record import joined, save
from .observe.runs import NO_PROGRAM, Run
from .observe.verify import Verifier, unverified
from .plan.folders import is_bundle
from .plan.planner import check_kernel_names, make_plan
from .plan.programs import Plan
from .project import Project
from .runtime.manifest import MANIFEST, Manifest
from .settings.config import Config
from .settings.environment import job_count
from .settings.pyproject import dig

SILENT = Progress()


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
    config: Config
    plan: Plan
    results: list[Result]
    files: Mapping[str, bytes]  # of the bundle
    warnings: list[str]
    verified: str  # the line that says what the recorded commands got from it, if there are any

    @cached_property
    def supported_hardware(self) -> list[SupportedHardware]:
        return supported_hardware(Manifest(self.files[MANIFEST]))


@dataclass(frozen=True)
class Checked:
    programs: int
    devices: int
    targets: int
    warnings: list[str]


def build(
    project: Project,
    folder: Path,
    purpose: Purpose,
    *,
    distribution: Distribution | None = None,
    launcher: Sequence[str] = (),
    progress: Progress = SILENT,
) -> Built:
    """Compile a project's programs, and write its bundle.

    Args:
        project: from `Project.read`.
        folder: the bundle's folder. An earlier bundle there is replaced.
        purpose: what the bundle is for.
        distribution: what the table's `record` imports. The default is the source tree's packages.
        launcher: a command through which each worker is started, such as an emulator.
        progress: its methods are called for each compilation.

    Raises:
        BuildError: and then `folder` is as it was.
    """
    with collecting_warnings() as warnings, Workspace(launcher) as workspace:
        check_replaceable(folder)
        merged = _to_merge(project, folder, purpose)
        pipeline = Pipeline(project, purpose, workspace, progress, warnings, distribution)
        plan = pipeline.plan_and_record(is_merging=bool(merged))
        results = pipeline.compile(plan, Prebuilt(pipeline.config, plan, merged))
        files = contents(plan, results, {})
        verified = pipeline.verify(files)
        if purpose in (Purpose.IN_PLACE, Purpose.EDITABLE):
            table = dig(project.document, "tool", "clkernels")
            files = contents(plan, results, project_link(project.config.root, folder, table))
        kept = write(workspace, folder, files)
        if kept:
            warnings.append(f"kept what no build wrote in {folder}: {', '.join(kept)}")
    return Built(pipeline.config, plan, results, files, warnings, verified)


def check(
    project: Project, *, launcher: Sequence[str] = (), progress: Progress = SILENT
) -> Checked:
    """Run each compiler's front end on each program. The arguments are as for `build`.

    Raises:
        BuildError: with every program's errors.
    """
    with collecting_warnings() as warnings, Workspace(launcher) as workspace:
        merged = project.prebuilt.required()
        pipeline = Pipeline(project, Purpose.CHECK, workspace, progress, warnings)
        plan = pipeline.plan_and_record(is_merging=bool(merged))
        pipeline.compile(plan, Prebuilt(pipeline.config, plan, merged))
    devices = len(pipeline.available.devices)
    return Checked(len(plan.programs), devices, len(pipeline.available.targets) - devices, warnings)


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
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
class Pipeline:
    """The steps that `build`, `check` and `pack` share."""

    project: Project
    purpose: Purpose
    workspace: Workspace
    progress: Progress
    warnings: list[str]  # which each step adds to
    distribution: Distribution | None = None

    def __post_init__(self) -> None:
        job_count()  # a mistyped variable is an error even when nothing is left to compile
        self.config = self.project.config
        if self.purpose is Purpose.EDITABLE:
            self.config = replace(self.config, devices=(), targets=(), require_binaries=False)
        self._runs: list[Run] = []  # of the commands that were recorded

    @cached_property
    def available(self) -> Compilers:
        return find_compilers(self.workspace, self.config)

    def add_runs(self, runs: Sequence[Run]) -> None:
        """Have what these runs built join the plan."""
        self._runs += runs
        programs = joined(*(run.usable_programs for run in runs))
        if programs:
            path = self.workspace.scratch / "record.recording"
            save(path, programs)
            self.config = replace(self.config, recordings=(*self.config.recordings, str(path)))

    def plan_and_record(self, is_merging: bool) -> Plan:
        """Return the plan, with what the table's commands build."""
        plan = self._plan()
        check_kernel_names(plan, [])
        if self.config.record and self.purpose is not Purpose.EDITABLE:
            self._record(plan, is_merging)
            if self._runs:
                plan = self._plan()
        self.warnings += plan.warnings
        return plan

    def compile(self, plan: Plan, prebuilt: Prebuilt) -> list[Result]:
        """Compile what `prebuilt` lacks, and return the results of both."""
        results = prebuilt.merged_with(self._compile_here(plan, prebuilt))
        if self.purpose is Purpose.EDITABLE and self.config.record and prebuilt.warnings:
            # What was recorded earlier is not in this plan, so it would be reported as stale.
            self.warnings.append("an editable install doesn't run `record`. Run `clkernels build`.")
        else:
            self.warnings += prebuilt.warnings
        kernels = [(one.program.key, one.compiled.kernels) for one in results if one.compiled]
        check_kernel_names(plan, kernels)
        accounted_for, targets = [*results, *prebuilt.excused], prebuilt.targets.values()
        self.warnings += coverage.review(self.config, plan, accounted_for, self.available, targets)
        return results

    def verify(self, bundle: Mapping[str, bytes], pack: Mapping[str, bytes] | None = None) -> str:
        """Run the recorded commands again, and return the line that says how that went.

        Args:
            bundle: the files of the bundle that the project's own package gets.
            pack: all the files of a pack, if that is what we make.
        """
        config, installed = self.config, self.workspace.scratch / "finished"
        has_commands = config.record or self._runs
        if not (config.verify and has_commands) or self.purpose is Purpose.EDITABLE:
            return ""
        if self._runs and self.distribution:
            package = self.distribution.package
            if not package and not pack:
                return unverified("the table's `package` does not say who gets the bundle")
            self.distribution.install(installed, bundle)
            if package and config.autoload and not pack:
                write_files(installed, autoload_files(package))
        write_files(installed, pack or {})
        product = "pack" if pack else "wheel"
        return Verifier(config, product, self.progress, self.warnings).run(self._runs, installed)

    def _plan(self) -> Plan:
        # The planner warns of each GPU that no recording was made as. That can't help if the GPU
        # has no compiler, or if we have just made the recording.
        targets = set(self.config.targets if self.config.recordings and not self._runs else ())
        if targets:
            targets = targets.difference(*(gap.targets for gap in self.available.gaps))
        config = replace(self.config, targets=tuple(targets))
        return make_plan(config, recordings_optional=self.purpose is Purpose.EDITABLE)

    def _record(self, plan: Plan, is_merging: bool) -> None:
        config, document, available = self.config, self.project.document, self.available
        if in_build.is_nested(config, document):
            self.warnings.append("`record` was not run, as its own command started this build")
        elif config.uses_devices and not available.device_list.devices:
            problem = f"`record` was not run: {coverage.no_device(config, available)}"
            self.warnings += coverage.as_warnings(config, [problem])
        elif not available.compilers and not is_merging:
            self.warnings.append("`record` was not run, as this build compiles for no device")
        else:
            installed = self.workspace.scratch / "built"
            self.distribution = self.distribution or Distribution.from_source_tree(config, document)
            self.distribution.install(installed, contents(plan, [], {}))  # for code that imports it
            runs, failures = in_build.record_commands(
                config, document, installed, available, self.progress
            )
            for run in runs:  # among the failures, a lack of programs is told more fully
                self.warnings += [one for one in run.warnings if one != NO_PROGRAM]
            self.warnings += coverage.as_warnings(config, failures)
            self.add_runs(runs)

    def _compile_here(self, plan: Plan, prebuilt: Prebuilt) -> list[Result]:
        cache, check_only = Cache(), self.purpose is Purpose.CHECK
        available, workspace, progress = self.available, self.workspace, self.progress
        tasks = pool.tasks(plan.programs.values(), available.compilers)
        tasks = [task for task in tasks if check_only or not prebuilt.covers(task)]
        try:
            results = pool.compile_all(workspace, cache, tasks, progress, check_only=check_only)
        finally:
            self.warnings += [*available.warnings, *filter(None, [cache.warning])]
        errors = [one.failure for one in results if one.failure and one.program.declared]
        if check_only and errors:
            remarks = coverage.remarks(plan, results, available.targets)
            raise BuildError("\n".join(dict.fromkeys(errors)), list(remarks))
        if not check_only:
            run = partial(pool.compile_all, workspace, cache, progress=progress)
            compilers = available.compilers
            more, warnings = dynamic.compile_all(plan, compilers, results, run, prebuilt.covers)
            results += more
            self.warnings += warnings
        return results


def _to_merge(project: Project, folder: Path, purpose: Purpose) -> list[Path]:
    """Return the bundles whose binaries the one in `folder` takes."""
    prebuilt, config = project.prebuilt, project.config
    if purpose is Purpose.EDITABLE:
        return [*prebuilt.present(), folder] if is_bundle(folder) else prebuilt.present()
    if purpose is Purpose.FOLDER and (config.uses_devices or config.targets):
        # One of the prebuilt bundles must not hold a copy of the others.
        return [] if prebuilt.would_include(folder) else prebuilt.present()
    return prebuilt.required()
