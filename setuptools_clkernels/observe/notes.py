"""How observed processes report.

A note is one line of JSON, appended at once to a file of the thread's own. So children that are forked, or that
leave by os._exit, lose nothing.
"""

from __future__ import annotations

import json
import os
import threading
from pathlib import Path
from typing import Any

Note = dict[str, Any]


def write(folder: str, **note: object) -> None:
    if os.path.isdir(folder):  # a daemon may outlive the command
        path = os.path.join(folder, f"{os.getpid()}-{threading.get_ident()}.jsonl")
        with open(path, "a", encoding="ascii") as file:
            file.write(f"\n{json.dumps(note)}\n")


def read(folder: Path) -> tuple[list[Note], bool]:
    """The notes so far, and whether one was cut short."""
    notes, is_cut = [], False
    for path in sorted(folder.iterdir()):
        for line in filter(None, path.read_text(encoding="ascii").splitlines()):
            try:
                notes.append(json.loads(line))
            except ValueError:
                is_cut = True
    return notes, is_cut
