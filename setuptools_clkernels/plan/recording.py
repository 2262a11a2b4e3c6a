"""Reads and writes recordings: sorted JSON, with a line of source to a line for the sake of git."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..errors import BuildError
from ..runtime.errors import SourceError
from ..runtime.manifest import checksum
from ..runtime.source.includes import TEXT, Sources
from ..runtime.source.keys import sort_defines, sources_key
from ..runtime.source.limits import checked_key
from ..runtime.wording import kernel_names
from ..settings.config import Config, Launch
from ..settings.pyproject import TABLE
from ..settings.targets import driver_of_target
from . import patterns

KIND = "setuptools-clkernels recording"
FORMAT = 1
# What a program is recorded as on a real device. Such a program is compiled for every target.
HOST = "host"
MAX_SIZE = 256 << 20
REMEDY = "Make it with `clkernels record`."
_LAUNCH = re.compile(r"(local|global) ([1-9]\d*(?:x[1-9]\d*){0,2})( with offset)?")


@dataclass(frozen=True)
class RecordedProgram:
    sources: Sources
    options: tuple[str, ...]
    launches: frozenset[Launch]
    forced: tuple[str, ...] = ()  # the options that came from PYOPENCL_BUILD_OPTIONS
    # What it was recorded as: HOST, "nvidia", "intel-dg2" and so on.
    families: frozenset[str] = frozenset([HOST])
    gpu_launches: frozenset[Launch] = frozenset()  # those seen only while a GPU was emulated

    def joined(self, other: RecordedProgram) -> RecordedProgram:
        """Return the union of two recordings of one program, whatever their order."""

        def order(one: RecordedProgram) -> str:
            return json.dumps([one.sources.texts, one.sources.links, one.forced])

        first = min(self, other, key=order)
        launches = self.launches | other.launches
        on_host = (self.launches - self.gpu_launches) | (other.launches - other.gpu_launches)
        families = self.families | other.families
        return replace(first, launches=launches, families=families, gpu_launches=launches - on_host)

    @property
    def text(self) -> str:
        return self.sources.texts[TEXT]

    def own_options(self) -> list[str]:
        """Return the options that the caller gave."""
        options = list(reversed(self.options))
        for flag in self.forced:
            if flag in options:
                options.remove(flag)
        return options[::-1]

    def label(self, key: str) -> str:
        kernels = sorted({launch.kernel for launch in self.launches}) or kernel_names(self.text)
        return f"{kernels[0] if kernels else 'program'} (recorded {key[-8:]})"


@dataclass
class Recording:
    programs: dict[str, RecordedProgram] = field(default_factory=dict)  # by key
    # An earlier release took these, but they depend on more than their text.
    unusable: list[RecordedProgram] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add(self, key: str, recorded: RecordedProgram) -> None:
        twin = self.programs.get(key)
        self.programs[key] = twin.joined(recorded) if twin else recorded

    def by_sorted_options(self) -> dict[str, RecordedProgram]:
        """Return all programs, joining those that differ only in the order of their -D options."""
        merged = Recording()
        for recorded in self.programs.values():
            options = tuple(sort_defines(recorded.options))
            merged.add(sources_key(recorded.sources, options), replace(recorded, options=options))
        for recorded in self.unusable:
            key = checksum(ascii([recorded.sources.texts, recorded.options]).encode())
            merged.add(key, recorded)
        return merged.programs


def whole_family(name: str) -> str:
    """Return "intel" for "intel-dg2" and its like, and any other name as it is."""
    driver = driver_of_target(name)
    return driver.family if driver else name


def find(config: Config, *, optional: bool) -> list[Path]:
    """Return the table's recordings. Unless they are optional, each pattern must match."""
    root = config.root
    listed = patterns.existing(root, config.recordings) if optional else config.recordings
    advice = f"{REMEDY} `pip install -e .` works without it."
    found = patterns.find(root, f"{TABLE}.recordings", listed, advice=advice)
    return [root / path for path in found]


