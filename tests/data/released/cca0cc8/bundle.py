"""Reads a bundle's files, and checks each against the manifest before it is used."""

from __future__ import annotations

import json
import os
import sys
import zlib
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from . import variants
from .checksums import checksum, quick_checksum
from .errors import BundleError, UsageError
from .manifest import FORMAT, MANIFEST, File, Manifest, NewerFormat, Program

if TYPE_CHECKING:
    from .text.tree import Tree


class Variant:
    """A declared program with all its defines settled. `key` is None if the build had no such variant."""

    def __init__(self, label: str, program: Program, defines: dict[str, str], key: str | None) -> None:
        self.label, self.program, self.defines, self.key = label, program, defines, key


class Recorded:
    """A recorded program, as its caller built it."""

    def __init__(self, entry: dict[str, Any]) -> None:
        from .text.tree import TEXT, Tree

        self.tree = Tree([TEXT], entry["texts"], entry["links"])
        self.options: list[str] = entry["options"]  # the caller's own
        self.forced: list[str] = entry["forced"]  # those that pyopencl added, from PYOPENCL_BUILD_OPTIONS


class Bundle:
    def __init__(self, place: str, read: Callable[[str], bytes]) -> None:
        """`read` gives the content of a file by its path within the bundle, or raises OSError."""
        self.place, self._read = place, read
        try:
            self.manifest = Manifest(read(MANIFEST))
        except (OSError, ValueError) as error:
            raise self._damaged(MANIFEST, error) from None
        except NewerFormat as newer:
            raise BundleError(
                f"{place} has format {newer}, which is newer than format {FORMAT} of this runtime. "
                "Upgrade setuptools-clkernels, or reinstall the package."
            ) from None

    @classmethod
    def open(cls, folder: str, archive: str | None = None) -> Bundle:
        """Open a folder, which may lie inside the zip file `archive`."""
        if archive:
            inside = os.path.relpath(folder, archive).replace(os.sep, "/")
            return cls(folder, lambda name: _read_zipped(archive, f"{inside}/{name}"))
        # A strict editable install links each file, and `clkernels build` adds files that it has no link to.
        folder = os.path.dirname(os.path.realpath(os.path.join(folder, MANIFEST)))
        return cls(folder, lambda name: _read_file(os.path.join(folder, name)))

    def content(self, file: File, crc32: int | None = None) -> bytes:
        """A file, if it is whole. A matching `crc32` spares the SHA-256."""
        if any(part in ("", ".", "..") or "\\" in part or ":" in part for part in file.path.split("/")):
            raise self._damaged(MANIFEST, f"it names {file.path}, which is outside the bundle")
        try:
            content = self._read(file.path)
        except (OSError, ValueError) as error:
            raise self._damaged(file.path, error) from None
        vouched = crc32 is not None and (len(content), quick_checksum(content, file.sha256)) == (file.size, crc32)
        if not vouched and checksum(content) != file.sha256:
            raise self._damaged(file.path, "its checksum differs")
        return content

    def variant(self, name: str, given: Mapping[str, object]) -> Variant:
        programs = self.manifest.programs
        if name not in programs:
            listed = ", ".join(sorted(programs)) or "recorded programs only"
            advice = " After adding a file, run `clkernels build`." if self.manifest.project else ""
            raise UsageError(
                f'no program is named "{name}"{variants.suggest(str(name), programs)}. '
                f"The bundle has: {listed}.{advice}"
            )
        program = programs[name]
        defines = variants.select(name, program.variants, given)
        key = program.keys[program.variants.index(defines)] if defines in program.variants else None
        return Variant(variants.label(name, defines, given), program, defines, key)

    def listed_variants(self) -> list[Variant]:
        found = []
        for name, program in sorted(self.manifest.programs.items()):
            varying = variants.axes(program.variants)
            for defines, key in zip(program.variants, program.keys, strict=True):
                found.append(Variant(variants.label(name, defines, varying), program, defines, key))
        return found

    @cached_property
    def recorded(self) -> dict[str, Recorded]:
        """By key. Only explanations need these. A bundle of release 0.1 has none."""
        entries = json.loads(self.content(self.manifest.texts)) if self.manifest.texts else {}
        return {key: Recorded(entry) for key, entry in entries.items()}

    @cached_property
    def key_prefixes(self) -> set[str]:
        """How the keys begin, for each known text, and for each known text with its options."""
        from .text.keys import STEM_DIGITS, TEXT_DIGITS

        keys = (*self.manifest.binaries, *self.manifest.aliases)
        return {key[:digits] for key in keys for digits in (TEXT_DIGITS, STEM_DIGITS)}

    def live_root(self) -> str | None:
        """The project's folder, if this bundle was built in place and is still there."""
        if not self.manifest.project:
            return None
        from .live import project_root

        return project_root(self.place, self.manifest.project)

    def source(self, variant: Variant) -> str:
        from .text.flatten import flatten
        from .text.options import options_in_force
        from .text.tree import DiskTree

        program, root = variant.program, self.live_root()
        tree = DiskTree.of_files(root, program.live_sources, program.live_include_dirs) if root else self.tree(program)
        return flatten(tree, variant.defines, options_in_force(program.options)[0])

    def tree(self, program: Program) -> Tree:
        """A program's files as they were shipped."""
        from .text.tree import Tree

        texts = {name: self.content(file).decode() for name, file in program.files.items()}
        return Tree(program.sources, texts, program.links)

    def _damaged(self, name: str, cause: object) -> BundleError:
        if isinstance(cause, OSError):
            cause = cause.strerror or cause
        remedy = "Reinstall the package, or build the bundle again."
        if getattr(sys, "frozen", False):
            remedy = f"Freeze the application again, with PyInstaller's --collect-data {__name__.partition('.')[0]}."
        return BundleError(f"{os.path.join(self.place, name)} is missing or damaged ({cause}). {remedy}")


def _read_file(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _read_zipped(archive: str, member: str) -> bytes:
    import zipfile

    try:
        with zipfile.ZipFile(archive) as file:
            return file.read(member)
    except (KeyError, zipfile.BadZipFile, zlib.error) as error:
        raise OSError(str(error)) from None
