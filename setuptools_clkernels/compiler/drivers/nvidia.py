"""NVIDIA. Its binary is PTX, which it compiles again at load, so `ptxas` makes machine code to go with it.

NVIDIA doesn't document that its OpenCL driver takes such a cubin. So there is none wherever there is doubt,
each is loaded once before it ships, and the PTX always ships too.
"""

from __future__ import annotations

import functools
import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ...errors import BuildError
from ...runtime.manifest import checksum
from .. import worker
from ..job import Job, JobFailed
from ..worker import Kernel
from .general import Compiled, Driver, exported

if TYPE_CHECKING:
    from ...plan import Program


class NoCubin(Exception):
    """This program is never to have a cubin. The text says why."""


class Nvidia(Driver):
    def ingredients(self, program: Program) -> object:
        return self.config.cubin

    def circumstances(self, program: Program) -> object:
        return [_fingerprint(ptxas) for ptxas in find_ptxas()] if self.config.cubin else None

    def compile(self, job: Job, program: Program) -> Compiled:
        kernels: list[Kernel] = self.call(job, worker.export, program)
        if not kernels:
            return Compiled({}, [])
        ptx = self.tried(job, program, kernels, exported(job))
        try:
            cubin, registers = self._cubin(job, program, kernels, ptx)
        except (NoCubin, JobFailed) as reason:
            warning = f"ships PTX without a cubin, and so loads more slowly: {reason}"
            return Compiled({"ptx": ptx}, kernels, [warning], repeatable=isinstance(reason, NoCubin))
        kernels = [{**kernel, "registers": registers.get(kernel["name"])} for kernel in kernels]
        return Compiled({"cubin": cubin, "ptx": ptx}, kernels)

    def _cubin(self, job: Job, program: Program, kernels: list[Kernel], ptx: bytes) -> tuple[bytes, dict[str, int]]:
        if not self.config.cubin:
            raise NoCubin("the table says cubin = false")
        if re.search(rb"\bvprintf\b", ptx):
            raise NoCubin("it uses printf, which crashes the driver from a cubin")
        architecture = "sm_" + self.device.identity["compute capability"].replace(".", "")
        arguments = [f"--gpu-name={architecture}", *ptxas_options(program.options)]
        failure: Exception = NoCubin('ptxas was not found. Require "setuptools-clkernels[nvidia]", or put it on PATH.')
        for ptxas in find_ptxas():  # one may be too old for the PTX, or too new for the driver
            try:
                cubin, registers = assemble(job, ptxas, ptx, arguments)
                return self.tried(job, program, kernels, cubin), registers
            except JobFailed as error:
                failure = error
        raise failure


def ptxas_options(options: Sequence[str]) -> list[str]:
    """The ptxas options that do what these build options do to the driver's own assembler."""
    translated = []
    for option in re.sub(r"(-cl-nv-(?:maxrregcount|opt-level)) ", r"\1=", " ".join(options)).split():
        if match := re.fullmatch(r"-cl-nv-(maxrregcount|opt-level)=(\d+)", option):
            translated.append(f"--{match[1]}={match[2]}")
        elif option in ("-cl-opt-disable", "-g") or (
            option.startswith(("-cl-nv-", "-nv-")) and option != "-cl-nv-verbose"
        ):
            raise NoCubin(f"no ptxas option is known to have the effect of {option}")
    return translated


def assemble(job: Job, ptxas: str, ptx: bytes, arguments: Sequence[str]) -> tuple[bytes, dict[str, int]]:
    """The cubin, and the registers that each kernel uses."""
    source, target = job.folder / "program.ptx", job.folder / "program.cubin"
    source.write_bytes(ptx.rstrip(b"\0"))
    try:
        log = job.run([ptxas, "--verbose", *arguments, "--output-file", str(target), str(source)], "ptxas")
        cubin = target.read_bytes()
    except (BuildError, OSError) as error:
        raise JobFailed(f"{ptxas} gave no cubin: {error}") from None
    except JobFailed as failure:
        too_old = re.search("Unsupported .version|is not defined for option 'gpu-name'", str(failure))
        raise JobFailed(f"{ptxas} is too old for this PTX: {failure}") if too_old else failure from None
    used = re.findall(r"Compiling entry function '(\w+)'.*?Used (\d+) registers", log, re.DOTALL)
    return cubin, {kernel: int(count) for kernel, count in used}


def find_ptxas() -> list[str]:
    """From NVIDIA's wheels, then from PATH."""
    folders = [str(folder) for entry in sys.path for folder in sorted(Path(entry).glob("nvidia/cu*/bin"))]
    found = (shutil.which("ptxas", path=path) for path in (*folders, os.environ.get("PATH", "")))
    return list(dict.fromkeys(filter(None, found)))


@functools.cache
def _fingerprint(ptxas: str) -> str:
    return checksum(Path(ptxas).read_bytes())  # not its path, which under pip is new in every build
