"""Runs a command with an observer in each of its Python processes, and leaves none behind."""

import ctypes
import math
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

import psutil

from ..compiler.cache import Cache
from ..compiler.process import cleanup
from ..compiler.process.workspace import APART, Workspace
from ..errors import BuildError
from . import landlock, pocl_cache
from .injected import events

_STOPPING = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")
_OUTPUT_LINES = 30
_SET_CHILD_SUBREAPER = 36
_CRASHES = (signal.SIGABRT, signal.SIGSEGV, signal.SIGILL, signal.SIGFPE)
_WINDOWS_EXCEPTIONS = 0xC0000000  # the lowest of their statuses
# These show that a batch system gave this job more than one node.
_NODE_COUNTS = ("SLURM_JOB_NUM_NODES", "PBS_NUM_NODES", "NHOSTS")
# PYTHONPATH can't hold the first of these, and PoCL can't compile in a folder that has a quote.
_UNUSABLE = (os.pathsep, '"', "'")


@dataclass(frozen=True)
class Command:
    """Holds a command, and says how to run it.

    Attributes:
        arguments: the program and its arguments. No shell reads them.
        folder: the working folder.
        variables: these are added to this process's, or replace them.
        timeout: the seconds after which it is stopped.
        name: the command as the user wrote it, for messages.
        capture: give it no input, and return the end of its output rather than show it.
        writable: the folder of its scratch copy, if it has one. `ScratchCopy` sets this.
        protected: the user's files that the copy stands for, or has links to.
    """

    arguments: Sequence[str]
    folder: Path = Path()
    variables: Mapping[str, str] = field(default_factory=dict)
    timeout: float = math.inf
    name: str = ""
    capture: bool = False
    writable: Path | None = None
    protected: frozenset[Path] = frozenset()


@dataclass(frozen=True)
class Ending:
    """Says how a command ended."""

    status: int  # as a shell gives it
    timed_out: bool
    seconds: float
    output: str  # its last lines, if they were captured
    warnings: list[str] = field(default_factory=list)

    @property
    def how(self) -> str:
        """Say how it failed."""
        return "timed out" if self.timed_out else f"failed with status {self.status}"

    @property
    def gave_error(self) -> bool:
        """Say whether it failed by its own choice, and not by a signal or our time limit."""
        return 0 < self.status < 128 and not self.timed_out

    @property
    def crashed(self) -> bool:
        """Say whether a fault in native code ended it."""
        return self.status - 128 in _CRASHES or self.status >= _WINDOWS_EXCEPTIONS


