"""Runs a command with an observer in each of its Python processes."""

import math
import os
import shutil
import signal
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..compiler.cache import Cache
from ..compiler.process.workspace import Workspace
from ..errors import BuildError
from . import landlock, pocl_cache
from .child import Child
from .injected import events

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
        child = Child(arguments, folder, environment, command.capture, writable, command.protected)
        started = time.monotonic()
        code = child.run(self._workspace, command.timeout, waiting)
        ending = Ending(_status(code), code is None, time.monotonic() - started, child.output)
        if not events.are_whole(self.events):
            raise self._cannot_write("no space may be left")
        has_nodes = any(os.environ.get(name, "1") != "1" for name in _NODE_COUNTS)
        if has_nodes and not self.folder.is_relative_to(os.path.expanduser("~")):
            ending.warnings.append(
                f"processes on other nodes were seen only if they share {self.folder.parent}. If "
                "they don't, set CLKERNELS_CACHE_DIR to a folder that they do share."
            )
        return ending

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
        return BuildError(
            f"cannot prepare the run in {self.folder.parent}: {why}. Free some space, or set "
            "CLKERNELS_CACHE_DIR to another folder."
        )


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
        raise BuildError(
            f"cannot run the command from the cache folder {cache}, nor from TMPDIR. Set "
            "CLKERNELS_CACHE_DIR or TMPDIR to a writable folder whose path has no quote and no "
            f'"{os.pathsep}".'
        )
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
