"""A bundle's manifest. `parse` checks all of it, so that no other code need doubt a field."""

from __future__ import annotations

import json
from typing import Any, NamedTuple, TypeVar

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


class File(NamedTuple):
    path: str  # within the bundle
    size: int
    sha256: str


class Target(NamedTuple):
    """A family of machines that binaries are for: those like one device, or those of a name such as "sm_86"."""

    name: str
    platform: str
    identity: Identity
    abilities: list[str]

    @property
    def id(self) -> str:
        return checksum(json.dumps(self.identity, sort_keys=True).encode())[:12]


class Binary(NamedTuple):
    target: Target
    tier: str
    recipe: str
    file: File
    crc32: int


class Program(NamedTuple):
    """A declared program."""

    sources: list[str]
    files: dict[str, File]
    links: dict[str, dict[str, str]]  # for each file, the file that each of its #includes means
    options: list[str]
    requires: list[str]
    variants: list[dict[str, str]]  # the defines of each
    keys: list[str]  # of each variant
    live_sources: list[str]  # these two are paths in the project, for a bundle that was built in place
    live_include_dirs: list[str]


class Manifest(NamedTuple):
    targets: dict[str, Target]  # by id
    programs: dict[str, Program]  # by name
    recorded: dict[str, str]  # labels, by key
    aliases: dict[str, str]
    binaries: dict[str, list[Binary]]  # by key
    report: File
    texts: File | None  # of the recorded programs; release 0.1 did not write it
    project: dict[str, str]


def parse(content: bytes) -> Manifest:
    """Raises ValueError if it is damaged."""
    document = json.loads(content)
    if _field(document, "generator", str) != GENERATOR:
        raise Malformed("it is another tool's")
    if _field(document, "format", int) > FORMAT:
        raise NewerFormat(document["format"])
    targets = {id_: _target(entry) for id_, entry in _field(document, "devices", dict).items()}
    listed = _field(document, "binaries", dict)
    manifest = Manifest(
        targets,
        {name: _program(name, entry) for name, entry in _field(document, "programs", dict).items()},
        _text_table(document, "recorded"),
        _text_table(document, "aliases"),
        {key: [_binary(entry, targets) for entry in _field(listed, key, list)] for key in listed},
        _file(document.get("report")),
        _file(document["texts"]) if "texts" in document else None,
        _text_table(document, "project"),
    )
    declared = (key for program in manifest.programs.values() for key in program.keys)
    if not listed.keys() >= {*declared, *manifest.recorded, *manifest.aliases.values()}:
        raise Malformed('a program is missing from "binaries"')
    return manifest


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


def _file(entry: object) -> File:
    return File(_field(entry, "file", str), _field(entry, "size", int), _field(entry, "sha256", str))


def _target(entry: object) -> Target:
    identity = _text_table(entry, "identity")
    _field(identity, "driver", str)
    return Target(_field(entry, "name", str), _field(entry, "platform", str), identity, _text_list(entry, "abilities"))


def _binary(entry: object, targets: dict[str, Target]) -> Binary:
    target, tier = _field(targets, _field(entry, "device", str), Target), _field(entry, "tier", str)
    if tier not in TIERS:
        raise Malformed(f'"{tier}" is not a tier')
    return Binary(target, tier, _field(entry, "recipe", str), _file(entry), _field(entry, "crc32", int))


def _program(name: str, entry: Any) -> Program:
    if _field(entry, "seal", int) != seal(entry):
        raise Malformed(f'the entry for "{name}" fails its checksum')
    files, variants = _field(entry, "files", dict), _field(entry, "variants", list)
    live = entry.get("live") or {"sources": [], "include_dirs": []}
    return Program(
        _text_list(entry, "sources"),
        {name: _file(file) for name, file in files.items()},
        {name: _text_table(file, "includes") for name, file in files.items()},
        _text_list(entry, "options"),
        _text_list(entry, "requires"),
        [_text_table(variant, "defines") for variant in variants],
        [_field(variant, "key", str) for variant in variants],
        _text_list(live, "sources"),
        _text_list(live, "include_dirs"),
    )
