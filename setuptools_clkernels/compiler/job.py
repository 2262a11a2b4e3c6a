"""Calls functions in worker processes, with a private folder, a clean environment and one time limit."""

from __future__ import annotations

import json
import os
import re
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .workspace import Workspace

# Variables that would change the code, or the limits that it is made for, without showing in the identity.
_STRAY = re.compile(
    "PYOPENCL_|POCL_|OCLGRIND_|AMD_OCL_|CL_CONFIG_|IGC_|CLOVER_|NPY_(DIS|EN)ABLE_CPU|CUDA_FORCE_|PTXAS_"
    "|CPATH$|C_INCLUDE_PATH$|CCC_OVERRIDE_OPTIONS$|CLKERNELS_NOTES$"
)
# Those among them that say which devices exist.
_KEPT = re.compile(r"POCL_(DEVICES|KERNELLIB_NAME|MAX_PTHREAD_COUNT|CPU_MAX_CU_COUNT|PATH_\w+|\w+_PARAMETERS)")
_BOOT = f"import sys; sys.path[:] = sys.argv[2:]; from {__package__}.worker import main; main(sys.argv[1])"


class JobFailed(Exception):
    """A worker crashed, ran out of time or was refused by the driver. The program's text may be fine."""


class DoesNotCompile(Exception):
    """The compiler rejected the program. The text is its log."""


def clean_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _STRAY.match(name) or _KEPT.fullmatch(name)}


def _search_path() -> list[str]:
    """Ours, which under pip is the build's own, without the project's modules, which might hide pyopencl's."""
    here = os.getcwd()
    return [path for path in map(os.path.abspath, sys.path) if path != here] + [str(Path(__file__).parents[2])]


class Job:
    def __init__(self, workspace: Workspace, seconds: float, variables: Mapping[str, str]) -> None:
        self.workspace, self.seconds, self.variables = workspace, seconds, variables
        self.deadline = time.monotonic() + seconds

    def __enter__(self) -> Job:
        self.folder = Path(tempfile.mkdtemp(dir=self.workspace.scratch))
        return self

    def __exit__(self, *exception: object) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def call(
        self, function: Callable[..., Any], *, cache: str = "cache", variables: Mapping[str, str] = {}, **arguments: Any
    ) -> Any:
        """Call `function` in a new process. Calls that name the same `cache` share the driver's cache folder."""
        request, reply, private = (self.folder / "request.json", self.folder / "reply.json", self.folder / cache)
        private.mkdir(exist_ok=True)
        reply.unlink(missing_ok=True)
        request.write_text(json.dumps([function.__module__, function.__name__, arguments]), encoding="ascii")
        isolation = {
            **dict.fromkeys(("XDG_CACHE_HOME", "POCL_CACHE_DIR", "TMPDIR"), str(private)),
            **dict.fromkeys(("PYOPENCL_NO_CACHE", "CUDA_CACHE_DISABLE", "OPENBLAS_NUM_THREADS"), "1"),
            "MESA_SHADER_CACHE_DISABLE": "true",
        }
        command = [*self.workspace.launcher, sys.executable, "-c", _BOOT, str(self.folder), *_search_path()]
        self.run(command, "the worker", {**self.variables, **isolation, **variables})
        try:
            ((outcome, value),) = json.loads(reply.read_text(encoding="ascii")).items()
        except (OSError, ValueError, AttributeError):
            raise self.failure("the worker ended without an answer") from None
        if outcome == "result":
            return value
        raise DoesNotCompile(value) if outcome == "log" and not self._disk_is_full() else self.failure(value)

    def run(self, command: Sequence[str], name: str, variables: Mapping[str, str] = {}) -> str:
        """Run a command within the time that is left, and give the end of its output."""
        environment = {**clean_environment(), **variables}
        if environment.get("OCL_ICD_FILENAMES") == "":
            del environment["OCL_ICD_FILENAMES"]  # an empty one corrupts the ICD loader's heap
        status = self.workspace.run(command, environment, self.folder / "log", self.deadline - time.monotonic())
        if status is None:
            raise JobFailed(f"{name} timed out after {self.seconds:g} s (see tool.clkernels.timeout)")
        if status < 0:
            raise self.failure(f"{name} crashed ({signal.strsignal(-status)})")
        if status:
            raise self.failure(f"{name} failed with status {status}")
        return self._output()

    def failure(self, what: str) -> JobFailed:
        """What happened, with its likely cause and the last words of the last process."""
        output = self._output()
        if self._disk_is_full():
            what += f"; no space is left on the disk of {tempfile.gettempdir()}"
        elif "Final linking" in output and not shutil.which("ld"):
            what += "; PoCL needs the linker `ld` on PATH, so install binutils"
        last = ["".join(filter(str.isprintable, line))[:200] for line in output.strip().splitlines()[-3:]]
        return JobFailed("\n  ".join([what, *last]))

    def _output(self) -> str:
        with (self.folder / "log").open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - (1 << 20)))
            return log.read().decode(errors="replace")

    def _disk_is_full(self) -> bool:
        return shutil.disk_usage(self.folder).free < 1 << 20
