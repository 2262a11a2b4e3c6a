"""Stops processes with all that they started, and cleans up after a build, however that ends.

This file also runs as a script, which outlives the build. Each line of its input is a JSON pair: a
verb, and a process group, a command's mark or a folder. The input ends when the build does, even by
SIGKILL.
"""

import contextlib
import json
import os
import shutil
import signal
import sys
import time
from collections.abc import Collection
from typing import Any

GRACE_SECONDS = 3


class Group:
    """Stands for a process that has just been started apart from ours, and its descendants."""

    def __init__(self, leader: int) -> None:
        self.leader = leader
        if sys.platform == "win32":  # which has job objects in the place of process groups
            import ctypes

            self._system = system = ctypes.WinDLL("kernel32")
            system.CreateJobObjectW.restype = system.OpenProcess.restype = ctypes.c_void_p
            self._job = ctypes.c_void_p(system.CreateJobObjectW(None, None))
            limits = (ctypes.c_uint32 * 36)()  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION, or class 9
            limits[4] = 0x2000  # JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE: it ends with our process
            system.SetInformationJobObject(self._job, 9, limits, ctypes.sizeof(limits))
            access = 0x101  # to set quotas, and to terminate
            process = ctypes.c_void_p(system.OpenProcess(access, False, leader))
            system.AssignProcessToJobObject(self._job, process)
            system.CloseHandle(process)

    def kill(self) -> None:
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(self.leader, signal.SIGKILL)
        elif self._job:
            self._system.TerminateJobObject(self._job, 1)
            self._system.CloseHandle(self._job)
            self._job.value = None


def stop_command(mark: str, number: int, children: Collection[int] = ()) -> None:
    """Send a signal to each process of a user's command, and then kill those that stay.

    Unlike a worker, a command may share our process group, or start sessions of its own. So its
    processes are those with `mark` in a variable, our `children`, and the descendants of both.
    """
    import psutil  # which the script seldom needs, and would start more slowly with

    family = set()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.pid in children or mark in process.environ().values():
                family |= {process, *process.children(recursive=True)}

    def survivors() -> list[Any]:
        # psutil.wait_procs would reap the command, and so take its status from its Popen.
        alive = []
        for process in family:
            with contextlib.suppress(psutil.Error):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    alive.append(process)
        return alive

    def allow_time() -> None:
        deadline = time.monotonic() + GRACE_SECONDS
        while survivors() and time.monotonic() < deadline:
            time.sleep(0.02)

    if number == signal.SIGINT:
        # A terminal has sent them Ctrl-C already, and a second one would cut their clean-up short.
        allow_time()
    # On Windows, a process can only be killed.
    for sent in [signal.SIGTERM] if sys.platform == "win32" else [number, signal.SIGKILL]:
        for process in survivors():
            with contextlib.suppress(psutil.Error):
                process.send_signal(sent)
        allow_time()


def main() -> None:
    running, folders = set(), []
    for verb, subject in map(json.loads, sys.stdin):
        if verb == "started":
            running.add(subject)
        elif verb == "ended":
            running.discard(subject)
        else:
            folders.append(subject)
    sys.path += sys.argv[1:]  # the build's, which has psutil
    # On Windows, each group's job object has ended with the build.
    for subject in running if sys.platform != "win32" else ():
        if isinstance(subject, str):
            stop_command(subject, signal.SIGTERM)
        else:
            Group(subject).kill()
    if running:
        time.sleep(0.2)  # a dying worker may still be writing
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
