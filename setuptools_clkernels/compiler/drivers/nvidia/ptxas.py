"""Finds and runs ptxas, NVIDIA's assembler, which makes a cubin from PTX."""

import functools
import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from ....errors import BuildError
from ....runtime.manifest import checksum
from ...fetched import store
from ...process.job import Job, JobFailed, TimedOut
from ...process.worker import Kernel

REMEDY = (
    f'{store.how_to_fetch("nvidia")} Or require "setuptools-clkernels[nvidia]", or put a ptxas '
    "that knows it on PATH."
)
ONLY_PTX = "ships PTX without a cubin, and so loads more slowly"
# The driver passes these to its own assembler, as the entries of its cache show. Without the
# first, an array may lie at address 0, and a pointer to it then tests as null.
DRIVERS_ARGUMENTS = ("--reserve-null-pointer", "-pic=false")


class NoCubin(Exception):
    """This program must not have a cubin. The text says why."""


def find() -> list[str]:
    """Return the path of each ptxas in NVIDIA's wheels, then of a fetched one, then of PATH's."""
    folders = [folder for entry in sys.path for folder in Path(entry).glob("nvidia/cu*/bin")]
    found = [shutil.which("ptxas", path=folder) for folder in sorted(folders)]
    if fetched := store.find("nvidia"):
        found.append(shutil.which("ptxas", path=fetched.folder / "bin"))
    found.append(shutil.which("ptxas"))
    return list(dict.fromkeys(os.path.abspath(path) for path in found if path))


@functools.cache
def fingerprint(path: str) -> str:
    """Return a tool's checksum, for cache keys. Under pip, its path is new in every build."""
    return checksum(Path(path).read_bytes())


def arguments_for(ptx: bytes, options: Sequence[str]) -> list[str]:
    """Translate build options into those of ptxas. Raise NoCubin where a cubin isn't safe."""
    if re.search(rb"\bvprintf\b", ptx):
        raise NoCubin("it uses printf, which crashes the driver from a cubin")
    # The driver also takes a space in place of the "=".
    joined = re.sub(r"(-cl-nv-(?:maxrregcount|opt-level)) ", r"\1=", " ".join(options))
    arguments = []
    for option in joined.split():
        is_nvidias = option.startswith(("-cl-nv-", "-nv-")) and option != "-cl-nv-verbose"
        if re.fullmatch(r"-cl-nv-(maxrregcount|opt-level)=\d+", option):
            arguments.append(option.replace("-cl-nv-", "--"))
        elif is_nvidias or option in ("-cl-opt-disable", "-g"):
            raise NoCubin(f"no ptxas option is known to have the effect of {option}")
    return arguments


def assemble(
    job: Job, ptxas: str, ptx: bytes, architecture: int, arguments: Sequence[str] = ()
) -> bytes:
    """Return the cubin, or raise JobFailed."""
    (job.folder / "program.ptx").write_bytes(ptx.rstrip(b"\0"))
    options = ["--verbose", f"--gpu-name=sm_{architecture}", *DRIVERS_ARGUMENTS, *arguments]
    try:
        job.run([ptxas, *options, "--output-file", "program.cubin", "program.ptx"], "ptxas")
        return (job.folder / "program.cubin").read_bytes()
    except (BuildError, OSError) as error:
        raise JobFailed(f"{ptxas} gave no cubin: {error}") from None
    except TimedOut:
        raise
    except JobFailed as failure:
        if "is not defined for option 'gpu-name'" in str(failure):
            raise JobFailed(f"{ptxas} does not know sm_{architecture}. {REMEDY}") from None
        found = re.search(r"Unsupported .version (\S+); current version is '(\S+)'", str(failure))
        if not found:
            raise
        # A driver states its own version of PTX, whatever the program uses. Stating an older one
        # is safe, as ptxas then refuses any instruction that it doesn't know.
        stated, known = (f".version {number}".encode() for number in found.groups())
        if stated not in ptx:
            raise
        return assemble(job, ptxas, ptx.replace(stated, known, 1), architecture, arguments)


def with_registers(kernels: Sequence[Kernel], log: str) -> list[Kernel]:
    """Add to each kernel the number of registers that the log of ptxas says it uses."""
    used = re.findall(r"Compiling entry function '(\w+)'.*?Used (\d+) registers", log, re.DOTALL)
    registers = {name: int(count) for name, count in used}
    return [{**kernel, "registers": registers.get(kernel["name"])} for kernel in kernels]
