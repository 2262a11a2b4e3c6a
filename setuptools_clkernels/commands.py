"""The `build_clkernels` command, and how it joins a project's own commands. Only this module knows setuptools."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from setuptools import Command, Distribution
from setuptools.discovery import FlatLayoutPackageFinder
from setuptools.errors import CompileError

from . import build, config, layout, prebuilt
from .errors import ConfigError, Error
from .plan import make_plan
from .pyproject import TABLE
from .report import warn
from .runtime.api import FOLDER
from .runtime.variants import suggest

NAME = "build_clkernels"


@contextmanager
def _one_message() -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise CompileError(str(error)) from None  # setuptools prints this kind without a traceback


class build_clkernels(Command):
    """Follows setuptools' `SubCommand` protocol."""

    description = "compile the OpenCL kernels of [tool.clkernels] into the package"
    user_options: ClassVar[list[Any]] = [("build-lib=", "d", "directory to build in")]
    editable_mode = False

    def initialize_options(self) -> None:
        self.build_lib: Any = None

    def finalize_options(self) -> None:
        self.set_undefined_options("build_py", ("build_lib", "build_lib"))
        with _one_message():
            self.config = config.load(Path(self.distribution.src_root or os.curdir))

    def run(self) -> None:
        with _one_message():
            bundles = prebuilt.find(self.config, must_match=not self.editable_mode)
            if self.editable_mode:
                sources_only = replace(self.config, devices=(), require_binaries=False)
                build.build(sources_only, self._in_place(), bundles, in_place=True)
                return
            # Whatever is in build/lib ships: an earlier build's bundle, or a copy of one built in place.
            for old in {self._built(), *filter(layout.is_bundle, Path(self.build_lib).rglob(FOLDER))}:
                shutil.rmtree(old, ignore_errors=True)
            build.build(self.config, self._built(), bundles)

    def get_source_files(self) -> list[str]:
        """What an sdist needs in order to give the same wheel."""
        root, for_sdist = self.config.root, "sdist" in self.distribution.commands
        with _one_message():
            paths = make_plan(self.config).inputs | self.prebuilt_files(must_match=for_sdist)
        files = []
        for path in sorted(Path(os.path.abspath(path)) for path in paths):
            if "site-packages" in path.parts and "pyopencl" in path.parts:
                continue
            if path.is_relative_to(root):
                files.append(path.relative_to(root).as_posix())
            elif for_sdist:
                warn(f"the sdist lacks {path}, which is outside the project")
        return files

    def prebuilt_files(self, must_match: bool = False) -> set[Path]:
        return {path for folder in prebuilt.find(self.config, must_match) for path in _files(folder)}

    def get_outputs(self) -> list[str]:
        return list(self.get_output_mapping()) if self.editable_mode else list(map(str, _files(self._built())))

    def get_output_mapping(self) -> dict[str, str]:
        if not self.editable_mode:
            return {}
        source, built = self._in_place(), self._built()
        return {str(built / path.relative_to(source)): str(path) for path in _files(source)}

    def _package(self) -> str:
        packages = self._build_py().packages or []
        package = self.config.package or layout.only_package(packages)
        if not any(f"{name}.".startswith(f"{package}.") for name in packages):
            hint = suggest(package, packages) or f". It has: {', '.join(packages) or 'none'}."
            raise ConfigError(f"{TABLE}.package", f'the project has no package "{package}"{hint}')
        return package

    def _built(self) -> Path:
        return Path(self.build_lib, *self._package().split("."), FOLDER)

    def _in_place(self) -> Path:
        return Path(self._build_py().get_package_dir(self._package()), FOLDER)

    def _build_py(self) -> Any:
        return self.get_finalized_command("build_py")


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")


def join_build(distribution: Distribution, root: Path, table: object) -> None:
    """Extend each command class when it is asked for.

    This hook runs before setup.cfg and pyproject.toml are applied, so a `cmdclass` set now would drop the
    project's own or be dropped by it.
    """
    look_up = distribution.get_command_class

    def get_command_class(command: str) -> Any:
        if command == NAME:
            distribution.cmdclass.setdefault(NAME, build_clkernels)
        found = look_up(command)
        if command not in _EXTENSIONS:
            return found
        return type(found.__name__, (_EXTENSIONS[command](found),), {})

    distribution.get_command_class = get_command_class  # type: ignore[method-assign]
    with suppress(Error):  # the command reports a mistake in the table
        _hide_from_discovery(config.parse(table, root))


def _hide_from_discovery(table: config.Config) -> None:
    """In a flat layout setuptools takes a folder of kernels or of bundles for a second package, and gives up."""
    paths = [*table.files, *table.recordings, *table.prebuilt, *table.defaults.include_dirs]
    paths += [path for one in table.programs.values() for path in (*one.sources, *one.settings.include_dirs)]
    tops = {top for path in paths for top in layout.matches(table.root, os.path.normpath(path).split(os.sep)[0] or "/")}
    for top in filter(str.isidentifier, tops - {(table.package or "").partition(".")[0]}):
        if all(layout.is_bundle(module.parent) for module in (table.root / top).rglob("*.py")):
            FlatLayoutPackageFinder.DEFAULT_EXCLUDE += (top, f"{top}.*")


def _is_generated(folder: str) -> bool:
    """Whether package discovery has found a bundle, or a part of one."""
    return any(place.name == FOLDER or layout.is_bundle(place) for place in (Path(folder), Path(folder).parent))


def _extend_build(base: Any) -> type:
    class Build(base):  # type: ignore[misc]
        # As a sub-command it also feeds sdists and editable installs, where build_py's errors are swallowed.
        def get_sub_commands(self) -> list[str]:
            return list(dict.fromkeys([*super().get_sub_commands(), NAME]))

    return Build


def _extend_build_py(base: Any) -> type:
    class BuildPy(base):  # type: ignore[misc]
        def finalize_options(self) -> None:
            super().finalize_options()
            found: list[str] = self.packages or []  # type: ignore[has-type]
            self.packages = [name for name in found if not _is_generated(self.get_package_dir(name))]

        def run(self) -> None:
            super().run()
            if not getattr(self, "editable_mode", False):
                self.run_command(NAME)

        def get_outputs(self, *args: Any, **kwargs: Any) -> list[str]:
            return [*super().get_outputs(*args, **kwargs), *self.get_finalized_command(NAME).get_outputs()]

    return BuildPy


def _extend_egg_info(base: Any) -> type:
    class EggInfo(base):  # type: ignore[misc]
        def find_sources(self) -> None:
            """Keep a bundle that was built in place out of the sdist, whatever MANIFEST.in grafts."""
            super().find_sources()
            needed = self.get_finalized_command(NAME).prebuilt_files()
            files = self.filelist.files
            files[:] = [file for file in files if FOLDER not in Path(file).parts or Path(file).absolute() in needed]

    return EggInfo


_EXTENSIONS = {"build": _extend_build, "build_py": _extend_build_py, "egg_info": _extend_egg_info}
