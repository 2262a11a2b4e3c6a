"""A build's child processes and temporary folders, none of which outlives it."""

from __future__ import annotations

import contextlib
import json
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...errors import BuildError
from . import warden


class Cancelled(Exception):
    """The build is over, so no process may start."""


class Workspace:
    def __init__(self, launcher: Sequence[str] = ()) -> None:
        self.launcher = list(launcher)
        self._lock = threading.RLock()
        self._running: set[int] = set()
        self._cancelled = False

    def __enter__(self) -> Workspace:
        self._warden = subprocess.Popen(
            [sys.executable, "-I", "-S", warden.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # out of reach of Ctrl-C, and of a signal to the build's group
        )
        self.scratch = self.temporary_folder()
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel()
        self._warden.communicate()

    def temporary_folder(self, parent: Path | None = None) -> Path:
        folder = Path(tempfile.mkdtemp(prefix=".clkernels-" if parent else "clkernels-", dir=parent)).absolute()
        self._tell("folder", str(folder))
        return folder

    def cancel(self) -> None:
        with self._lock:
            self._cancelled = True
            for group in self._running:
                warden.kill_group(group)

    def run(self, command: Sequence[str], environment: Mapping[str, str], log: Path, seconds: float) -> int | None:
        """Run a command with its output in `log`. Give its status, or None if it ran out of time."""
        with self._lock, log.open("wb") as output:
            if self._cancelled:
                raise Cancelled
            try:
                child = subprocess.Popen(
                    command,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            except OSError as error:
                raise BuildError(f"cannot run {command[0]}: {error.strerror}") from None
            self._running.add(child.pid)
            self._tell("started", child.pid)
        # Popen.wait would poll if it were given the time limit, and so wake late.
        timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), warden.kill_group, [child.pid])
        timer.daemon = True
        started = time.monotonic()
        try:
            timer.start()
            status = child.wait()
        finally:
            timer.cancel()
            with self._lock:
                warden.kill_group(child.pid)  # and whatever it left running
                self._running.discard(child.pid)
                self._tell("ended", child.pid)
        return None if status and time.monotonic() - started >= seconds else status

    def _tell(self, verb: str, subject: object) -> None:
        assert self._warden.stdin
        with self._lock, contextlib.suppress(BrokenPipeError):
            self._warden.stdin.write(json.dumps([verb, subject]).encode() + b"\n")
