"""Reads a project once for all the steps of a build."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from .errors import ConfigError
from .plan import package
from .plan.package import Packages
from .plan.prebuilt import PrebuiltFolders
from .runtime.api import FOLDER
from .settings import environment, pyproject, table
from .settings.config import Config
from .settings.pyproject import TABLE, dig


@dataclass(frozen=True)
class Project:
    config: Config
    document: dict[str, Any] = field(default_factory=dict)  # all of pyproject.toml

    @classmethod
    def read(cls, root: Path, document: dict[str, Any] | None = None) -> Project:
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
            raise ConfigError(
                "--version", "the project's version is dynamic, so give the pack's here"
            )
        return str(dig(self.document, "project", "version") or "1.0")

    def package(self, packages: Packages) -> str:
        """Return the name of the package that gets the bundle."""
        return package.choose(self.config, packages)

    def bundle_in_place(self, packages: Packages | None = None) -> Path:
        """Return the bundle's folder in the source tree. `packages` default to those on disk."""
        packages = packages or package.on_disk(self.config, self.document)
        return packages.folder_of(self.package(packages)) / FOLDER
