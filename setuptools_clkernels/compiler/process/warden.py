"""Outlives a build, however it ends, to stop its workers and remove its temporary folders.

It runs as a script. Each line of its input is a JSON pair: a verb, and a process group or a folder. The
input ends when the build does, even by SIGKILL.
"""

import contextlib
import json
import os
import shutil
import signal
import sys
import time


def kill_group(leader: int) -> None:
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            os.kill(leader, signal.SIGTERM)
        else:
            os.killpg(leader, signal.SIGKILL)


def main() -> None:
    groups, folders = set(), []
    for verb, subject in map(json.loads, sys.stdin):
        if verb == "started":
            groups.add(subject)
        elif verb == "ended":
            groups.discard(subject)
        else:
            folders.append(subject)
    for group in groups:
        kill_group(group)
    if groups:
        time.sleep(0.2)  # a dying worker may still be writing
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
