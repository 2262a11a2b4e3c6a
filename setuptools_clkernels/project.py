"""Reads a project once for all the steps of a build."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any

from .errors import ConfigError
from .plan import package, patterns
from .plan.folders import files_in
from .plan.package import Packages
from .runtime.api import FOLDER
from .settings import environment, pyproject, table
from .settings.config import Config
from .settings.pyproject import TABLE, dig


class PrebuiltFolders:
    """The bundles from other machines that the table's `prebuilt` names."""

    def __init__(self, config: Config) -> None:
        self._root = root = config.root
        self._by_pattern = {}
        for pattern in config.prebuilt:
            found = [root / path for path in patterns.matches(root, pattern)]
            self._by_pattern[pattern] = list(filter(Path.is_dir, found))

    def present(self) -> list[Path]:
        return list(dict.fromkeys(chain(*self._by_pattern.values())))

    def required(self) -> list[Path]:
        """Return the folders, and refuse a pattern that matches nothing."""
        for pattern, folders in self._by_pattern.items():
            if not folders:
                advice = "Make such a bundle with `clkernels build --out`."
                raise patterns.no_match(self._root, f"{TABLE}.prebuilt", pattern, advice)
        return self.present()

    @cached_property
    def files(self) -> set[Path]:
        return {path for folder in self.present() for path in files_in(folder)}

    def would_include(self, folder: Path) -> bool:
        relative = PurePosixPath(Path(os.path.relpath(folder, self._root)).as_posix())
        return any(relative.match(os.path.normpath(pattern)) for pattern in self._by_pattern)


@dataclass(frozen=True)
class Project:
    config: Config
    document: dict[str, Any] = field(default_factory=dict)  # all of pyproject.toml

    @classmethod
    def read(cls, root: Path, document: dict[str, Any] | None = None) -> "Project":
        """Read the project in `root`. `document` is its pyproject.toml, if already parsed."""
        document = pyproject.read(root) if document is None else document
        found = dig(document, "tool", "clkernels")
        if found is None:
            hint = pyproject.misspelt_table(document)
            raise ConfigError(TABLE, hint or f"{root}/pyproject.toml has no such table")
        return cls(environment.overridden(table.parse(found, root.resolve())), document)

    @cached_property
    def prebuilt(self) -> PrebuiltFolders:
        return PrebuiltFolders(self.config)

    def version(self) -> str:
        if "version" in (dig(self.document, "project", "dynamic") or ()):
            problem = "the project's version is dynamic, so give the pack's here"
            raise ConfigError("--version", problem)
        return str(dig(self.document, "project", "version") or "1.0")

    def package(self, packages: Packages) -> str:
        """Return the name of the package that gets the bundle."""
        return package.choose(self.config, packages)

    def bundle_in_place(self, packages: Packages | None = None) -> Path:
        """Return the bundle's folder in the source tree. `packages` default to those on disk."""
        packages = packages or package.on_disk(self.config, self.document)
        return packages.folder_of(self.package(packages)) / FOLDER
