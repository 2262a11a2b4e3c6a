"""Joins `build_clkernels` to a project's commands, whether or not those are its own."""

import os
import sys
import zipfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from setuptools import Distribution
from setuptools.command.egg_info import FileList
from setuptools.discovery import ConfigDiscovery, FlatLayoutPackageFinder
from setuptools.errors import CompileError

from ... import api, console
from ...errors import Error
from ...plan.folders import is_bundle
from ...project import Project
from ...runtime.api import FOLDER
from ...settings.config import Config
from .command import PROJECT, build_clkernels

NAME = build_clkernels.__name__
_IN_BUILD = "clkernels_in_build"  # an attribute of the Distribution, set once `build` has begun


def join_build(distribution: Distribution, root: Path, document: dict[str, Any]) -> None:
    """Extend each command class when it is asked for.

    This hook runs before setup.cfg and pyproject.toml are applied, so a `cmdclass` set now would
    drop the project's own or be dropped by it: https://github.com/pypa/setuptools/issues/4247
    """
    try:
        project = Project.read(root, document)
    except Error as error:
        raise SystemExit(f"error: {error}") from None  # as setuptools ends on a failing command
    setattr(distribution, PROJECT, project)
    _pass_over_kernel_folders(distribution, project.config)
    look_up = distribution.get_command_class

    def get_command_class(command: str) -> Any:
        if command == NAME:
            distribution.cmdclass.setdefault(NAME, build_clkernels)
        found = look_up(command)
        if command not in _EXTENSIONS:
            return found
        # distutils knows a command by the name of its class.
        return type(found.__name__, (_EXTENSIONS[command](found),), {})

    distribution.get_command_class = get_command_class  # type: ignore[method-assign]


def _pass_over_kernel_folders(distribution: Distribution, config: Config) -> None:
    """Keep a top folder without Python from being taken for a second package of a flat layout.

    https://github.com/pypa/setuptools/blob/v80.9.0/setuptools/discovery.py#L459
    """

    class Discovery(ConfigDiscovery):
        def __call__(self, *args: Any, **kwargs: Any) -> None:
            usual = FlatLayoutPackageFinder.DEFAULT_EXCLUDE
            FlatLayoutPackageFinder.DEFAULT_EXCLUDE = (*usual, *_patterns(config, usual))
            try:
                super().__call__(*args, **kwargs)
            finally:
                FlatLayoutPackageFinder.DEFAULT_EXCLUDE = usual

    parse_config_files = distribution.parse_config_files

    def parse_with_our_discovery(*args: Any, **kwargs: Any) -> None:
        # Only now, as setuptools sets its own after our hook has run.
        distribution.set_defaults = Discovery(distribution)  # type: ignore[attr-defined]
        parse_config_files(*args, **kwargs)

    distribution.parse_config_files = parse_with_our_discovery  # type: ignore[method-assign]


def _patterns(config: Config, usual: tuple[str, ...]) -> list[str]:
    passed_over = {*usual, (config.package or "").partition(".")[0]}
    names = set(filter(str.isidentifier, os.listdir(config.root))) - passed_over
    without_python = [name for name in names if not _has_python(config.root / name)]
    return without_python + [f"{name}.*" for name in without_python]


def _has_python(folder: Path) -> bool:
    for parent, children, files in os.walk(folder):
        if is_bundle(Path(parent)):
            children.clear()
        elif any(name.endswith((".py", ".pyi", ".pyx")) for name in files):
            return True
    return False


def _is_generated(folder: str) -> bool:
    """Tell whether package discovery has found a bundle, or a part of one."""
    path = Path(folder)
    return FOLDER in path.parts or any(map(is_bundle, [path, *path.parents]))


def _prebuilt_files(distribution: Distribution) -> set[Path]:
    project: Project = getattr(distribution, PROJECT)
    return project.prebuilt.files


def _extend_build(base: Any) -> type:
    class Build(base):  # type: ignore[misc]
        def run(self) -> None:
            setattr(self.distribution, _IN_BUILD, True)
            super().run()
            self.run_command(NAME)  # in case the project's own `run` skips the sub-commands

        # As a sub-command it also feeds sdists, and editable installs, which swallow the errors of
        # build_py:
        # https://github.com/pypa/setuptools/blob/v80.9.0/setuptools/command/editable_wheel.py#L301
        def get_sub_commands(self) -> list[str]:
            return list(dict.fromkeys([*super().get_sub_commands(), NAME]))

    return Build


