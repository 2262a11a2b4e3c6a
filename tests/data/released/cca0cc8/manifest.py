"""A bundle's manifest. All of it is checked as it is read, so that no other code need doubt a field."""

import json
from typing import NamedTuple, TypeVar

from .checksums import checksum, seal
from .identity import Identity

MANIFEST = "manifest.json"
GENERATOR = "setuptools-clkernels"
FORMAT = 1

NATIVE, CUBIN, PTX = "native", "cubin", "ptx"
TIERS = {NATIVE: "binary", CUBIN: "cubin", PTX: "PTX"}  # with what messages call each

T = TypeVar("T")


class Malformed(ValueError):
    """The manifest is damaged."""


class NewerFormat(Exception):
    """The argument is the format's number."""


class Target(NamedTuple):
    """A family of machines that binaries are for: those like one device, or those of a name such as "sm_86"."""

    name: str
    platform: str
    identity: Identity
    abilities: list[str]

    @property
    def id(self) -> str:
        return checksum(json.dumps(self.identity, sort_keys=True).encode())[:12]


class File:
    def __init__(self, entry: object) -> None:
        self.path = _field(entry, "file", str)  # within the bundle
        self.size = _field(entry, "size", int)
        self.sha256 = _field(entry, "sha256", str)


class Binary:
    def __init__(self, entry: object, targets: dict[str, Target]) -> None:
        self.target = _field(targets, _field(entry, "device", str), Target)
        self.tier = _field(entry, "tier", str)
        self.recipe = _field(entry, "recipe", str)
        self.file = File(entry)
        self.crc32 = _field(entry, "crc32", int)
        if self.tier not in TIERS:
            raise Malformed(f'"{self.tier}" is not a tier')


class Program:
    """A declared program."""

    def __init__(self, name: str, entry: dict[str, object]) -> None:
        if _field(entry, "seal", int) != seal(entry):
            raise Malformed(f'the entry for "{name}" fails its checksum')
        files, variants = _field(entry, "files", dict), _field(entry, "variants", list)
        self.sources = _text_list(entry, "sources")
        self.files: dict[str, File] = {name: File(file) for name, file in files.items()}
        # For each file, the file that each of its #includes means.
        self.links: dict[str, dict[str, str]] = {name: _text_table(file, "includes") for name, file in files.items()}
        self.options = _text_list(entry, "options")
        self.requires = _text_list(entry, "requires")
        self.variants = [_text_table(variant, "defines") for variant in variants]
        self.keys = [_field(variant, "key", str) for variant in variants]
        # Paths in the project, for a bundle that was built in place.
        live = entry.get("live") or {"sources": [], "include_dirs": []}
        self.live_sources, self.live_include_dirs = _text_list(live, "sources"), _text_list(live, "include_dirs")


class Manifest:
    def __init__(self, content: bytes) -> None:
        """Raises ValueError if it is damaged."""
        document = json.loads(content)
        if _field(document, "generator", str) != GENERATOR:
            raise Malformed("it is another tool's")
        if _field(document, "format", int) > FORMAT:
            raise NewerFormat(document["format"])
        targets, programs, binaries = (_field(document, name, dict) for name in ("devices", "programs", "binaries"))
        self.targets: dict[str, Target] = {id_: _target(entry) for id_, entry in targets.items()}
        self.programs: dict[str, Program] = {name: Program(name, entry) for name, entry in programs.items()}
        self.binaries: dict[str, list[Binary]] = {
            key: [Binary(entry, self.targets) for entry in _field(binaries, key, list)] for key in binaries
        }
        self.recorded = _text_table(document, "recorded")  # labels, by key
        self.aliases = _text_table(document, "aliases")
        self.report = File(document.get("report"))
        self.texts = File(document["texts"]) if "texts" in document else None  # release 0.1 did not write it
        self.project = _text_table(document, "project")
        declared = (key for program in self.programs.values() for key in program.keys)
        if not binaries.keys() >= {*declared, *self.recorded, *self.aliases.values()}:
            raise Malformed('a program is missing from "binaries"')


def _field(entry: object, name: str, kind: type[T]) -> T:
    value = entry.get(name) if isinstance(entry, dict) else None
    if not isinstance(value, kind):
        raise Malformed(f'"{name}" is missing, or of the wrong kind')
    return value


def _text_table(entry: object, name: str) -> dict[str, str]:
    table = _field(entry, name, dict)
    return {key: _field(table, key, str) for key in table}


def _text_list(entry: object, name: str) -> list[str]:
    items = _field(entry, name, list)
    if not all(isinstance(item, str) for item in items):
        raise Malformed(f'"{name}" holds more than text')
    return items


def _target(entry: object) -> Target:
    identity = _text_table(entry, "identity")
    _field(identity, "driver", str)
    return Target(_field(entry, "name", str), _field(entry, "platform", str), identity, _text_list(entry, "abilities"))
