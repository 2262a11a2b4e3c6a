"""Defines the build hook behind [tool.hatch.build.hooks.clkernels].

hatchling imports every installed plugin as soon as a project uses any, so this one imports the
build only when it is used:
https://github.com/pypa/hatch/blob/hatchling-v1.32.0/backend/src/hatchling/plugin/manager.py
"""

from __future__ import annotations

import atexit
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hatchling.__about__ import __version__ as hatchling_version
from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.builders.wheel import WheelBuilder
from hatchling.plugin import hookimpl
from packaging.version import Version

if TYPE_CHECKING:
    from ..api import Packages, Project

_TABLE = "tool.hatch.build.hooks.clkernels"


class _Selected(NamedTuple):
    """Describes a file that hatchling is about to pack."""

    source: Path
    target: Path  # within the wheel or the sdist


class KernelsHook(BuildHookInterface):  # type: ignore[misc]
    PLUGIN_NAME = "clkernels"

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        from .. import api, console

        self._cleanup = ExitStack()
        atexit.register(self._cleanup.close)  # hatchling does not call `finalize` after a failure
        if self.target_name not in ("sdist", "wheel"):
            return
        try:
            self._check_setup()
            project = api.Project.read(Path(self.root))
            if self.target_name == "sdist":
                self._add_to_sdist(project, build_data)
            elif version == "editable":
                self._build_in_place(project, build_data)
            else:
                self._add_to_wheel(project, build_data)
        except api.Error as error:
            console.warn_before(error)
            raise SystemExit(f"error: {error}") from None  # anything else would end in a traceback

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        from .. import api, console

        self._cleanup.close()
        if self.target_name == "wheel":
            console.warn_all(api.size_warnings(Path(artifact_path)))

    def _check_setup(self) -> None:
        from ..errors import ConfigError
        from ..settings.keys import PROJECT_KEYS, SETTING_KEYS

        if Version(hatchling_version) < Version("1.20"):  # where `_leave_out` can't be relied on
            problem = f'hatchling {hatchling_version} is too old. Require "hatchling>=1.20".'
            raise ConfigError(_TABLE, problem)
        for key in self.config:
            if key in PROJECT_KEYS or key in SETTING_KEYS:
                problem = f'"{key}" has no effect here. Move it to [tool.clkernels].'
                raise ConfigError(_TABLE, problem)

    def _add_to_sdist(self, project: Project, build_data: dict[str, Any]) -> None:
        from .. import api, console

        selected = self._selected(build_data)
        named = api.source_files(project, for_sdist=True)
        shipped = [*named.paths, *(os.path.relpath(file.source, self.root) for file in selected)]
        in_wheel = set()  # a wheel from this sdist would take these, so `record` must not add them
        if project.config.record:
            in_wheel = {Path(one.path) for one in WheelBuilder(self.root).recurse_included_files()}

        def is_excluded(path: str) -> bool:
            return self.build_config.path_is_excluded(path) or Path(self.root, path) in in_wheel

        more = api.files_for_record(project, shipped, is_excluded)
        console.warn_all(named.warnings + more.warnings)
        needed = {Path(self.root, path): path for path in named.paths + more.paths}
        in_bundles = [file for file in selected if api.FOLDER in file.target.parts]
        self._leave_out([file for file in in_bundles if file.source not in needed])
        for source in needed.keys() - {file.source for file in selected}:
            build_data["force_include"][str(source)] = needed[source]

    def _add_to_wheel(self, project: Project, build_data: dict[str, Any]) -> None:
        from .. import api, console

        selected = self._selected(build_data)
        bundles = _in_bundles(project, selected)
        package = project.package(self._packages(set(selected) - bundles))
        self._leave_out(list(bundles))
        folder = self._temporary_folder() / api.FOLDER
        files = {file.target: file.source for file in selected if file not in bundles}
        core = self.metadata.core
        points = api.entry_points_text(core.scripts, core.gui_scripts, core.entry_points)
        distribution = api.Distribution(core.name, self.metadata.version, package, files, points)
        built = console.build(project, folder, api.Purpose.WHEEL, distribution=distribution)
        # One by one: in a whole folder, hatchling would skip the paths that were just left out.
        for name in built.files:
            target = Path(*package.split("."), api.FOLDER, name)
            self._include(build_data["force_include"], folder / name, target)
        if project.config.autoload:
            self._include_texts(build_data["force_include"], api.autoload_files(package))

    def _build_in_place(self, project: Project, build_data: dict[str, Any]) -> None:
        from .. import api, console
        from .editable import editable_files

        selected = self._selected(build_data)
        packages = self._packages(set(selected) - _in_bundles(project, selected))
        folder = project.bundle_in_place(packages)
        console.build(project, folder, api.Purpose.EDITABLE)
        name, package = self.metadata.core.name, project.package(packages)
        # Once `force_include_editable` holds anything, hatchling ignores other forced files:
        # https://github.com/pypa/hatch/blob/hatchling-v1.32.0/backend/src/hatchling/builders/wheel.py#L886
        forced = build_data["force_include_editable"] or build_data["force_include"]
        self._include_texts(forced, editable_files(name, package, folder, project.config.autoload))

    def _selected(self, build_data: dict[str, Any]) -> list[_Selected]:
        """Return the files that hatchling is going to pack, with those of earlier hooks.

        Hooks are not told these, so this takes the builder's own steps:
        https://github.com/pypa/hatch/blob/hatchling-v1.32.0/backend/src/hatchling/builders/plugin/interface.py
        """
        config = self.build_config
        with config.set_build_data(build_data):
            # A later hook may be yet to write some of the forced files.
            forced = config.get_force_include()
            existing = {source: forced[source] for source in filter(os.path.exists, forced)}
            files = list(config.builder.recurse_selected_project_files())
            files += config.builder.recurse_forced_files(existing)
        return [_Selected(Path(file.path), Path(file.distribution_path)) for file in files]

    def _packages(self, files: set[_Selected]) -> Packages:
        from ..api import Packages

        folders: dict[str, Path] = {}
        # Several folders can make up one package. Its own is the one with its __init__.py.
        by_depth = sorted(files, key=lambda file: (len(file.target.parts), file))
        for file in sorted(by_depth, key=lambda file: file.target.name != "__init__.py"):
            for target, source in zip(file.target.parents[:-1], file.source.parents, strict=False):
                if all(part.isidentifier() for part in target.parts):
                    folders.setdefault(".".join(target.parts), source)
        return Packages(self.metadata.core.name, sorted(folders), folders.__getitem__)

    def _leave_out(self, files: list[_Selected]) -> None:
        """Reserve the files' paths, which hatchling then skips. A hook can't add to `exclude`.

        https://github.com/pypa/hatch/blob/hatchling-v1.32.0/backend/src/hatchling/builders/config.py#L104
        """
        self.build_config.build_reserved_paths.update(str(file.target) for file in files)

    def _include(self, forced: dict[str, str], source: Path, target: Path) -> None:
        """Add a file as `target`, although hatchling applies `sources` to forced files too.

        https://github.com/pypa/hatch/blob/hatchling-v1.32.0/backend/src/hatchling/builders/config.py#L740
        """

        from ..errors import ConfigError

        config, wanted = self.build_config, str(target)
        before_renaming = [old + wanted.removeprefix(new) for old, new in config.sources.items()]
        for path in [wanted, *before_renaming]:
            if config.get_distribution_path(path) == wanted:
                forced[str(source)] = path
                return
        remedy = "Have it rename folders, not the root."
        raise ConfigError(_TABLE, f'hatchling\'s "sources" would move {target}. {remedy}')

    def _include_texts(self, forced: dict[str, str], files: dict[str, bytes]) -> None:
        folder = self._temporary_folder()
        for name, content in files.items():
            (folder / name).write_bytes(content)
            self._include(forced, folder / name, Path(name))

    def _temporary_folder(self) -> Path:
        return Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="clkernels-")))


def _in_bundles(project: Project, files: list[_Selected]) -> set[_Selected]:
    """Return the files of in-place and prebuilt bundles. A wheel has only the one made for it."""

    from ..api import FOLDER

    prebuilt = project.prebuilt.present()
    found = {file for file in files if any(map(file.source.is_relative_to, prebuilt))}
    return found | {file for file in files if FOLDER in file.target.parts}


@hookimpl  # type: ignore[untyped-decorator]
def hatch_register_build_hook() -> type[KernelsHook]:
    return KernelsHook
