"""Owns a build's child processes and temporary folders, none of which outlives it."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

from ...errors import BuildError
from . import cleanup

# Is called now and then with the id of a running process. It may raise, which stops that.
Watch = Callable[[int], None] | None
_WATCH_SECONDS = 0.5
# These keep Ctrl-C and signals to the build's group from a child. Each system uses one of them.
APART: dict[str, Any] = {
    "start_new_session": True,
    "creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
}


class Cancelled(Exception):
    """The build is over, so no process may start."""


class Workspace:
    """Starts processes and makes folders, and tells the cleanup process of each."""

    def __init__(self, launcher: Sequence[str] = ()) -> None:
        self.launcher = list(launcher)
        self._lock = threading.RLock()
        self._running: set[cleanup.Group] = set()
        self.is_cancelled = False

    def __enter__(self) -> "Workspace":
        command = [sys.executable, "-I", "-S", cleanup.__file__, *sys.path]
        self._cleanup = subprocess.Popen(
            command, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, bufsize=0, **APART
        )
        try:
            self.scratch = self.temporary_folder()
        except OSError as error:
            self.__exit__()
            remedy = "Free some space, or set TMPDIR."
            raise BuildError(f"cannot make a temporary folder ({error}). {remedy}") from None
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel()
        self._cleanup.communicate()

    def temporary_folder(self, parent: Path | None = None) -> Path:
        """Make a private folder, or one in `parent` to stage output in."""
        name = f"clkernels-{os.urandom(6).hex()}"
        folder = (parent / f".{name}" if parent else Path(tempfile.gettempdir(), name)).absolute()
        self._notify_cleanup("folder", str(folder))
        # On Windows, a file keeps the access list of a private folder even after it is moved out.
        folder.mkdir(0o777 if parent else 0o700)
        return folder

    def cancel(self) -> None:
        """Kill every running process, and start no more."""
        with self._lock:
            self.is_cancelled = True
            for group in self._running:
                group.kill()

    def run(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        log: Path,
        seconds: float,
        watch: Watch,
        cwd: Path | None,
    ) -> int | None:
        """Run a command with its output in `log`. Return its status, or None after `seconds`."""
        with self._lock, log.open("wb") as output:
            if self.is_cancelled:
                raise Cancelled
            try:
                streams: dict[str, Any] = {"stdin": DEVNULL, "stdout": output, "stderr": output}
                child = subprocess.Popen(command, env=environment, cwd=cwd, **streams, **APART)
            except OSError as error:
                raise BuildError(f"cannot run {command[0]}: {error.strerror}") from None
            group = cleanup.Group(child.pid)
            self._running.add(group)
            self._notify_cleanup("started", child.pid)
        # Popen.wait would poll if it were given a time limit, and so wake late.
        waiter = threading.Thread(target=child.wait, daemon=True)
        deadline = time.monotonic() + seconds
        try:
            waiter.start()
            while waiter.is_alive() and (left := deadline - time.monotonic()) > 0:
                waiter.join(min(left, _WATCH_SECONDS))
                if watch:
                    watch(child.pid)
            return child.returncode
        finally:
            with self._lock:
                group.kill()  # with whatever it left running
                self._running.discard(group)
                self._notify_cleanup("ended", child.pid)
            child.wait()

    @contextlib.contextmanager
    def marking(self) -> Iterator[str]:
        """Give a mark for a user's command, which is stopped if we die within the block."""
        mark = os.urandom(8).hex()
        self._notify_cleanup("started", mark)
        yield mark
        self._notify_cleanup("ended", mark)

    def _notify_cleanup(self, verb: str, subject: object) -> None:
        assert self._cleanup.stdin
        with self._lock, contextlib.suppress(BrokenPipeError):
            self._cleanup.stdin.write(json.dumps([verb, subject]).encode() + b"\n")
