"""Reads a bundle's files, and checks each against the manifest before it is used."""

import json
import os
import zlib
from functools import cached_property
from typing import Any

from .manifest import MANIFEST, File, Manifest, ProgramEntry, checksum, damaged


class Bundle:
    def __init__(self, folder: str, archive: str | None = None) -> None:
        """Open a folder, which may lie inside the zip file `archive`."""
        self.path, self._archive = folder, archive
        # A strict editable install links each file, but not those that `clkernels build` adds. So
        # follow the links to their bundle, unless they lead into a store of files by content.
        real = os.path.dirname(os.path.realpath(os.path.join(folder, MANIFEST)))
        if all(os.path.exists(os.path.join(real, name)) for name in (MANIFEST, "report.json")):
            self.path = real
        self.reported_damage: set[str] = set()  # each is a warning only once
        try:
            self.manifest = Manifest(self._read(MANIFEST), self.path)
        except (OSError, ValueError, RecursionError) as error:
            raise damaged(self.path, MANIFEST, error) from None

    def content(self, file: File) -> bytes:
        """Return the bytes of a file. Raises BundleError unless it is whole."""
        for part in file.path.split("/"):
            if part in ("", ".", "..") or "\\" in part or ":" in part:
                problem = f"it names {file.path}, which is outside the bundle"
                raise damaged(self.path, MANIFEST, problem)
        try:
            content = self._read(file.path)
        except (OSError, ValueError) as error:
            raise damaged(self.path, file.path, error) from None
        if checksum(content) != file.sha256:
            raise damaged(self.path, file.path, "its checksum differs")
        return content

    @cached_property
    def recorded(self) -> dict[str, dict[str, Any]]:
        """Return the "texts", "links", "options" and "forced" of each recorded program, by key."""
        return dict(json.loads(self.content(self.manifest.texts))) if self.manifest.texts else {}

    @cached_property
    def report(self) -> dict[str, Any]:
        """Return each program's "label", and its "kernels" for each target, by its key."""
        return dict(json.loads(self.content(self.manifest.report)))

    def texts(self, program: ProgramEntry) -> dict[str, str]:
        """Return a program's files, by name."""
        return {name: self.content(file).decode() for name, file in program.files.items()}

    def editable_root(self) -> str | None:
        """Return the project's folder, if the bundle was built in place and is still there."""
        if not self.manifest.project:
            return None
        from .source.editable import project_root

        return project_root(self.path, self.manifest.project)

    def _read(self, name: str) -> bytes:
        path = os.path.join(self.path, name)
        if not self._archive:
            with open(path, "rb") as file:
                return file.read()
        import zipfile

        try:
            with zipfile.ZipFile(self._archive) as archive:
                return archive.read(os.path.relpath(path, self._archive).replace(os.sep, "/"))
        except (KeyError, zipfile.BadZipFile, zlib.error) as error:
            raise OSError(str(error)) from None