class Observation:
    """Runs a command once, with a temporary folder for the observer's code and its events."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.folder = _run_folder(workspace)
        self.events = self.folder / "events"
        self.pocl_cache = self.folder / "pocl"

    def run(
        self,
        command: Command,
        observer: str,
        variables: Mapping[str, str],
        waiting: Callable[[], None] = lambda: None,
    ) -> Ending:
        """Run `command` under `observer`, a module of `injected`, and often call `waiting`."""
        folder = command.folder.absolute()
        program, *rest = command.arguments
        arguments = [os.path.join(folder, program) if os.path.dirname(program) else program, *rest]
        environment = {**os.environ, **command.variables}
        if folder != Path.cwd():
            environment["PWD"] = str(folder)
        try:
            events.prepare(self.events)
            site = _install_observer(self.folder / "site")
            writable = self._writable(command, environment)
        except OSError as error:
            raise self._cannot_write(str(error)) from None

        environment |= {
            **self._empty_driver_caches(),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(site), environment.get("PYTHONPATH")])),
            events.FOLDER: str(self.events),
            events.OBSERVER: observer,
            **variables,
        }
        # Left to itself, Windows would find "python" beside the base interpreter, not on PATH.
        arguments[0] = shutil.which(arguments[0], path=environment.get("PATH")) or arguments[0]
        command = replace(command, arguments=arguments, folder=folder, variables=environment)
        ending = self._supervise(command, writable, waiting)
        if not events.are_whole(self.events):
            raise self._cannot_write("no space may be left")
        has_nodes = any(os.environ.get(name, "1") != "1" for name in _NODE_COUNTS)
        if has_nodes and not self.folder.is_relative_to(os.path.expanduser("~")):
            ending.warnings.append(
                f"processes on other nodes were seen only if they share {self.folder.parent}. If "
                "they don't, set CLKERNELS_CACHE_DIR to a folder that they do share."
            )
        return ending

    def _supervise(
        self, command: Command, writable: list[Path], waiting: Callable[[], None]
    ) -> Ending:
        """Start a command, wait for it, and stop whatever is left of it."""
        started, tail = time.monotonic(), bytearray()
        catching = nullcontext(list[int]()) if command.capture else _catching_signals()
        with self._workspace.marking() as mark, _adopting_orphans() as orphans, catching as signals:
            # Landlock binds the thread that asks for it, for good, so that one starts the command.
            with ThreadPoolExecutor(1) as starter:
                process = starter.submit(_start, command, mark, writable).result()
            group, deadline = cleanup.Group(process.pid), started + command.timeout
            reader = threading.Thread(target=_keep_tail, args=[process.stdout, tail], daemon=True)
            reader.start()
            try:
                while process.poll() is None and not signals and time.monotonic() < deadline:
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(0.1)
                    waiting()
                # After a signal the run is cut short, even if the command caught it and ended well.
                code = -signals[0] if signals else process.poll()
            finally:
                children = orphans() + ([process.pid] if process.poll() is None else [])
                cleanup.stop_command(mark, signals[0] if signals else signal.SIGTERM, children)
                group.kill()
                process.wait()
                reader.join(cleanup.GRACE_SECONDS)
        output = "\n".join(tail.decode(errors="replace").splitlines()[-_OUTPUT_LINES:])
        return Ending(_status(code), code is None, time.monotonic() - started, output)

    def empty_user_cache(self) -> dict[str, str]:
        """Return the variable that hides what libraries have saved, such as their own binaries."""
        (self.folder / "caches").mkdir(exist_ok=True)
        return {"XDG_CACHE_HOME": str(self.folder / "caches")}

    def _empty_driver_caches(self) -> dict[str, str]:
        return pocl_cache.variables(self.pocl_cache) | {
            # With a warm cache, pyopencl's scan skips builds that a fresh machine makes.
            "PYOPENCL_NO_CACHE": "1",
            # CUDA_CACHE_DISABLE would add over a second to each context, which no user pays.
            "CUDA_CACHE_PATH": str(self.folder / "cuda"),
            "NEO_CACHE_PERSISTENT": "0",
            "MESA_SHADER_CACHE_DISABLE": "true",
            "AMD_COMGR_CACHE": "0",
        }

    def _writable(self, command: Command, environment: dict[str, str]) -> list[Path]:
        """Return where a command may write, or nothing for no limit. This may change its TMPDIR."""
        if not command.writable or not landlock.is_available():
            return []
        temporary = Path(tempfile.gettempdir()).resolve()
        if any(path.is_relative_to(temporary) for path in command.protected):
            # No file can be made right there. A short path is best, as a socket's has 108 bytes.
            parent = Path("/tmp") if os.access("/tmp", os.W_OK) else temporary
            temporary = self._workspace.temporary_folder(parent)
            temporary.chmod(0o700)
            environment["TMPDIR"] = str(temporary)
        own = [command.writable, self.folder, temporary]
        if events.BUILT in command.variables:
            own.append(Path(command.variables[events.BUILT]))
        return [*map(Path.resolve, own), *shared_folders()]

    def _cannot_write(self, why: str) -> BuildError:
        remedy = "Free some space, or set CLKERNELS_CACHE_DIR to another folder."
        return BuildError(f"cannot prepare the run in {self.folder.parent}: {why}. {remedy}")


@contextmanager
def observation() -> Iterator[Observation]:
    """Give an `Observation`, and remove its folder afterwards."""
    with Workspace() as workspace:
        yield Observation(workspace)


def shared_folders() -> set[Path]:
    """Return the folders that hold no data of the user's, and that any command may write in."""
    folders = [str(Cache().folder), tempfile.gettempdir(), os.environ.get("XDG_RUNTIME_DIR")]
    folders += ["/tmp", "/var/tmp", "/dev", "/proc"]  # drivers write to the last two
    return {Path(os.path.realpath(folder)) for folder in folders if folder}


