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


def kill_group(leader: int, is_running: bool = True) -> None:
    """Kill a process and its descendants."""
    with contextlib.suppress(OSError):
        if sys.platform != "win32":
            os.killpg(leader, signal.SIGKILL)
        elif is_running:  # Windows has no groups to kill, and soon gives an ended process's number to another
            import subprocess

            subprocess.run(["taskkill", "/F", "/T", "/PID", str(leader)], capture_output=True, check=False)
            os.kill(leader, signal.SIGTERM)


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
