"""Calls functions in workers, with a private folder, a clean environment and one time limit."""

import json
import logging
import os
import re
import shlex
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...settings.targets import DRIVERS
from .worker import REPLY, REQUEST, DoesNotCompile
from .workspace import Watch, Workspace

worker_log = logging.getLogger("setuptools_clkernels.workers")

# The variables that workers run without, so that a binary doesn't depend on the builder's settings.
_STRAY = re.compile(
    "PYOPENCL_.*|NPY_(DIS|EN)ABLE_CPU.*|CPATH|C_INCLUDE_PATH|CCC_OVERRIDE_OPTIONS|CLKERNELS_NOTES|"
    "LD_RUN_PATH|"  # which the linker would write into PoCL's libraries
    "CUDA_FORCE_.*|PTXAS_.*|AMD_OCL_.*|AMD_COMGR_.*|GPU_MAX_WORKGROUP_SIZE|CL_CONFIG_.*|"
    "OCLGRIND_.*|CLOVER_.*|"
    # Of PoCL's they keep those that say which devices exist, or that it needs in order to compile.
    "POCL_(?!(DEVICES|KERNELLIB_NAME|LLVM_CPU_NAME|MAX_PTHREAD_COUNT|CPU_MAX_CU_COUNT"
    "|CUDA_TOOLKIT_PATH|PATH_.*|ARGS_.*|.*_PARAMETERS)$).*"
)
_WORKER_VARIABLES = {
    "PYOPENCL_NO_CACHE": "1",
    "CUDA_CACHE_DISABLE": "1",
    "MESA_SHADER_CACHE_DISABLE": "true",
    "OPENBLAS_NUM_THREADS": "1",  # or the import of numpy would start threads
    "CLKERNELS_LOAD": "source",  # an installed pack must not answer for the compiler
}
_BOOT = (
    f"import sys; sys.path[:] = sys.argv[2:]; from {__package__}.worker import main; "
    "main(sys.argv[1])"
)

Work = Callable[..., Any]  # a function of a worker
Variables = Mapping[str, str | None]  # None takes a variable away
_NONE: Variables = {}


class JobFailed(Exception):
    """A worker crashed, ran out of time or was refused by the driver. The program may be fine."""


class TimedOut(JobFailed):
    """A worker ran out of time."""


class Call:
    """Names a function that a worker is to call, with arguments that JSON can hold."""

    def __init__(self, function: Work, **arguments: Any) -> None:
        self.module, self.function = function.__module__, function.__name__
        self.arguments = arguments


def clean_environment() -> dict[str, str]:
    """Return this process's variables, less those that could change a binary."""
    kept = (name for name in os.environ if not any(driver.changes_code(name) for driver in DRIVERS))
    return {name: os.environ[name] for name in kept if not _STRAY.fullmatch(name)}


def _search_path() -> list[str]:
    """Return a worker's sys.path. It lacks the project's folder, which could shadow imports."""
    here = os.getcwd()
    paths = [path for path in map(os.path.abspath, sys.path) if path != here]
    return [*paths, str(Path(__file__).parents[3])]


class Job:
    """Runs a series of processes in one temporary folder, within `seconds` in all."""

    def __init__(self, workspace: Workspace, seconds: float, parent: Path | None = None) -> None:
        """The job's folder is made in `parent`, by default among the temporary files."""
        self.workspace, self.seconds, self._parent = workspace, seconds, parent
        self.deadline = time.monotonic() + seconds
        self.activity = ""  # a detail for the progress line

    def __enter__(self) -> "Job":
        self.folder = Path(tempfile.mkdtemp(dir=self._parent or self.workspace.scratch))
        return self

    def __exit__(self, *exception: object) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def call(
        self,
        opening: Call,
        work: Call,
        *,
        cache: str = "cache",
        variables: Variables = _NONE,
        watch: Watch = None,
        python: Sequence[str] = (),
    ) -> Any:
        """Make the two calls in a new process. Its driver's cache is the folder named `cache`.

        `python` starts that process, if the launcher and this interpreter are not to.
        """
        reply, private = self.folder / REPLY, self.folder / cache
        private.mkdir(exist_ok=True)
        reply.unlink(missing_ok=True)
        request = json.dumps([vars(opening), vars(work)])
        (self.folder / REQUEST).write_text(request, encoding="ascii")
        folders = dict.fromkeys(("XDG_CACHE_HOME", "POCL_CACHE_DIR", "TMPDIR"), str(private))
        variables = {**folders, **_WORKER_VARIABLES, **variables}
        python = python or [*self.workspace.launcher, sys.executable]
        command = [*python, "-c", _BOOT, str(self.folder), *_search_path()]
        self._run(command, "the worker", variables, watch, None, work.function)
        try:
            ((outcome, value),) = json.loads(reply.read_text(encoding="ascii")).items()
        except (OSError, ValueError, AttributeError):
            raise self.failure("the worker ended without an answer") from None
        if outcome == "result":
            return value
        if outcome == "log" and not self._disk_is_full():
            raise DoesNotCompile(value)
        raise self.failure(value)

    def run(self, command: Sequence[str], name: str) -> str:
        """Run a tool in the job's folder, and return the end of its output."""
        return self._run(command, name, {"TMPDIR": str(self.folder)}, None, self.folder, name)

    def _run(
        self,
        command: Sequence[str],
        name: str,
        variables: Variables,
        watch: Watch,
        cwd: Path | None,
        work: str,
    ) -> str:
        merged = {**clean_environment(), **variables}
        environment = {name: value for name, value in merged.items() if value is not None}
        if environment.get("OCL_ICD_FILENAMES") == "":
            del environment["OCL_ICD_FILENAMES"]  # an empty one corrupts the ICD loader's heap
        started = time.monotonic()
        try:
            log, seconds = self.folder / "log", self.deadline - started
            status = self.workspace.run(command, environment, log, seconds, watch, cwd)
        finally:
            if worker_log.isEnabledFor(logging.DEBUG):
                head = f"$ {shlex.join(command)}\n{work} took {time.monotonic() - started:.2f} s"
                worker_log.debug("%s", f"{head}\n{self.output()}".rstrip())
        if status is None:
            remedy = "see tool.clkernels.timeout, or a pack's --timeout"
            raise TimedOut(f"{name} timed out after {self.seconds:g} s ({remedy})")
        if status < 0:
            raise self.failure(f"{name} crashed ({signal.strsignal(-status)})")
        if status:
            raise self.failure(f"{name} failed with status {status}")
        return self.output()

    def failure(self, what: str) -> JobFailed:
        """Return an error that says `what`, its likely cause and the last process's last lines."""
        output = self.output()
        if self._disk_is_full():
            what += f"; no space is left on the disk of {self._parent or tempfile.gettempdir()}"
        elif re.search("[Ll]inking|linker", output) and not shutil.which("ld"):
            what += "; PoCL needs the linker `ld` on PATH, so install binutils"
        elif "cannot find -l" in output:
            what += "; this PoCL links against the C compiler's libraries, so install gcc"
        elif "compiled using NumPy 1.x" in output:
            what += "; this pyopencl was built for numpy 1, but numpy 2 is installed"
            what += ", so upgrade pyopencl"
        lines = output.strip().splitlines()[-3:]
        last = ["".join(filter(str.isprintable, line))[:200] for line in lines]
        return JobFailed("\n  ".join([what, *last]))

    def output(self) -> str:
        """Return the end of what the last process wrote."""
        with (self.folder / "log").open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - (1 << 20)))
            return log.read().decode(errors="replace")

    def _disk_is_full(self) -> bool:
        return shutil.disk_usage(self.folder).free < 1 << 20
