"""The `build_clkernels` command.

setuptools imports every registered command for every project, so this one imports the build only when used.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from setuptools import Command
from setuptools.errors import CompileError

from .errors import ConfigError, Error
from .report import warn
from .runtime.api import FOLDER
from .runtime.variants import suggest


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
        from . import config

        self.set_undefined_options("build_py", ("build_lib", "build_lib"))
        with _one_message():
            self.config = config.load(Path(self.distribution.src_root or os.curdir))

    def run(self) -> None:
        from dataclasses import replace

        from . import build, layout, prebuilt

        with _one_message():
            bundles = prebuilt.find(self.config, must_match=not self.editable_mode)
            if self.editable_mode:
                sources_only = replace(self.config, devices=(), require_binaries=False)
                # Binaries from an earlier `clkernels build` stay, as far as they are still right.
                earlier = [self._in_place()] * layout.is_bundle(self._in_place())
                build.build(sources_only, self._in_place(), bundles + earlier, in_place=True, editable=True)
                return
            # Whatever is in build/lib ships: an earlier build's bundle, or a copy of one built in place.
            for old in {self._built(), *filter(layout.is_bundle, Path(self.build_lib).rglob(FOLDER))}:
                shutil.rmtree(old, ignore_errors=True)
            build.build(self.config, self._built(), bundles)

    def get_source_files(self) -> list[str]:
        """What an sdist needs in order to give the same wheel."""
        from .plan import make_plan
        from .runtime.text.tree import pyopencl_folders

        root, for_sdist = self.config.root, "sdist" in self.distribution.commands
        with _one_message():
            paths = make_plan(self.config, recordings_optional=not for_sdist).inputs | self.prebuilt_files(for_sdist)
        files = []
        for path in sorted(filter(Path.is_file, paths)):
            plain = Path(os.path.abspath(path))  # which, through a link, may be another file or none
            if any(plain.is_relative_to(folder) for folder in pyopencl_folders()):
                continue
            if plain.is_relative_to(root) and plain.exists() and plain.samefile(path):
                files.append(plain.relative_to(root).as_posix())
            elif for_sdist:
                warn(f"the sdist lacks {path.resolve()}, which is outside the project")
        return files

    def prebuilt_files(self, must_match: bool = False) -> set[Path]:
        from . import prebuilt

        return {path for folder in prebuilt.find(self.config, must_match) for path in _files(folder)}

    def get_outputs(self) -> list[str]:
        return list(self.get_output_mapping()) if self.editable_mode else list(map(str, _files(self._built())))

    def get_output_mapping(self) -> dict[str, str]:
        if not self.editable_mode:
            return {}
        source, built = self._in_place(), self._built()
        return {str(built / path.relative_to(source)): str(path) for path in _files(source)}

    def _package(self) -> str:
        from .layout import only_package

        packages = self._build_py().packages or []
        # A namespace is shared with other distributions, so it gets the bundle only if there is nothing else.
        regular = [name for name in packages if Path(self._build_py().get_package_dir(name), "__init__.py").exists()]
        package = self.config.package or only_package(regular or packages)
        if not any(f"{name}.".startswith(f"{package}.") for name in packages):
            hint = suggest(package, packages) or f". It has: {', '.join(packages) or 'none'}."
            raise ConfigError("tool.clkernels.package", f'the project has no package "{package}"{hint}')
        return package

    def _built(self) -> Path:
        return Path(self.build_lib, *self._package().split("."), FOLDER)

    def _in_place(self) -> Path:
        return Path(self._build_py().get_package_dir(self._package()), FOLDER)

    def _build_py(self) -> Any:
        return self.get_finalized_command("build_py")


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