def _extend_build_py(base: Any) -> type:
    class BuildPy(base):  # type: ignore[misc]
        def finalize_options(self) -> None:
            super().finalize_options()
            found: list[str] = self.packages or []  # type: ignore[has-type]
            self.packages = [one for one in found if not _is_generated(self.get_package_dir(one))]

        def run(self) -> None:
            super().run()
            # `record` must wait for the extension modules, if a `build` is going to make them.
            has_record = getattr(self.distribution, PROJECT).config.record
            is_early = has_record and getattr(self.distribution, _IN_BUILD, False)
            if not is_early and not getattr(self, "editable_mode", False):
                self.run_command(NAME)

        def get_outputs(self, *args: Any, **kwargs: Any) -> list[str]:
            ours = self.get_finalized_command(NAME).get_outputs()
            return [*super().get_outputs(*args, **kwargs), *ours]

        def find_data_files(self, package: str, src_dir: str) -> list[str]:
            """Leave out the prebuilt bundles, which only the sdist carries."""
            ours = _prebuilt_files(self.distribution)
            found = super().find_data_files(package, src_dir)
            return [file for file in found if Path(file).absolute() not in ours]

    return BuildPy


def _extend_egg_info(base: Any) -> type:
    class EggInfo(base):  # type: ignore[misc]
        def find_sources(self) -> None:
            """Keep a bundle that was built in place out of the sdist, whatever is grafted."""
            _forget_files_for_record(self.distribution, Path(self.egg_info, "SOURCES.txt"))
            super().find_sources()
            needed = _prebuilt_files(self.distribution)
            files = self.filelist.files
            files[:] = [
                file
                for file in files
                if FOLDER not in Path(file).parts or Path(file).absolute() in needed
            ]

    return EggInfo


def _forget_files_for_record(distribution: Distribution, listing: Path) -> None:
    """Take the files of `record` out of the last build's list, as setuptools keeps all of that."""
    config = getattr(distribution, PROJECT).config
    if config.record and listing.exists() and not (config.root / "PKG-INFO").exists():
        named = api.named_by_commands(config)
        lines = listing.read_bytes().splitlines(keepends=True)
        kept = [line for line in lines if config.root / os.fsdecode(line.strip()) not in named]
        listing.write_bytes(b"".join(kept))


def _extend_sdist(base: Any) -> type:
    class Sdist(base):  # type: ignore[misc]
        def make_release_tree(self, base_dir: str, files: list[str]) -> None:
            """Add the files of `record`. In SOURCES.txt they would be package data, and ship."""
            project = getattr(self.distribution, PROJECT)
            named = api.named_by_commands(project.config)
            allowed = self._allowed_by_template(named | {path.resolve() for path in named})
            more = api.files_for_record(project, files, lambda path: Path(path) not in allowed)
            console.warn_all(more.warnings)
            super().make_release_tree(base_dir, [*files, *map(os.path.normpath, more.paths)])

        def _allowed_by_template(self, paths: set[Path]) -> set[Path]:
            """Return the paths that MANIFEST.in does not exclude, relative to the project."""
            listed, self.filelist = self.filelist, FileList()  # type: ignore[has-type]
            self.filelist.extend(map(os.path.relpath, paths))
            if paths and os.path.exists(self.template):
                self.read_template()
            allowed, self.filelist = self.filelist.files, listed
            return set(map(Path, allowed))

    return Sdist


def _extend_bdist_wheel(base: Any) -> type:
    class BdistWheel(base):  # type: ignore[misc]
        def run(self) -> None:
            with _one_build_at_a_time(getattr(self.distribution, PROJECT).config.root):
                super().run()
            for kind, _, path in self.distribution.dist_files[-1:]:
                if kind == "bdist_wheel":
                    _check_whole(Path(path), self.get_finalized_command(NAME).written)
                    console.warn_all(api.size_warnings(Path(path)))

    return BdistWheel


@contextmanager
def _one_build_at_a_time(root: Path) -> Iterator[None]:
    """Have builds take turns, as each clears `build`. Failing that, `_check_whole` tells."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                descriptor = os.open(root, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _check_whole(wheel: Path, expected: Collection[str]) -> None:
    with zipfile.ZipFile(wheel) as archive:
        names = {name.partition(".data/purelib/")[2] or name for name in archive.namelist()}
    lacking = sorted(set(expected) - names)
    if lacking:
        wheel.unlink()
        cause = "Did another build of this project run at the same time?"
        raise CompileError(f"the wheel lacks {lacking[0]}. {cause}")


_EXTENSIONS = {
    "build": _extend_build,
    "build_py": _extend_build_py,
    "egg_info": _extend_egg_info,
    "sdist": _extend_sdist,
    "bdist_wheel": _extend_bdist_wheel,
}
