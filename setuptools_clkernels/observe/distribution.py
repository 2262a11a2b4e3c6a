"""Lays a project out as its wheel would be installed, for the commands that a build runs."""

import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from ..bundle.pack import importable
from ..bundle.write import write_files
from ..errors import ConfigError
from ..plan import package as packages
from ..plan.folders import files_in
from ..runtime.api import FOLDER
from ..settings.config import Config
from ..settings.pyproject import dig

SCRIPTS = ".scripts"  # the folder, within an installation, that goes on PATH


@dataclass(frozen=True)
class Distribution:
    """What a build is about to ship, apart from the bundle."""

    name: str
    version: str
    package: str | None  # the one that gets the bundle
    files: Mapping[Path, Path]  # each file on disk, by its path in the wheel
    entry_points: str = ""  # the text of entry_points.txt

    @classmethod
    def from_source_tree(cls, config: Config, pyproject: dict[str, Any]) -> "Distribution":
        """Take the packages as they lie in the project, for a build that has no backend."""
        found = packages.on_disk(config, pyproject)
        files: dict[Path, Path] = {}
        chosen = None
        # With --out, a project need not have a package, nor say which one gets the bundle.
        with suppress(ConfigError):
            for name in found.names:
                folder, parts = found.folder_of(name), _import_name(name).split(".")
                while len(parts) > 1 and (folder.parent / "__init__.py").exists():
                    folder, parts = folder.parent, parts[:-1]
                files |= {Path(*parts, one.relative_to(folder)): one for one in files_in(folder)}
            chosen = _import_name(packages.choose(config, found))
        version = str(dig(pyproject, "project", "version") or "0")
        keys = ("scripts", "gui-scripts", "entry-points")
        entry_points = entry_points_text(*(dig(pyproject, "project", key) or {} for key in keys))
        return cls(found.project_name, version, chosen, files, entry_points)

    def install(self, folder: Path, bundle: Mapping[str, bytes]) -> None:
        """Copy the files to `folder`, with the files of a bundle, the metadata and the scripts."""
        folder.mkdir()
        for path, source in self.files.items():
            if FOLDER not in path.parts:
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source, folder / path)
        if self.package:
            write_files(folder.joinpath(*self.package.split("."), FOLDER), bundle)
        if not importable(self.name).isidentifier():
            return
        # Many packages ask importlib.metadata for their version or plugins as they are imported.
        info = folder / f"{importable(self.name)}.dist-info"
        headers = f"Metadata-Version: 2.1\nName: {self.name}\nVersion: {self.version}\n"
        write_files(info, {"METADATA": headers.encode()})
        write_files(info, {"entry_points.txt": self.entry_points.encode()})
        for point in metadata.PathDistribution(info).entry_points:
            if point.group in ("console_scripts", "gui_scripts"):
                _write_script(folder / SCRIPTS, point)


def entry_points_text(scripts: Any, gui_scripts: Any, groups: Any) -> str:
    """Return entry_points.txt for these three tables of [project]."""
    lines = []
    for group, points in {"console_scripts": scripts, "gui_scripts": gui_scripts, **groups}.items():
        lines += [f"[{group}]", *(f"{name} = {value}" for name, value in points.items())]
    return "\n".join(lines)


def _write_script(folder: Path, point: metadata.EntryPoint) -> None:
    code = (
        f"import sys; from importlib.metadata import EntryPoint; sys.argv[0] = {point.name!r}; "
        f"sys.exit(EntryPoint('', {point.value!r}, '').load()())"
    )
    name, command = Path(point.name).name, [sys.executable, "-c", code]
    if sys.platform == "win32":
        name, text = f"{name}.cmd", f"@{subprocess.list2cmdline(command)} %*"
    else:
        text = f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'
    write_files(folder, {name: text.encode()})
    (folder / name).chmod(0o755)


def _import_name(found: str) -> str:
    """Drop a folder that by custom holds packages, and is not a namespace itself."""
    return re.sub(r"^(python|lib)\.", "", found)
