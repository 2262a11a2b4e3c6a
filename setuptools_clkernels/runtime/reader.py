"""Reads a bundle's files, and checks each against the manifest before it is used."""

import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from .errors import BundleError, SourceError, UsageError
from .manifest import MANIFEST, Binary, DeclaredProgram, File, Manifest, checksum, damaged
from .source import variants
from .wording import suggest


class Variant:
    """Asks for a declared program with a value for each define. Unlisted ones have no key."""

    def __init__(self, label: str, program: DeclaredProgram, defines: dict[str, str]) -> None:
        self.label, self.program, self.defines = label, program, defines
        is_listed = defines in program.variants
        self.key = program.keys[program.variants.index(defines)] if is_listed else None
        self.assembled: Any = None  # kept, as a miss needs it several times


class Bundle:
    def __init__(self, folder: str, archive: str | None = None) -> None:
        """Open a folder, which may lie inside the zip file `archive`."""
        self.path, self._archive = folder if archive else _followed(folder), archive
        try:
            self.manifest = Manifest(self._read(MANIFEST), self.path)
        except (OSError, ValueError, RecursionError) as error:
            raise damaged(self.path, MANIFEST, error) from None

    def content(self, file: File) -> bytes:
        """Return the bytes of a file. Raises BundleError unless it is whole."""
        parts = file.path.split("/")
        if any(part in ("", ".", "..") or "\\" in part or ":" in part for part in parts):
            problem = f"it names {file.path}, which is outside the bundle"
            raise damaged(self.path, MANIFEST, problem)
        try:
            content = self._read(file.path)
        except (OSError, ValueError) as error:
            raise damaged(self.path, file.path, error) from None
        if checksum(content) != file.sha256:
            raise damaged(self.path, file.path, "its checksum differs")
        return content

    def variant(self, name: str, given: Mapping[str, object]) -> Variant:
        """Return the variant that a caller means. Raises UsageError if there can be none."""
        programs = self.manifest.programs
        if name not in programs:
            listed = ", ".join(sorted(programs)) or "recorded programs only"
            advice = " After adding a file, run `clkernels build`." if self.manifest.project else ""
            raise UsageError(
                f'no program is named "{name}"{suggest(str(name), programs)}. '
                f"The bundle has: {listed}.{advice}"
            )
        defines = variants.select(name, programs[name].variants, given)
        return Variant(variants.label(name, defines, given), programs[name], defines)

    def listed_variants(self) -> Iterator[Variant]:
        for name, program in sorted(self.manifest.programs.items()):
            varying = variants.axes(program.variants)
            for defines in program.variants:
                yield Variant(variants.label(name, defines, varying), program, defines)

    @cached_property
    def recorded(self) -> dict[str, dict[str, Any]]:
        """Return the "texts", "links", "options" and "forced" of each recorded program, by key."""
        return dict(json.loads(self.content(self.manifest.texts))) if self.manifest.texts else {}

    @cached_property
    def report(self) -> dict[str, Any]:
        """Return each program's "label", and its "kernels" for each target, by its key."""
        return dict(json.loads(self.content(self.manifest.report)))

    def kernels_of(self, binary: Binary) -> list[dict[str, Any]]:
        """Return what the compiler said of a binary's kernels when it was built."""
        return list(self.report[binary.key]["kernels"][binary.target_id])

    @cached_property
    def aliases(self) -> dict[str, str]:
        """Return the other keys that programs answer to, each with the program's own.

        Format 1 pasted headers in another way, so its variants answer to today's keys too.
        """
        from .source.keys import text_key

        aliases = dict(self.manifest.aliases)
        for variant in self.listed_variants() if self.manifest.format == 1 else ():
            with suppress(BundleError, SourceError):
                aliases[text_key(self.source(variant), variant.program.options)] = str(variant.key)
        return aliases

    @cached_property
    def key_prefixes(self) -> set[str]:
        """Return how the keys begin, for each known text, and for each with its options."""
        from .source.keys import STEM_DIGITS, TEXT_DIGITS

        keys = (*self.manifest.binaries, *self.aliases)
        return {key[:digits] for key in keys for digits in (TEXT_DIGITS, STEM_DIGITS)}

    def texts(self, program: DeclaredProgram) -> dict[str, str]:
        """Return a program's files, by name."""
        return {name: self.content(file).decode() for name, file in program.files.items()}

    def source(self, variant: Variant) -> str:
        """Return the text that the driver is given for a variant."""
        return variants.define_lines(variant.defines) + str(self.assembled(variant).text)

    @contextmanager
    def headers_on_disk(self, request: object) -> Iterator[list[str]]:
        """Give the -I options that a build of `request` from source needs besides its own."""
        tree = self.assembled(request).tree if isinstance(request, Variant) else None
        if tree:
            with tree.on_disk() as options:
                yield options
        else:
            yield []

    def assembled(self, variant: Variant) -> Any:
        """Return a variant's `Assembled`, from the project's files if the bundle is editable."""
        from .source.assemble import assemble_declared  # a hit has no need of it

        if variant.assembled is None:
            root = self.editable_root()
            texts = {} if root else self.texts(variant.program)
            variant.assembled = assemble_declared(variant.program, variant.defines, texts, root)
        return variant.assembled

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


def _followed(folder: str) -> str:
    """Return the folder that a bundle's files are links into, if that is a bundle too.

    A strict editable install links each file, and has no link to those that `clkernels build` adds.
    A store that names files by their content is no bundle, so there the links are read.
    """
    real = os.path.dirname(os.path.realpath(os.path.join(folder, MANIFEST)))
    has_both = all(os.path.exists(os.path.join(real, name)) for name in (MANIFEST, "report.json"))
    return real if has_both else folder
