"""Makes a pack, or the next version of one: from a command, from recordings or from a table."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from .bundle import pack as packs
from .bundle import update
from .bundle.contents import contents
from .bundle.merge import Prebuilt
from .bundle.update import EarlierPack
from .compiler.parallel import Progress
from .compiler.process.workspace import Workspace
from .errors import BuildError, CommandFailed, ConfigError
from .observe.command import Command
from .observe.injected import events
from .observe.record import joined
from .observe.runs import Outcome, Waiting, record_runs
from .observe.scratch_copy import ScratchCopy
from .pipeline import SILENT, Built, Pipeline, Purpose, collecting_warnings
from .plan import recording
from .project import Project
from .runtime.wording import first_few
from .settings import environment, keys
from .settings.config import Config, Settings


@dataclass(frozen=True)
class PackRequest:
    """What to pack: recordings, a command, an earlier pack, or else the table at `root`."""

    name: str | None = None  # only an update can do without
    version: str | None = None
    root: Path = Path()
    recordings: Sequence[Path] = ()
    command: Sequence[str] = ()  # to record
    update: str | None = None  # the earlier pack
    targets: Sequence[str] | None = None  # in place of the table's, or beside the earlier pack's
    jit: bool | None = None  # for every program
    dynamic_defines: Sequence[str] = ()  # added to those of every program
    timeout: float | None = None
    verify: bool = True
    folder: Path = Path("dist")  # for the wheel


def pack(
    request: PackRequest,
    *,
    launcher: Sequence[str] = (),
    progress: Progress = SILENT,
    waiting: Waiting = lambda running: None,
) -> tuple[Built, Path]:
    """Write a wheel that holds only a bundle, and return its path too.

    Args:
        request: what to pack.
        launcher: a command through which each worker is started, but not the recorded command.
        progress: its methods are called for each compilation.
        waiting: called often while the request's command is recorded.

    Raises:
        BuildError: and then nothing is written. It is a CommandFailed if the command failed.
    """
    with collecting_warnings() as warnings, Workspace(launcher) as workspace:
        earlier = None
        if request.update is not None:
            earlier = EarlierPack.open(request.update, request.command, workspace.scratch / "old")
        project = _project(request, earlier)
        wheel = _name_and_version(request, project, earlier, warnings)
        warnings += packs.check_name(wheel, request.root, project.config.package)
        packs.check_replaceable(request.folder / wheel.file_name)

        pipeline = Pipeline(project, Purpose.WHEEL, workspace, progress, warnings)
        if request.command:
            _record(request.command, wheel, pipeline, waiting)
        merged = [earlier.bundle] if earlier else project.prebuilt.required()
        plan = pipeline.plan_and_record(is_merging=bool(merged))
        config = pipeline.config
        prebuilt = Prebuilt(config, plan, merged)
        if earlier:
            warnings += _set_aside_other_targets(prebuilt, pipeline)
        results = pipeline.compile(plan, prebuilt)

        bundle, for_update = contents(plan, results, {}), {}
        if not plan.declared:
            paths = recording.find(config, optional=False)
            programs = joined(*(recording.read(path).programs for path in paths))
            for_update = update.files(wheel, config, programs)
        files = packs.wheel_files(wheel, bundle, for_update)
        verified = pipeline.verify(contents(plan, [], {}), pack=files)
        path = packs.write_wheel(workspace, wheel, files, request.folder)
    warnings += packs.size_warnings(path)
    built = Built(config, plan, results, bundle, warnings, verified)
    if not built.supported_hardware:
        warnings.append("this pack has no binary, so it speeds up nothing")
    return built, path


def _project(request: PackRequest, earlier: EarlierPack | None) -> Project:
    """Return what to build, apart from what the command will add."""
    for path in request.recordings:
        if not path.is_file():
            remedy = f"{recording.REMEDY} A command goes after --."
            raise BuildError(f"there is no recording {path}. {remedy}")
    recordings = [str(path.absolute()) for path in request.recordings]
    if earlier:
        recordings.append(str(earlier.recording))
    if recordings or request.command:
        config = earlier.config if earlier else Config(Path.cwd())
        config = replace(config, recordings=tuple(recordings), has_table=False)
        project = Project(environment.overridden(config))
    elif (request.root / "pyproject.toml").exists():
        project = Project.read(request.root.absolute())
    else:
        remedy = "Name a recording or a command, or run this in a project's root."
        raise BuildError(f"there is nothing to pack. {remedy}")
    config = project.config
    dynamic = keys.checked_macros("--dynamic-define", list(request.dynamic_defines))

    def with_options(settings: Settings) -> Settings:
        names = tuple(dict.fromkeys(settings.dynamic_defines + dynamic))
        jit = settings.jit if request.jit is None else request.jit
        return replace(settings, jit=jit, dynamic_defines=names)

    programs = {}
    for name, program in config.programs.items():
        programs[name] = replace(program, settings=with_options(program.settings))
    targets = [*(earlier.config.targets if earlier else ()), *(request.targets or config.targets)]
    config = replace(
        config,
        targets=keys.checked_targets("--target", targets),
        timeout=request.timeout or config.timeout,
        verify=request.verify and config.verify,
        defaults=with_options(config.defaults),
        programs=programs,
    )
    return replace(project, config=config)


def _name_and_version(
    request: PackRequest, project: Project, earlier: EarlierPack | None, warnings: list[str]
) -> packs.Pack:
    if not earlier:
        return packs.Pack.checked(request.name or "", request.version or project.version())
    old = earlier.pack
    version = request.version or update.next_version(old.version)
    new = packs.Pack.checked(request.name or old.name, version)
    while not request.version and (request.folder / new.file_name).exists():
        warnings.append(f"this updates {old.version}, so it lacks whatever {new.version} has added")
        new = packs.Pack.checked(new.name, update.next_version(new.version))
    if new.package == old.package and Version(new.version) <= Version(old.version):
        problem = f"expected a version above {old.version}, or pip would keep the earlier pack"
        raise ConfigError("--version", problem)
    return new


def _record(
    arguments: Sequence[str], wheel: packs.Pack, pipeline: Pipeline, waiting: Waiting
) -> None:
    """Record a pack's command for the pipeline's targets, and add what it built."""
    config, runs = pipeline.config, []
    command = Command(arguments, variables={events.PACK: wheel.package}, name=shlex.join(arguments))
    to_verify = command
    if config.verify:  # from the folder as it is now, as results there could make it skip work
        with suppress(BuildError):  # which verifying will meet again, and report
            to_verify = ScratchCopy(command, pipeline.workspace.scratch / "now").redirected(command)
    for run in record_runs(command, config, pipeline.available, waiting):
        pipeline.warnings += run.warnings
        if run.outcome is Outcome.FAILED or (run.ending.status and config.require_binaries):
            raise CommandFailed(f"{run.failure}, so no pack was written", [], run.ending.status)
        if run.ending.status:
            pipeline.warnings.append(run.problem)
        runs.append(replace(run, command=to_verify))
    pipeline.add_runs(runs)
    if not pipeline.config.recordings:
        raise BuildError("there is nothing to pack")


def _set_aside_other_targets(prebuilt: Prebuilt, pipeline: Pipeline) -> list[str]:
    """Return one warning for all of the earlier pack's targets that have no compiler now."""
    here = {target.id for target in pipeline.available.targets}
    others = [target for target in prebuilt.targets.values() if target.id not in here]
    if not others:
        return []
    prebuilt.excuse(others)
    names = first_few(sorted({target.name for target in others}), 6)
    return [
        f"nothing here compiles for {names}. The pack keeps its binaries for that, but gets none "
        "of the new programs and launches.",
        *map(str, pipeline.available.gaps),
    ]