def is_recording(path: Path) -> bool:
    """Return whether a file starts as a recording does, though the rest may be damaged."""
    with path.open("rb") as file:
        start = file.read(200)
    return bool(re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"kind"\s*:\s*"%s"' % KIND.encode(), start))


def read(path: Path) -> Recording:
    try:
        if (size := path.stat().st_size) > MAX_SIZE:
            limit = f"which passes the limit of {MAX_SIZE >> 20} MiB for a recording"
            raise BuildError(f"{path} has {size:,} bytes, {limit}. Record fewer programs in each.")
        document = json.loads(path.read_text(encoding="utf-8-sig"))
        if document["kind"] != KIND:
            raise ValueError("it is another kind of file")
        if document["format"] > FORMAT:
            newer = f"format {document['format']}, which is newer than format {FORMAT}"
            raise BuildError(f"{path} has {newer} of this version. Upgrade setuptools-clkernels.")
        found = Recording()
        for recorded in map(decode, document["programs"]):
            try:
                found.add(checked_key(recorded.sources, recorded.options), recorded)
            except SourceError as error:
                found.unusable.append(recorded)
                warning = f"a program of {path} is left out, and will build from source: {error}"
                found.warnings.append(warning)
        return found
    except OSError as error:
        raise BuildError(f"cannot read {path}: {error.strerror}. {REMEDY}") from None
    except RecursionError:
        raise BuildError(f"{path} is no recording, as it is nested too deeply. {REMEDY}") from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:  # it may be any JSON
        problem = f"{path} is not a whole recording in UTF-8 ({type(error).__name__}: {error})"
        raise BuildError(f"{problem}. Perhaps it has a merge conflict. {REMEDY}") from None


def list_recording(path: Path) -> list[dict[str, Any]]:
    """Return the kernels, launches, options and families of each program of a recording."""
    listed = []
    for key, one in read(path).by_sorted_options().items():
        launches = described(one.launches)
        entry = {"program": one.label(key), "as": sorted(one.families), "options": [*one.options]}
        kernels = sorted({*kernel_names(one.text), *launches})
        listed.append({**entry, "kernels": kernels, "launches": launches})
    return sorted(listed, key=lambda entry: str(entry["program"]))


def decode(entry: Mapping[str, Any]) -> RecordedProgram:
    files = entry["files"]
    texts = {name: "\n".join(file["text"]) for name, file in files.items()}
    sources = Sources([TEXT], texts, {name: file["includes"] for name, file in files.items()})
    launches, families = _launches(entry["launches"]), frozenset(_words(entry.get("as", [HOST])))
    as_gpu = _launches(entry.get("card launches", {})) if HOST in families else launches
    options, forced = _words(entry["options"]), _words(entry.get("forced", []))
    return RecordedProgram(sources, options, launches, forced, families, as_gpu)


def _words(listed: object) -> tuple[str, ...]:
    if not (isinstance(listed, list) and all(isinstance(word, str) for word in listed)):
        raise ValueError(f"{listed!r:.40} is not a list of strings")
    return tuple(listed)


def _launches(by_kernel: Mapping[str, Any]) -> frozenset[Launch]:
    launches = set()
    for kernel, described in by_kernel.items():
        for description in described:
            match = _LAUNCH.fullmatch(description)
            if not match or not kernel:
                raise ValueError(f'"{description}" of "{kernel}" is not a launch')
            size = [int(extent) for extent in match[2].split("x")]
            local_size = size if match[1] == "local" else None
            launches.add(Launch.of(kernel, local_size, size, bool(match[3])))
    return frozenset(launches)


def describe(launch: Launch) -> str:
    size = "x".join(map(str, launch.local_size or launch.global_size))
    kind = "local" if launch.local_size else "global"
    return f"{kind} {size}{' with offset' if launch.offset else ''}"


def described(launches: Iterable[Launch]) -> dict[str, list[str]]:
    """Return the launches in words, by kernel."""
    found: dict[str, list[str]] = {}
    for launch in sorted(launches):
        found.setdefault(launch.kernel, []).append(describe(launch))
    return found


def _encoded(recorded: RecordedProgram) -> dict[str, Any]:
    sources = recorded.sources
    entry: dict[str, Any] = {}
    if recorded.families != {HOST}:
        entry["as"] = sorted(recorded.families)
    entry["launches"] = described(recorded.launches)
    if HOST in recorded.families and recorded.gpu_launches:
        entry["card launches"] = described(recorded.gpu_launches)
    entry["options"] = recorded.options
    if recorded.forced:
        entry["forced"] = recorded.forced
    entry["files"] = {
        name: {"includes": sources.links.get(name, {}), "text": sources.texts[name].split("\n")}
        for name in _in_order(sources)
    }
    return entry


def _in_order(sources: Sources) -> list[str]:
    try:
        return [name for name, _ in sources.walk()]
    except SourceError:  # it is one of the unusable ones
        return list(sources.texts)


def dumps(programs: Mapping[str, RecordedProgram]) -> str:
    entries = [_encoded(programs[key]) for key in sorted(programs)]
    return json.dumps({"kind": KIND, "format": FORMAT, "programs": entries}, indent=1) + "\n"
