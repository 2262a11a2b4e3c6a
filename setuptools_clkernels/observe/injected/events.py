"""Carries events from the observed processes to `clkernels`.

An event is one line of JSON, appended at once to a file of the thread's own. So children that are
forked, or that leave by os._exit, lose nothing.
"""

from __future__ import annotations

import hashlib
import json
import os
import platform
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

Event = dict[str, Any]

# The variables that an observed process reads. Launchers must pass them on.
FOLDER = "CLKERNELS_NOTES"  # where to write events
OBSERVER = "CLKERNELS_OBSERVER"  # "recorder" or "tracer"
PROFILE = "CLKERNELS_CARD"  # the file with the device profile to emulate, if any
COPY = "CLKERNELS_COPY"  # the scratch copy, if any
ORIGINAL = "CLKERNELS_ORIGINAL"  # the user's folder, which that is a copy of
BUILT = "CLKERNELS_BUILT"  # the folder with the package that a build has made, if any
BUILDING = "CLKERNELS_BUILDING"  # tells which project's build runs the command, if any
RUN = "CLKERNELS_RUN"  # the mark by which the processes of this run are found and stopped
PACK = "CLKERNELS_PACK"  # the importable name of the pack that is being recorded, if any

# This is an empty file. A process that can't write an event removes it, which works on a full disk.
_WHOLE = "whole"


def prepare(folder: Path) -> None:
    folder.mkdir()
    (folder / _WHOLE).touch()


def process_name() -> str:
    """Return a name that no other running process has, on any node of a cluster."""
    return f"{digest(platform.node())[:8]}-{os.getpid()}"


def digest(text: str | bytes) -> str:
    content = text.encode(errors="replace") if isinstance(text, str) else text
    return hashlib.sha256(content).hexdigest()


def write(folder: str, **event: object) -> None:
    """Append an event. This never raises, as the process is the user's, and may outlive the run."""
    path = os.path.join(folder, f"{process_name()}-{threading.get_ident()}.jsonl")
    try:
        with open(path, "a", encoding="ascii") as file:
            file.write(f"\n{json.dumps(event)}\n")
    except OSError:
        with suppress(OSError):
            os.unlink(os.path.join(folder, _WHOLE))


def are_whole(folder: Path) -> bool:
    return (folder / _WHOLE).exists()


def read(folder: Path) -> tuple[list[Event], bool]:
    """Return the events so far, and whether one was cut short."""
    events, is_cut = [], False
    for path in sorted(folder.iterdir()):
        for line in filter(None, path.read_text(encoding="ascii").splitlines()):
            try:
                events.append(json.loads(line))
            except ValueError:
                is_cut = True
    return events, is_cut


def in_order(reported: Iterable[Event], having: str) -> list[Event]:
    """Return the events that have a field, the earliest first."""
    return sorted((event for event in reported if having in event), key=lambda event: event["at"])
