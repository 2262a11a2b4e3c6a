"""The recording's format: sorted JSON, with one line of source to a line, so that git can show a change."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import BuildError
from ..launch import Launch
from ..runtime.errors import SourceError
from ..runtime.text.keys import tree_key
from ..runtime.text.tree import TEXT, Tree

KIND = "setuptools-clkernels recording"
FORMAT = 1
REMEDY = "Make it with `clkernels record`; `pip install -e .` works without it."


@dataclass(frozen=True)
class Recorded:
    tree: Tree
    options: tuple[str, ...]
    launches: set[Launch]

    def label(self, key: str) -> str:
        kernels = sorted({launch.kernel for launch in self.launches}) or kernel_names(self.tree.texts[TEXT])
        return f"{kernels[0] if kernels else 'program'} (recorded {key[-8:]})"


def kernel_names(text: str) -> list[str]:
    """The kernels that a text seems to define. Good for messages only."""
    return re.findall(r"kernel\s+(?:__attribute__\s*\(\(.*\)\)\s*)?void\s+(\w+)\s*\(", text)


def read(path: Path) -> dict[str, Recorded]:
    """The programs of a recording, by keys that are worked out anew from their texts."""
    try:
        document = json.loads(path.read_text(encoding="utf-8-sig"))
        if document["kind"] != KIND:
            raise ValueError("it is another kind of file")
        if document["format"] > FORMAT:
            raise BuildError(
                f"{path} has format {document['format']}, which is newer than format {FORMAT} of this version. "
                "Upgrade setuptools-clkernels."
            )
        programs: dict[str, Recorded] = {}
        for recorded in map(_decoded, document["programs"]):
            key = tree_key(recorded.tree, recorded.options)
            programs.setdefault(key, recorded).launches.update(recorded.launches)
        return programs
    except OSError as error:
        raise BuildError(f"cannot read {path}: {error.strerror}. {REMEDY}") from None
    except (ValueError, KeyError, TypeError, AttributeError, SourceError) as error:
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
    return Recorded(tree, tuple(entry["options"]), launches)


def describe(launch: Launch) -> str:
    size = "x".join(map(str, launch.local_size or launch.global_size))
    return f"{'local' if launch.local_size else 'global'} {size}{' with offset' * launch.offset}"


def _encoded(recorded: Recorded) -> dict[str, Any]:
    launches: dict[str, list[str]] = {}
    for launch in sorted(recorded.launches):
        launches.setdefault(launch.kernel, []).append(describe(launch))
    tree = recorded.tree
    files = {
        name: {"includes": tree.links.get(name, {}), "text": tree.texts[name].split("\n")} for name, _ in tree.walk()
    }
    return {"launches": launches, "options": recorded.options, "files": files}


def dumps(programs: Mapping[str, Recorded]) -> str:
    entries = [_encoded(programs[key]) for key in sorted(programs)]
    return json.dumps({"kind": KIND, "format": FORMAT, "programs": entries}, indent=1) + "\n"
