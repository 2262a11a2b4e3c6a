"""`clkernels pack`."""

from __future__ import annotations

import argparse
import tempfile
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from ..api import Project, Purpose
from ..bundle.wheel import GENERATOR_LINE, Pack, check_replaceable, importable, write_wheel
from ..errors import BuildError, ConfigError
from ..plan import recording
from ..settings import environment, pyproject, targets
from ..settings.config import Config
from ..settings.pyproject import dig
from . import console
from .build import build_and_show


def run(arguments: argparse.Namespace) -> None:
    project = _of_recordings(arguments.recordings) if arguments.recordings else _of_table(arguments.project)
    pack = Pack(arguments.name, arguments.version or _version(project))
    _check_name(pack, arguments.project, project.config)
    check_replaceable(arguments.wheel_dir / pack.file_name)
    config = project.config
    if arguments.target:
        names = (name for listed in arguments.target for name in listed.split(","))
        config = replace(config, targets=targets.checked("--target", names))
    if arguments.no_jit:
        config = _without_jit(config)
    with tempfile.TemporaryDirectory(prefix="clkernels-pack-") as scratch:
        bundle = Path(scratch, "bundle")
        if not build_and_show(replace(project, config=config), bundle, Purpose.WHEEL).audiences:
            console.warn("this pack has no binary, so it speeds up nothing")
        console.say(f"wrote {write_wheel(pack, bundle, arguments.wheel_dir)}")


def _of_recordings(paths: list[Path]) -> Project:
    for path in paths:
        if not path.is_file():
            raise BuildError(f"there is no recording {path}. {recording.REMEDY}")
    recordings = tuple(str(path.absolute()) for path in paths)
    return Project(environment.overridden(Config(Path.cwd(), recordings=recordings)))


def _of_table(root: Path) -> Project:
    if not (root / "pyproject.toml").exists():
        raise BuildError("there is nothing to pack. Name a recording, or run this in a project's root.")
    return Project.read(root.absolute())


def _version(project: Project) -> str:
    if "version" in (dig(project.document, "project", "dynamic") or ()):
        raise ConfigError("--version", "the project's version is dynamic, so give the pack's here")
    return str(dig(project.document, "project", "version") or "1.0")


def _check_name(pack: Pack, root: Path, config: Config) -> None:
    """A pack is a package of its own. Under the name of another, it would take that one's place."""
    names = {(config.package or "").partition(".")[0]}
    names.update(path.parent.name for folder in (root, root / "src") for path in folder.glob("*/__init__.py"))
    if (root / "pyproject.toml").exists():
        names.add(str(dig(pyproject.read(root), "project", "name") or ""))
    advice = f'Use a name such as "{pack.name}-kernels".'
    if pack.package in map(importable, names):
        raise ConfigError("--name", f'"{pack.name}" would overwrite the project itself. {advice}')
    if any(GENERATOR_LINE not in (one.read_text("WHEEL") or "") for one in metadata.distributions(name=pack.name)):
        raise ConfigError("--name", f'"{pack.name}" would overwrite the installed package of that name. {advice}')


def _without_jit(config: Config) -> Config:
    programs = {name: replace(one, settings=replace(one.settings, jit=False)) for name, one in config.programs.items()}
    return replace(config, defaults=replace(config.defaults, jit=False), programs=programs)
