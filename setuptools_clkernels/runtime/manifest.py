"""Parses a bundle's manifest. docs/formats.md describes its fields."""

import hashlib
import json
import os
import sys
import zlib
from collections import UserDict
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from .drivers.base import Target
from .errors import BundleError

MANIFEST = "manifest.json"
GENERATOR = "setuptools-clkernels"
FORMAT = 2  # format 1 has no trees and no dynamic binaries, and is read as it is

NATIVE = "native"
TIERS = {NATIVE: "binary", "cubin": "cubin", "ptx": "PTX"}  # the kinds of binary, as messages say

Match = tuple[str, dict[str, int]]  # a key, and the values to bind if its binaries are dynamic
T = TypeVar("T")


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def entry_checksum(entry: Mapping[str, object]) -> int:
    """Return the "seal" of a program's entry, as a flipped digit in a define is a wrong answer."""
    return zlib.crc32(ascii({**entry, "seal": None}).encode())


def damaged(folder: str, name: str, cause: object) -> BundleError:
    """Return the error for a file of the bundle in `folder`."""
    remedy = "Reinstall the package, or build the bundle again."
    if getattr(sys, "frozen", False):
        package = __name__.partition(".")[0]
        remedy = f"Freeze the application again, with PyInstaller's --collect-data {package}."
    cause = getattr(cause, "strerror", None) or cause
    return BundleError(f"{os.path.join(folder, name)} is missing or damaged ({cause}). {remedy}")


class File:
    def __init__(self, entry: object) -> None:
        self.path = _field(entry, "file", str)  # within the bundle
        self.size = _field(entry, "size", int)
        self.sha256 = _field(entry, "sha256", str)


class Binary:
    """One file of machine code or IR, for one program and one target."""

    def __init__(self, key: str, entry: Any, targets: dict[str, Target], release: str) -> None:
        self.key, self.release = key, release
        self.target_id = _field(entry, "device", str)
        self.target = _field(targets, self.target_id, Target)
        self.tier = _field(entry, "tier", str)
        self.settings_hash = _field(entry, "recipe", str)
        self.metadata: dict[str, Any] = dict(entry.get("metadata", {}))
        self.file = File(entry)
        if self.tier not in TIERS:
            raise ValueError(f'"{self.tier}" is not a tier')

    @property
    def withdrawn(self) -> str | None:
        """Return why it must not be used, if its release is known to have made wrong binaries."""
        if self.release not in ("", "0.3.0", "0.4.0"):
            return None
        from .drivers.withdrawn import why_withdrawn

        return why_withdrawn(self)


class ProgramEntry:
    """The manifest's entry for a program of the table, with its variants."""

    def __init__(self, entry: Any, known_keys: Mapping[str, object]) -> None:
        if _field(entry, "seal", int) != entry_checksum(entry):
            raise ValueError("the entry of a program fails its checksum")
        # It is as the build wrote it, so its fields need no further check.
        self.main: list[str] = entry["sources"]
        self.files = {name: File(file) for name, file in entry["files"].items()}
        self.links = {name: file["includes"] for name, file in entry["files"].items()}
        self.tree: dict[str, Any] | None = entry.get("tree")
        self.options: list[str] = entry["options"]
        self.requires: list[str] = entry["requires"]
        self.variants: list[dict[str, str]] = [one["defines"] for one in entry["variants"]]
        self.keys: list[str] = [one["key"] for one in entry["variants"]]
        # By key, the defines of each dynamic binary. The dynamic ones have the value ANY.
        self.dynamic: dict[str, dict[str, str]] = entry.get("dynamic", {})
        self.live: dict[str, list[str]] | None = entry.get("live")  # its paths in the project
        if not all(key in known_keys for key in (*self.keys, *self.dynamic)):
            raise ValueError('a program is missing from "binaries"')


class Manifest:
    """A process uses little of a large bundle, so programs and binaries are parsed on demand."""

    def __init__(self, content: bytes, folder: str = "") -> None:
        """Raises ValueError if it is damaged, and BundleError if its format is newer."""
        document = json.loads(content)
        if _field(document, "generator", str) != GENERATOR:
            raise ValueError("it is another tool's")
        self.format = _field(document, "format", int)
        if self.format > FORMAT:
            raise BundleError(
                f"{folder} has format {self.format}, which is newer than format {FORMAT} of this "
                "runtime. Upgrade setuptools-clkernels, or reinstall the package."
            )
        self.release = str(document.get("release", ""))  # empty before 0.3
        self.targets = {key: _target(one) for key, one in _field(document, "devices", dict).items()}
        binaries, programs = _field(document, "binaries", dict), _field(document, "programs", dict)
        self.binaries = _LazyTable(folder, binaries, self._parse_binaries)
        self.programs = _LazyTable(folder, programs, self._parse_program)
        self.recorded = _text_table(document, "recorded")  # labels, by key
        self.aliases = _text_table(document, "aliases")
        # By key, the names of the dynamic defines, with commas between them.
        self.dynamic = _text_table(document, "dynamic") if self.format > 1 else {}
        self.report = File(document.get("report"))
        self.texts = File(document["texts"]) if "texts" in document else None
        self.project = _text_table(document, "project")
        if not binaries.keys() >= {*self.recorded, *self.dynamic, *self.aliases.values()}:
            raise ValueError('a program is missing from "binaries"')

    def _parse_binaries(self, key: str, entries: Any) -> list[Binary]:
        return [Binary(key, entry, self.targets, self.release) for entry in entries]

    def _parse_program(self, name: str, entry: Any) -> ProgramEntry:
        return ProgramEntry(entry, self.binaries)


class _LazyTable(UserDict[str, T]):
    """Parses each entry of a table when it is first read."""

    def __init__(
        self, folder: str, entries: dict[str, Any], parse: Callable[[str, Any], T]
    ) -> None:
        self._folder, self.data, self._parse = folder, entries, parse
        self._parsed: dict[str, T] = {}

    def __getitem__(self, key: str) -> T:
        if key not in self._parsed:
            try:
                self._parsed[key] = self._parse(key, self.data[key])
            except (ValueError, TypeError) as error:
                raise damaged(self._folder, MANIFEST, error) from None
        return self._parsed[key]


def _field(entry: object, name: str, kind: type[T]) -> T:
    value = entry.get(name) if isinstance(entry, dict) else None
    if not isinstance(value, kind):
        raise ValueError(f'"{name}" is missing, or of the wrong kind')
    return value


def _text_table(entry: object, name: str) -> dict[str, str]:
    table = _field(entry, name, dict)
    return {key: _field(table, key, str) for key in table}


def _target(entry: object) -> Target:
    identity = _text_table(entry, "identity")
    _field(identity, "driver", str)
    name, platform = _field(entry, "name", str), _field(entry, "platform", str)
    return Target(name, platform, identity, list(map(str, _field(entry, "abilities", list))))
