"""Defines `Compiler`, the interface of anything that makes binaries."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence

from ...plan.programs import TREE_FOLDER, Program
from ...runtime.drivers.base import Target
from ...settings.config import Config
from ..diagnostics import tidy
from ..process.job import Job, JobFailed, TimedOut
from ..process.worker import EXPORT, SOURCE, DoesNotCompile, Kernel
from ..process.workspace import Workspace
from ..results import Compiled

EMPTY = Program("", "empty", "__kernel void empty(__global int *unused) {}\n")


class CannotMake(Exception):
    """Some targets can't be made on this machine."""

    def __init__(self, targets: Sequence[str], remedy: str) -> None:
        super().__init__(f"cannot build for {', '.join(targets)}: {remedy}")
        self.targets = targets
        self.is_gap = True  # if false, other compilers make these targets, and this only warns


class Compiler(ABC):
    """Makes binaries for one target."""

    name: str  # for progress
    family: str  # for failures, which are shown once for all compilers of a family
    target: Target
    binds_defines = False  # whether a constant can be overwritten in its binaries
    remedy = "Repair, upgrade or remove that driver."  # if it compiles nothing

    def __init__(self, config: Config) -> None:
        self.config = config
        self.fault: str | None = None  # set once it is found to be broken
        self._was_examined = False
        self._lock = threading.Lock()

    @abstractmethod
    def compile(self, job: Job, program: Program) -> Compiled:
        """Return the program's binaries and kernels. Raises DoesNotCompile or JobFailed."""

    @abstractmethod
    def check(self, job: Job, program: Program) -> tuple[list[Kernel], str]:
        """Run only the front end, and return the kernels and the log."""

    def extra_cache_key(self, program: Program) -> object:
        """Return extra data for the build cache's key, such as the compiler's hash."""
        return None

    def replaces(self, other: "Compiler") -> bool:
        """Return whether this compiler makes the other's machine code, for as many machines."""
        return False

    def machine_code(self, binary: bytes) -> bytes:
        """Return the part of a binary that two builds of the same code have in common."""
        return binary

    def prepare(self, workspace: Workspace, programs: Sequence[Program]) -> None:  # noqa: B027 - most need nothing
        """Do what is needed once, before these programs are compiled."""

    def is_broken(self, workspace: Workspace) -> bool:
        """Return whether an empty kernel fails too. Ask this before blaming the user's kernel."""
        with self._lock:
            if not self._was_examined:
                self._was_examined, self.fault = True, self._examine(workspace)
        return self.fault is not None

    def _examine(self, workspace: Workspace) -> str | None:
        try:
            with Job(workspace, self.config.timeout) as job:
                self.check(job, EMPTY)
        except TimedOut:
            return None
        except (DoesNotCompile, JobFailed) as error:
            if workspace.is_cancelled:  # then another failure has killed the worker
                return None
            return (
                f"left out the driver of {self.family}. It is broken, as it can't compile an "
                f"empty kernel. {self.remedy}\n{tidy(str(error), EMPTY.text)}"
            )
        return None


def write_source(job: Job, program: Program) -> None:
    (job.folder / SOURCE).write_text(program.text, encoding="utf-8", newline="\n")
    if program.tree and not (job.folder / TREE_FOLDER).exists():
        program.tree.write(str(job.folder / TREE_FOLDER))


def exported(job: Job) -> bytes:
    return (job.folder / EXPORT).read_bytes()
