"""Binaries for NVIDIA cards that aren't here. Nothing can try them, so there are none wherever there is doubt."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ...plan.programs import Program
from ...runtime.identity import NVIDIA
from ...runtime.manifest import CUBIN, PTX, Target
from ...runtime.matching import OLDEST_DRIVER, TARGET
from ...settings.config import Config
from ...settings.targets import ALL_NVIDIA, NVIDIA_ARCHITECTURES, architecture
from ..process.job import Call, Job, JobFailed
from ..process.worker import Kernel
from ..process.workspace import Workspace
from ..results import Compiled
from . import nvidia_tools, nvidia_worker, ptxas
from .base import CannotMake, Compiler, exported, write_source
from .nvidia_tools import Assembler, Library

# What every card from sm_50 on has, of what a program's `requires` may name.
ABILITIES = [
    "cl_khr_3d_image_writes",
    "cl_khr_byte_addressable_store",
    "cl_khr_fp64",
    "cl_khr_global_int32_base_atomics",
    "cl_khr_global_int32_extended_atomics",
    "cl_khr_int64_base_atomics",
    "cl_khr_int64_extended_atomics",
    "cl_khr_local_int32_base_atomics",
    "cl_khr_local_int32_extended_atomics",
    "cl_nv_compiler_options",
    "cl_nv_device_attribute_query",
    "cl_nv_pragma_unroll",
    "images",
]
_OLDER_ARCHITECTURES = (50, 52, 60)  # to compile for, where a library doesn't know the one that is wanted
_SURFACE = re.compile(rb"\b(sust|suld|sured)\.")
_WRITES_IMAGES = "it gets no binary, as the library's code for writing images gives other results"
_CHATTER = re.compile(r"(?m)^.*is a kernel, so overriding noinline.*\n?")


@dataclass(frozen=True)
class Wanted:
    architecture: int
    assembler: Assembler | None  # None if it gets no cubin
    gets_ptx: bool

    def target(self, library: Library) -> Target:
        name = f"sm_{self.architecture}"
        capability = f"{self.architecture // 10}.{self.architecture % 10}"
        identity = {"driver": NVIDIA, TARGET: name, "compute capability": capability, "system": "linux"}
        if self.assembler:
            identity[OLDEST_DRIVER[CUBIN]] = str(max(self.assembler.oldest_driver, library.oldest_driver))
        if self.gets_ptx:
            identity[OLDEST_DRIVER[PTX]] = str(library.oldest_driver)
        return Target(name, "NVIDIA CUDA", identity, ABILITIES)


class NvidiaLibrary(Compiler):
    """Makes PTX for one architecture, and from it the cubins of each target that has no nearer one."""

    family = "NVIDIA's compiler library"
    remedy = nvidia_tools.REMEDY

    def __init__(self, config: Config, library: Library, ptx_architecture: int, wanted: Sequence[Wanted]) -> None:
        super().__init__(config)
        self.library, self.ptx_architecture, self.wanted = library, ptx_architecture, wanted
        self.targets = [one.target(library) for one in wanted]
        self.name = f"NVIDIA's compiler for {', '.join(target.name for target in self.targets)}"

    def circumstances(self, program: Program) -> object:
        assemblers = [ptxas.fingerprint(one.assembler.path) for one in self.wanted if one.assembler]
        return [self.library.fingerprint, assemblers]

    def check(self, job: Job, program: Program) -> tuple[list[Kernel], str]:
        ptx, log = self._ptx(job, program)
        return _kernels(ptx), f"{log}\nwarning: {_WRITES_IMAGES}" if _SURFACE.search(ptx) else log

    def compile(self, job: Job, program: Program) -> list[Compiled]:
        ptx, _ = self._ptx(job, program)
        if _SURFACE.search(ptx):
            raise JobFailed(_WRITES_IMAGES)
        kernels = _kernels(ptx)
        return [self._binaries(job, program, ptx, kernels, one) if kernels else Compiled({}, []) for one in self.wanted]

    def _ptx(self, job: Job, program: Program) -> tuple[bytes, str]:
        for option in program.options:
            if set(option) & set("\"'\\") or option.startswith(("-cl-nv-arch", "-cl-nv-cstd", "-nv-")):
                raise JobFailed(f"it gets no binary, as the driver may read {option} otherwise than the library does")
        write_source(job, program)
        work = Call(nvidia_worker.export_ptx, architecture=self.ptx_architecture, options=program.options)
        log = job.call(self.library.opening, work)
        return exported(job), _CHATTER.sub("", log)

    def _binaries(self, job: Job, program: Program, ptx: bytes, kernels: list[Kernel], wanted: Wanted) -> Compiled:
        binaries = {PTX: ptx + b"\0"} if wanted.gets_ptx else {}  # it ends as the driver's own does
        if not wanted.assembler:
            return Compiled(binaries, kernels)
        try:
            if "-cl-kernel-arg-info" in program.options:
                raise ptxas.NoCubin("a cubin may lack what -cl-kernel-arg-info asks for")
            arguments = ptxas.arguments_for(ptx, program.options)
        except ptxas.NoCubin as reason:
            return Compiled(binaries, kernels, [f"{ptxas.ONLY_PTX}: {reason}"])
        cubin, registers = ptxas.assemble(job, wanted.assembler.path, ptx, wanted.architecture, arguments)
        return Compiled({CUBIN: cubin, **binaries}, ptxas.with_registers(kernels, registers))


def _kernels(ptx: bytes) -> list[Kernel]:
    return [{"name": name.decode()} for name in sorted(re.findall(rb"(?m)^[.\w ]*\.entry\s+([\w$]+)", ptx))]


def compilers_for(
    workspace: Workspace, seconds: float, config: Config, names: Sequence[str]
) -> tuple[list[NvidiaLibrary], list[CannotMake]]:
    """Compilers for the named targets, and what can't be made of them."""
    named = set(filter(None, map(architecture, names)))
    numbers = named.union(NVIDIA_ARCHITECTURES) if ALL_NVIDIA in names else named
    groups: dict[int, list[Wanted]] = defaultdict(list)  # by the architecture of their PTX
    lacking = defaultdict(list)  # by the remedy
    with Job(workspace, seconds) as job:
        try:
            library = nvidia_tools.find_library(job, {*numbers, *NVIDIA_ARCHITECTURES, *_OLDER_ARCHITECTURES})
        except JobFailed as failure:
            return [], [CannotMake(names, str(failure))]
        assemblers = nvidia_tools.find_assemblers(job) if config.cubin else []
        for number in sorted(numbers):
            if not (ptx_architecture := library.architecture_for(number)):
                lacking["NVIDIA's compiler library knows no architecture so old."].append(f"sm_{number}")
                continue
            assembler = _able_assembler(job, assemblers, library.samples[ptx_architecture], number)
            if config.cubin and not assembler:
                lacking[f"only PTX can ship, as no ptxas here assembles for it. {ptxas.REMEDY}"].append(f"sm_{number}")
            gets_ptx = number in named or (ALL_NVIDIA in names and not groups)  # the oldest carries the PTX for all
            if assembler or gets_ptx:
                groups[ptx_architecture].append(Wanted(number, assembler, gets_ptx))
    compilers = [NvidiaLibrary(config, library, number, wanted) for number, wanted in groups.items()]
    return compilers, [CannotMake(targets, remedy) for remedy, targets in lacking.items()]


def _able_assembler(job: Job, assemblers: Sequence[Assembler], sample: bytes, number: int) -> Assembler | None:
    for assembler in assemblers:
        try:
            ptxas.assemble(job, assembler.path, sample, number)
        except JobFailed:
            continue
        return assembler
    return None
