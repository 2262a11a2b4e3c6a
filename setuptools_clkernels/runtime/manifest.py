"""Reads a bundle: its manifest, and its files, each checked against the manifest before use."""

from __future__ import annotations

import os
import types
import zlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from . import variants
from .errors import BundleError, UsageError
from .identity import Identity, differences, preference

if TYPE_CHECKING:
    from typing import TypedDict

    from .text.tree import Tree

    class Binary(TypedDict):
        device: str
        tier: str
        recipe: str
        file: str
        size: int
        sha256: str
        crc32: int


MANIFEST = "manifest.json"
GENERATOR = "setuptools-clkernels"
FORMAT = 1
REMEDY = "Reinstall the package, or build the bundle again."


class Variant:
    """A declared program with all its defines settled. `key` is None if the build had no such variant."""

    def __init__(self, name: str, entry: dict[str, Any], given: Mapping[str, object]) -> None:
        known = [variant["defines"] for variant in entry["variants"]]
        self.name, self.entry = name, entry
        self.options: list[str] = entry["options"]
        self.defines = variants.select(name, known, given)
        self.label = variants.label(name, self.defines, given)
        self.key: str | None = None
        if self.defines in known:
            self.key = entry["variants"][known.index(self.defines)]["key"]


def checksum(content: bytes) -> str:
    import hashlib

    return hashlib.sha256(content).hexdigest()


def quick_checksum(content: bytes, sha256: str) -> int:
    """A CRC of a file and its SHA-256, which stands in for the latter at load.

    Importing hashlib alone would add a tenth to a small package's time to first result.
    """
    return zlib.crc32(content, zlib.crc32(ascii(sha256).encode()))


def seal(entry: Mapping[str, object]) -> int:
    """The checksum of a program's entry: a flipped digit in a define would be a wrong answer.

    The entry must be as JSON gives it back, with lists for tuples.
    """
    return zlib.crc32(ascii({**entry, "seal": None}).encode())


