"""The recording's format: sorted JSON, with one line of source to a line, so that git can show a change."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..errors import BuildError
from ..runtime.checksums import checksum
from ..runtime.errors import SourceError
from ..runtime.text.keys import tree_key
from ..runtime.text.names import kernel_names
from ..runtime.text.options import sort_defines
from ..runtime.text.tree import TEXT, Tree
from ..settings.config import Config
from ..settings.launch import Launch
from ..settings.pyproject import TABLE
from . import patterns

KIND = "setuptools-clkernels recording"
FORMAT = 1
REMEDY = "Make it with `clkernels record`."


@dataclass(frozen=True)
class Recorded:
    tree: Tree
    options: tuple[str, ...]
    launches: set[Launch]
    forced: tuple[str, ...] = ()  # those of the options that came from PYOPENCL_BUILD_OPTIONS

    def own_options(self) -> list[str]:
        """Those that the caller gave."""
        options = list(reversed(self.options))
        for flag in self.forced:
            if flag in options:
                options.remove(flag)
        return options[::-1]

    def label(self, key: str) -> str:
        kernels = sorted({launch.kernel for launch in self.launches}) or kernel_names(self.tree.texts[TEXT])
        return f"{kernels[0] if kernels else 'program'} (recorded {key[-8:]})"


@dataclass
class Recording:
    programs: dict[str, Recorded] = field(default_factory=dict)  # by keys that are worked out from their texts
    unusable: list[Recorded] = field(default_factory=list)  # an earlier release took these, but no key is sure of them
    warnings: list[str] = field(default_factory=list)

    def add(self, key: str, recorded: Recorded) -> None:
        self.programs.setdefault(key, replace(recorded, launches=set())).launches.update(recorded.launches)

    def by_sorted_options(self) -> dict[str, Recorded]:
        """All its programs. Those that differ only in the order of their -D options are made one."""
        merged = Recording()
        for recorded in self.programs.values():
            options = tuple(sort_defines(recorded.options))
            merged.add(tree_key(recorded.tree, options), replace(recorded, options=options))
        for recorded in self.unusable:
            merged.add(checksum(ascii([recorded.tree.texts, recorded.options]).encode()), recorded)
        return merged.programs


def find(config: Config, *, optional: bool) -> list[Path]:
    """The table's recordings. Unless they are optional, a pattern that matches nothing is a mistake."""
    root = config.root
    listed = patterns.existing(root, config.recordings) if optional else config.recordings
    advice = f"{REMEDY} `pip install -e .` works without it."
    return [root / path for path in patterns.find(root, f"{TABLE}.recordings", listed, advice=advice)]


def is_recording(path: Path) -> bool:
    """Whether a file starts as a recording does, though the rest may be damaged."""
    with path.open("rb") as file:
        return bool(re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"kind"\s*:\s*"%s"' % KIND.encode(), file.read(200)))


def read(path: Path) -> Recording:
    try:
        document = json.loads(path.read_text(encoding="utf-8-sig"))
        if document["kind"] != KIND:
            raise ValueError("it is another kind of file")
        if document["format"] > FORMAT:
            raise BuildError(
                f"{path} has format {document['format']}, which is newer than format {FORMAT} of this version. "
                "Upgrade setuptools-clkernels."
            )
        found = Recording()
        for recorded in map(_decoded, document["programs"]):
            try:
                found.add(tree_key(recorded.tree, recorded.options), recorded)
            except SourceError as error:
                found.unusable.append(recorded)
                found.warnings.append(f"a program of {path} is left out, and will build from source: {error}")
        return found
    except OSError as error:
        raise BuildError(f"cannot read {path}: {error.strerror}. {REMEDY}") from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:  # JSON of any shape may be in the file
        raise BuildError(
            f"{path} is not a whole recording in UTF-8 ({type(error).__name__}: {error}). "
            f"Perhaps it has a merge conflict. {REMEDY}"
        ) from None


def _decoded(entry: Mapping[str, Any]) -> Recorded:
    files = entry["files"]
    texts = {name: "\n".join(file["text"]) for name, file in files.items()}
    launches = set()
    for kernel, described in entry["launches"].items():
        for description in described:
            match = re.fullmatch(r"(local|global) ([1-9]\d*(?:x[1-9]\d*){0,2})( with offset)?", description)
            if not match or not kernel:
                raise ValueError(f'"{description}" of "{kernel}" is not a launch')
            size = [int(extent) for extent in match[2].split("x")]
            launches.add(Launch.of(kernel, size if match[1] == "local" else None, size, bool(match[3])))
    tree = Tree([TEXT], texts, {name: file["includes"] for name, file in files.items()})
    return Recorded(tree, tuple(entry["options"]), launches, tuple(entry.get("forced", ())))


def describe(launch: Launch) -> str:
    size = "x".join(map(str, launch.local_size or launch.global_size))
    return f"{'local' if launch.local_size else 'global'} {size}{' with offset' if launch.offset else ''}"


def _encoded(recorded: Recorded) -> dict[str, Any]:
    launches: dict[str, list[str]] = {}
    for launch in sorted(recorded.launches):
        launches.setdefault(launch.kernel, []).append(describe(launch))
    tree = recorded.tree
    files = {
        name: {"includes": tree.links.get(name, {}), "text": tree.texts[name].split("\n")} for name, _ in tree.walk()
    }
    forced = {"forced": recorded.forced} if recorded.forced else {}
    return {"launches": launches, "options": recorded.options, **forced, "files": files}


def dumps(programs: Mapping[str, Recorded]) -> str:
    entries = [_encoded(programs[key]) for key in sorted(programs)]
    return json.dumps({"kind": KIND, "format": FORMAT, "programs": entries}, indent=1) + "\n"