def _start(command: Command, mark: str, writable: list[Path]) -> "subprocess.Popen[bytes]":
    """Start a command. Unless its output is captured, it shares our terminal."""
    environment = {**command.variables, events.RUN: mark}
    options: dict[str, Any] = {}
    if command.capture:
        environment.setdefault("PYTHONUNBUFFERED", "1")  # or a killed one would lose output
        options = {**APART, "stdin": subprocess.DEVNULL, "bufsize": 0}
        options |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    try:
        if writable:
            landlock.restrict_this_thread(writable, command.protected)
        return subprocess.Popen(command.arguments, cwd=command.folder, env=environment, **options)
    except OSError as error:
        raise BuildError(f"cannot run {command.arguments[0]}: {error.strerror}") from None


def _keep_tail(output: IO[bytes] | None, tail: bytearray) -> None:
    """Read all the output, and keep only its end, as a command may print without end."""
    if output:
        with output:
            while chunk := output.read(1 << 16):
                tail[:] = (tail + chunk)[-200 * _OUTPUT_LINES :]


@contextmanager
def _adopting_orphans() -> Iterator[Callable[[], list[int]]]:
    """Have Linux give us the processes whose parents end. Yield a function that lists them.

    That finds even a daemon that has dropped its variables, and with them the command's mark.
    """
    if sys.platform != "linux" or threading.active_count() > 1:
        yield list  # another thread's children could not be told from orphans
        return
    we, system = psutil.Process(), ctypes.CDLL(None)
    earlier = set(we.children())
    system.prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        yield lambda: [child.pid for child in set(we.children()) - earlier]
    finally:
        system.prctl(_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
        psutil.wait_procs(list(set(we.children()) - earlier), timeout=0)  # which reaps them


@contextmanager
def _catching_signals() -> Iterator[list[int]]:
    """Collect signals in a list rather than die, so that what was recorded can still be saved."""
    caught: list[int] = []
    earlier = {}
    if threading.current_thread() is threading.main_thread():  # no other may set a handler
        for number in signal.Signals:
            # An ignored signal stays ignored, as under nohup.
            if number.name in _STOPPING and signal.getsignal(number) != signal.SIG_IGN:
                earlier[number] = signal.signal(number, lambda got, frame: caught.append(got))
    try:
        yield caught
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _status(code: int | None) -> int:
    """Return a shell's status for the return code of a Popen, or for None if time ran out."""
    if code is None:
        return 124  # as `timeout` gives
    return code if code >= 0 else 128 - code


def _run_folder(workspace: Workspace) -> Path:
    """Make a folder that all processes of the command can reach.

    It is in the user's cache, since a cluster's nodes share the home folder, but not TMPDIR.
    """
    cache = Cache().folder.absolute()
    if not any(character in str(cache) for character in _UNUSABLE):
        with suppress(OSError):  # as with a read-only home
            cache.mkdir(parents=True, exist_ok=True)
            folder = workspace.temporary_folder(cache)
            folder.chmod(0o700)
            return folder
    if any(character in str(workspace.scratch) for character in _UNUSABLE):
        problem = f"cannot run the command from the cache folder {cache}, nor from TMPDIR"
        wanted = f'a writable folder whose path has no quote and no "{os.pathsep}"'
        raise BuildError(f"{problem}. Set CLKERNELS_CACHE_DIR or TMPDIR to {wanted}.")
    return workspace.scratch


def _install_observer(site: Path) -> Path:
    """Copy this package to `site`, as the command's Python need not have it. Return `site`."""
    package = Path(__file__).parent.parent
    # shutil.copytree would copy the modes of a read-only installation, and then nobody could
    # delete the copy.
    for source in package.rglob("*.py*"):
        target = site / "_clkernels_recorder" / source.relative_to(package)
        target.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):  # Python's temporary file for some bytecode
            shutil.copyfile(source, target)
            os.utime(target, (time.time(), source.stat().st_mtime))  # so the bytecode stays valid
    shutil.copyfile(package / "observe/injected/sitecustomize.py", site / "sitecustomize.py")
    return site