class Bundle:
    def __init__(self, place: str, read: Callable[[str], bytes]) -> None:
        """`read` gives the content of a file by its path within the bundle, or raises OSError."""
        self.place, self._read = place, read
        try:
            manifest = _parse(read(MANIFEST))
            if manifest["generator"] != GENERATOR:
                raise ValueError("it is another tool's")
            if manifest["format"] > FORMAT:
                raise BundleError(
                    f"{place} has format {manifest['format']}, which is newer than format {FORMAT} of this "
                    "runtime. Upgrade setuptools-clkernels, or reinstall the package."
                )
            self.devices: dict[str, dict[str, Any]] = {**manifest["devices"]}
            self.programs: dict[str, dict[str, Any]] = {**manifest["programs"]}
            self.recorded: dict[str, str] = {**manifest["recorded"]}
            self.aliases: dict[str, str] = {**manifest["aliases"]}
            self.binaries: dict[str, list[Binary]] = {**manifest["binaries"]}
            self.report: dict[str, str] = {**manifest["report"]}
            self.project: dict[str, str] = {**manifest["project"]}
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise self.damaged(MANIFEST, error) from None

    @classmethod
    def open(cls, folder: str, archive: str | None = None) -> Bundle:
        """Open a folder, which may lie inside the zip file `archive`."""
        if archive:
            inside = os.path.relpath(folder, archive).replace(os.sep, "/")
            return cls(folder, lambda name: _read_zipped(archive, f"{inside}/{name}"))
        # A strict editable install links each file, and `clkernels build` adds files that it has no link to.
        folder = os.path.dirname(os.path.realpath(os.path.join(folder, MANIFEST)))
        return cls(folder, lambda name: _read_file(os.path.join(folder, name)))

    def damaged(self, name: str, cause: object) -> BundleError:
        if isinstance(cause, KeyError):
            cause = f"it lacks {cause}"
        elif isinstance(cause, OSError):
            cause = cause.strerror or cause
        return BundleError(f"{os.path.join(self.place, name)} is missing or damaged ({cause}). {REMEDY}")

    def content(self, entry: Mapping[str, Any], quick: bool = False) -> bytes:
        """The file that a manifest entry names, if it is whole."""
        name = str(entry.get("file"))
        if any(part in ("", ".", "..") or "\\" in part or ":" in part for part in name.split("/")):
            raise self.damaged(MANIFEST, f"it names {name}, which is outside the bundle")
        try:
            content = self._read(name)
        except (OSError, ValueError) as error:
            raise self.damaged(name, error) from None
        sha256 = entry.get("sha256", "")
        vouched = quick and (len(content), quick_checksum(content, sha256)) == (entry.get("size"), entry.get("crc32"))
        if not vouched and checksum(content) != sha256:
            raise self.damaged(name, "its checksum differs")
        return content

    def names(self) -> list[str]:
        return sorted(self.programs)

    def entry(self, name: str) -> dict[str, Any]:
        if name not in self.programs:
            raise UsageError(
                f'no program is named "{name}"{variants.suggest(str(name), self.programs)}. '
                f"The bundle has: {', '.join(self.names()) or 'recorded programs only'}."
                + " After adding a file, run `clkernels build`."
                * bool(self.project)
            )
        entry = self.programs[name]
        if not isinstance(entry, dict) or entry.get("seal") != seal(entry):
            raise self.damaged(MANIFEST, f'the entry for "{name}" fails its checksum')
        return entry

    def variant(self, name: str, defines: Mapping[str, object]) -> Variant:
        return Variant(name, self.entry(name), defines)

    def live_root(self) -> str | None:
        """The project's folder, if this bundle was built in place and is still there."""
        if not self.project:
            return None
        from .live import project_root

        return project_root(self.place, self.project)

    def source(self, variant: Variant) -> str:
        from .text.flatten import flatten
        from .text.options import options_in_force

        return flatten(self._tree(variant.entry), variant.defines, options_in_force(variant.options)[0])

    def _tree(self, entry: Mapping[str, Any]) -> Tree:
        from .text.tree import DiskTree, Tree

        if root := self.live_root():
            return DiskTree.of_files(root, entry["live"]["sources"], entry["live"]["include_dirs"])
        files = entry["files"]
        texts = {name: self.content(file).decode() for name, file in files.items()}
        return Tree(entry["sources"], texts, {name: file["includes"] for name, file in files.items()})

    def match(self, key: str, here: Identity) -> tuple[list[Binary], str]:
        """The binaries of a program that fit a device, best first. If there are none, the reason."""
        fitting, nearest = [], []
        try:
            for binary in self.binaries.get(key, ()):
                device = self.devices[binary["device"]]
                built = device["identity"]
                if found := differences(built, here, binary["tier"]):
                    reason = f"the nearest binary is for {device['name']}, but {'; '.join(found)}"
                    nearest.append((built.get("driver") != here["driver"], len(found), reason))
                else:
                    fitting.append((preference(built, binary["tier"]), binary))
        except (KeyError, TypeError, AttributeError) as error:
            raise self.damaged(MANIFEST, error) from None
        if fitting:
            return [binary for _, binary in sorted(fitting, key=lambda pair: pair[0], reverse=True)], ""
        if nearest:
            return [], min(nearest)[-1]
        if self.devices:
            return [], "the build made no binary of this program for any device"
        return [], "the bundle has no binaries, as it was built for no device"


def _parse(content: bytes) -> Any:
    """`json.loads`, by way of its C scanner: importing the package takes as long as all our other work."""
    try:
        from _json import make_scanner

        hooks = {"object_hook": None, "object_pairs_hook": None, "parse_constant": float}
        settings: Any = types.SimpleNamespace(strict=True, parse_float=float, parse_int=int, **hooks)
        document, end = make_scanner(settings)(content.decode("ascii"), 0)
        if not content[end:].strip():
            return document
    except Exception:
        pass
    import json

    return json.loads(content)  # it says what is wrong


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
