"""Defines the `build_clkernels` command.

setuptools imports every registered command for every project, so this one imports the build only
when it is used.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from setuptools import Command
from setuptools.errors import CompileError

from ...errors import Error
from ...runtime.api import FOLDER

if TYPE_CHECKING:
    from ...api import Packages, Project

PROJECT = "clkernels_project"  # the attribute of the Distribution that holds its Project


@contextmanager
def _one_message() -> Iterator[None]:
    from ... import console

    try:
        yield
    except Error as error:
        console.warn_before(error)
        raise CompileError(str(error)) from None  # setuptools prints this kind without a traceback


class build_clkernels(Command):
    """Follows setuptools' `SubCommand` protocol."""

    description = "compile the OpenCL kernels of [tool.clkernels] into the package"
    user_options: ClassVar[list[Any]] = [("build-lib=", "d", "directory to build in")]
    editable_mode = False

    def initialize_options(self) -> None:
        self.build_lib: Any = None
        self.written: list[str] = []  # as the wheel is to name them

    def finalize_options(self) -> None:
        from ...project import Project

        self.set_undefined_options("build_py", ("build_lib", "build_lib"))
        with _one_message():
            root = Path(self.distribution.src_root or os.curdir)
            self.project: Project = getattr(self.distribution, PROJECT, None) or Project.read(root)

    def run(self) -> None:
        with _one_message():
            if self.editable_mode:
                self._build_in_place()
            else:
                self._build_for_a_wheel()

    def _build_for_a_wheel(self) -> None:
        from ... import api, console
        from ...plan.folders import files_in, is_bundle

        # All of build/lib ships, also an earlier build's bundle or a copy of one built in place.
        build_lib, folder = Path(self.build_lib), self._built()
        if folder.resolve() != self._in_place().resolve():  # `--build-lib` may be the source tree
            for old in {folder, *filter(is_bundle, build_lib.rglob(FOLDER))}:
                shutil.rmtree(old, ignore_errors=True)
        for old in self._autoload_files():
            old.unlink()
        name, version = self.distribution.get_name(), self.distribution.get_version()
        files = {path.relative_to(build_lib): path for path in files_in(build_lib)}
        distribution = api.Distribution(name, version, self._package(), files, self._entry_points())
        built = console.build(self.project, folder, api.Purpose.WHEEL, distribution=distribution)
        self.written = [(folder / name).relative_to(build_lib).as_posix() for name in built.files]
        if self.project.config.autoload:
            for name, content in api.autoload_files(self._package()).items():
                (build_lib / name).write_bytes(content)
                self.written.append(name)

    def _build_in_place(self) -> None:
        from ... import api, console
        from ..editable import editable_files

        folder, autoload = self._in_place(), self.project.config.autoload
        console.build(self.project, folder, api.Purpose.EDITABLE)
        install: Any = self.get_finalized_command("install")
        files = editable_files(self.distribution.get_name(), self._package(), folder, autoload)
        for name, content in files.items():
            Path(install.install_lib, name).write_bytes(content)  # the editable wheel's root

    def get_source_files(self) -> list[str]:
        from ... import api, console

        with _one_message():
            found = api.source_files(self.project, for_sdist="sdist" in self.distribution.commands)
        console.warn_all(found.warnings)
        # setuptools tells files apart by their spelling.
        return [os.path.normpath(path) for path in found.paths]

    def get_outputs(self) -> list[str]:
        from ...plan.folders import files_in

        if self.editable_mode:
            return list(self.get_output_mapping())
        return list(map(str, [*files_in(self._built()), *self._autoload_files()]))

    def get_output_mapping(self) -> dict[str, str]:
        from ...plan.folders import files_in

        if not self.editable_mode:
            return {}
        source, built = self._in_place(), self._built()
        return {str(built / path.relative_to(source)): str(path) for path in files_in(source)}

    def _entry_points(self) -> str:
        """Return entry_points.txt. setup() takes its text, or a text or a list for each group."""
        given = getattr(self.distribution, "entry_points", None) or ""
        if isinstance(given, str):
            return given
        lines = []
        for group, points in given.items():
            lines.append(f"[{group}]")
            lines += [points] if isinstance(points, str) else points
        return "\n".join(lines)

    def _autoload_files(self) -> list[Path]:
        patterns = ("*.clkernels.pth", "*.clkernels.start", "_clkernels_auto_*.py")
        return [path for pattern in patterns for path in Path(self.build_lib).glob(pattern)]

    def _packages(self) -> Packages:
        from ...plan.package import Packages

        build_py: Any = self.get_finalized_command("build_py")
        # Some projects list "mypkg/sub", which setuptools happens to accept.
        names = [name.replace("/", ".") for name in build_py.packages or []]
        project_name = self.distribution.get_name()
        return Packages(project_name, names, lambda name: Path(build_py.get_package_dir(name)))

    def _package(self) -> str:
        return self.project.package(self._packages())

    def _built(self) -> Path:
        return Path(self.build_lib, *self._package().split("."), FOLDER)

    def _in_place(self) -> Path:
        return self.project.bundle_in_place(self._packages())
