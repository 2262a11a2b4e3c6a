"""From the recorder's notes to a recording, and how that compares with an earlier one."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..errors import BuildError
from ..plan import recording
from ..plan.recording import Recorded, Recording
from ..runtime.explain import VARYING_TEXT
from ..runtime.text.names import is_reordering
from ..runtime.text.tree import TEXT, Tree
from ..settings.launch import Launch
from . import notes

Programs = Mapping[str, Recorded]


def gather(folder: Path) -> Recording:
    noted, is_cut = notes.read(folder)
    found = Recording()
    # Equal programs may name their headers differently. Sorting picks the same one in every run.
    for note in sorted((note for note in noted if "texts" in note), key=json.dumps):
        tree = Tree([TEXT], note["texts"], note["links"])
        found.add(note["key"], Recorded(tree, tuple(note["options"]), set(), tuple(note["forced"])))
    for note in noted:
        if "launch" in note and note["key"] in found.programs:
            found.programs[note["key"]].launches.add(Launch.of(*note["launch"]))
    if is_cut:
        found.warnings.append("a process was stopped while it noted a program or a launch, which is left out")
    for reason in sorted({note["skipped"] for note in noted if "skipped" in note}):
        found.warnings.append(f"a program was not recorded, and will always build from source: {reason}")
    return found


def joined(*recordings: Programs) -> dict[str, Recorded]:
    whole = Recording()
    for programs in recordings:
        for key, recorded in programs.items():
            whole.add(key, recorded)
    return whole.programs


def varying_texts(new: Programs, known: Programs) -> Iterator[str]:
    """A warning for each program that is an earlier one with its words in another order."""
    earlier = list(known.values())
    for key in sorted(new.keys() - known.keys()):
        program = new[key]
        rivals = (other.tree.texts[TEXT] for other in earlier if other.options == program.options)
        if any(is_reordering(program.tree.texts[TEXT], text) for text in rivals):
            yield f"{program.label(key)} is much like a program that was recorded before. {VARYING_TEXT}."


def lacking_launches(new: Programs, known: Programs) -> Iterator[Launch]:
    for key in sorted(new.keys() & known.keys()):
        yield from sorted(new[key].launches - known[key].launches)


def check_replaceable(path: Path) -> None:
    """Only a recording, an empty file, or a damaged file that is itself named *.recording may be replaced."""
    real = Path(os.path.realpath(path))
    if not real.parent.is_dir():
        raise BuildError(f"cannot write {path}: there is no folder {real.parent}")
    if not os.path.lexists(real):
        return
    if not real.is_file() or not (
        real.suffix == ".recording" or not real.stat().st_size or recording.is_recording(real)
    ):
        raise BuildError(f"{path} exists and is not a recording. Name another file with -o.")


def write(path: Path, programs: Programs) -> None:
    check_replaceable(path)
    real = Path(os.path.realpath(path))
    with tempfile.TemporaryDirectory(prefix=".clkernels-", dir=real.parent) as staging:
        Path(staging, real.name).write_text(recording.dumps(programs), encoding="ascii", newline="\n")
        os.replace(Path(staging, real.name), real)
