"""A project, as read once for all the steps of a build."""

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
        """`document` is its pyproject.toml, if the caller has read that already."""
        document = pyproject.read(root) if document is None else document
        if (found := dig(document, "tool", "clkernels")) is None:
            raise ConfigError(TABLE, pyproject.misspelt_table(document) or f"{root}/pyproject.toml has no such table")
        return cls(environment.overridden(table.parse(found, root.resolve())), document)

    @cached_property
    def prebuilt(self) -> PrebuiltFolders:
        return PrebuiltFolders(self.config)

    def package(self, packages: Packages) -> str:
        """Which of its packages gets the bundle."""
        return package.choose(self.config, packages)

    def bundle_in_place(self, packages: Packages | None = None) -> Path:
        """The bundle's folder in the source tree. Without a backend's word, the packages are looked for on disk."""
        packages = packages or package.on_disk(self.config, self.document)
        return packages.folder_of(self.package(packages)) / FOLDER
