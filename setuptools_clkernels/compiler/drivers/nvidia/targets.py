"""Makes cubins and PTX for NVIDIA's cards: on a card, or with the driver's compiler library.

No card tries the library's binaries, so a program gets none if it might differ from the driver's.
"""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ....errors import BuildError
from ....plan.programs import Program
from ....runtime.drivers import nvidia as rules
from ....runtime.drivers.base import TARGET, Target
from ....runtime.drivers.nvidia import CAPABILITY, CUBIN, OLDEST_DRIVER, PTX
from ....runtime.manifest import Binary
from ....settings.config import Config
from ....settings.targets import ARCHITECTURES, architecture_of
from ...fetched import store
from ...process.job import Call, Job, JobFailed
from ...process.worker import DoesNotCompile, Kernel
from ...results import BuiltBinary, Compiled
from .. import opencl_worker
from ..base import CannotMake, Compiler, exported, write_source
from ..general import Found, OnDevice, Toolchain
from . import ptxas, worker
from .ptxas import NoCubin

LIBRARY, VARIABLE = "libnvidia-nvvm.so.4", "CLKERNELS_NVIDIA_COMPILER"
REMEDY = (
    f"It needs NVIDIA's compiler library, {LIBRARY}. {store.how_to_fetch('nvidia')} "
    f"To use a copy of your own, set {VARIABLE} to its path."
)
# Every card from sm_50 on has these, which a program's `requires` may name.
EXTENSIONS = """
    cl_khr_3d_image_writes cl_khr_byte_addressable_store cl_khr_fp64
    cl_khr_global_int32_base_atomics cl_khr_global_int32_extended_atomics cl_khr_int64_base_atomics
    cl_khr_int64_extended_atomics cl_khr_local_int32_base_atomics
    cl_khr_local_int32_extended_atomics cl_nv_compiler_options cl_nv_device_attribute_query
    cl_nv_pragma_unroll images
""".split()  # noqa: SIM905 - as a driver lists them
# No older driver was seen to take a cubin. This one runs the code of any ptxas up to CUDA 13.x.
_OLDEST_DRIVER_FOR_CUBINS, _NEWEST_CUDA = 580, 13
# The driver that came with each version of PTX, for a library whose file name doesn't say.
_DRIVER_OF_PTX = {"8.2": 535, "8.3": 545, "8.4": 550, "8.5": 555, "8.7": 570, "8.8": 575}
_DRIVER_OF_PTX |= {"9.0": 580, "9.1": 590}

_OUR_OPTIONS = ("-cl-nv-arch", "-cl-nv-cstd", "-nv-")  # the worker sets these, as the driver does
# These instructions serve __read_write images. Plain image writes are sust.p, as from the driver.
_UNTRIED_INSTRUCTION = re.compile(rb"\b(sust\.b|suld|sured)\.")
_UNTRIED = "it gets no binary, as the library's code for __read_write images may give other results"
# A function's name, and then ";" for a declaration or "{" for a definition.
_FUNCTION = re.compile(r"\.func\s+(?:\([^)]*\)\s*)?([\w$]+)[^;{]*([;{])")
_DRIVERS_FUNCTION = re.compile("vprintf|malloc|free|__assertfail|__cuda_.*|__nv.*")
_IRRELEVANT_WARNING = re.compile(r"(?m)^.*is a kernel, so overriding noinline.*\n?")


@dataclass(frozen=True)
class Library:
    path: Path
    release: int  # of the driver that it is a part of, such as 535
    samples: dict[int, str]  # PTX of a small kernel, for each architecture that it knows

    def nearest(self, architecture: int) -> int:
        """Return the newest architecture up to this one that the library knows, or else 0."""
        return max((known for known in self.samples if known <= architecture), default=0)


class Nvidia(OnDevice):
    """Compiles on a card. That OpenCL takes a cubin is undocumented, so each is loaded once."""

    may_differ = (*OnDevice.may_differ, "local_memory")  # a cubin reports a few bytes less
    binds_defines = True

    def extra_cache_key(self, program: Program) -> object:
        return [ptxas.fingerprint(path) for path in ptxas.find()] if self.config.cubin else None

    def compile(self, job: Job, program: Program) -> Compiled:
        kernels: list[Kernel] = self.call(job, opencl_worker.export, program)
        if not kernels:
            return Compiled([], [])
        ptx = BuiltBinary(exported(job), PTX)
        warnings = self.trial(job, program, kernels, ptx.content)
        try:
            cubin = self._cubin(job, program, kernels, ptx.content)
        except (NoCubin, JobFailed) as reason:
            warnings.append(f"{ptxas.ONLY_PTX}: {reason}")
            return Compiled([ptx], kernels, warnings, repeatable=isinstance(reason, NoCubin))
        warnings = list(dict.fromkeys(warnings + cubin.warnings))
        return Compiled([*cubin.binaries, ptx], cubin.kernels, warnings)

    def _cubin(self, job: Job, program: Program, kernels: list[Kernel], ptx: bytes) -> Compiled:
        if not self.config.cubin:
            raise NoCubin("the table says cubin = false")
        arguments = ptxas.arguments_for(ptx, program.options)
        architecture = int(self.device.identity[CAPABILITY].replace(".", ""))
        failures = []
        # One ptxas may be too old for the PTX, and another too new for the card or its driver.
        for path in ptxas.find():
            try:
                cubin = ptxas.assemble(job, path, ptx, architecture, arguments)
                counted = ptxas.with_registers(kernels, job.output())
                warnings = self.trial(job, program, kernels, cubin)
                return Compiled([BuiltBinary(cubin, CUBIN)], counted, warnings)
            except JobFailed as failure:
                failures.append(str(failure))
        if failures:
            raise JobFailed("; ".join(failures))
        raise NoCubin(f"ptxas was not found. {ptxas.REMEDY}")


class NvidiaToolchain(Toolchain):
    driver, on_device, remedy = rules.Nvidia, Nvidia, REMEDY

    def for_targets(self, names: Sequence[str], job: Job, config: Config) -> Iterator[Found]:
        named = set(filter(None, map(architecture_of, names)))
        wanted = named.union(ARCHITECTURES) if rules.Nvidia.family in names else named
        # For an architecture that the library doesn't know, an older one's PTX will do.
        library = _find_library(job, {50, 52, *ARCHITECTURES, *wanted})
        known = sorted(filter(library.nearest, wanted))
        assemblers = _find_assemblers(job, library, known) if config.cubin else {}

        # PTX also runs on later cards, so for the target "nvidia" only the oldest carries it.
        with_ptx = named.union(known[:1])
        for number in known:
            if number in assemblers or number in with_ptx:
                yield ForTarget(config, library, number, assemblers.get(number), number in with_ptx)
        too_old = [f"sm_{number}" for number in sorted(wanted) if number not in known]
        if too_old:
            yield CannotMake(too_old, "NVIDIA's compiler library knows no architecture so old.")
        no_cubin = [f"sm_{number}" for number in known if number not in assemblers]
        if no_cubin and config.cubin:
            remedy = f"only PTX can ship, as no ptxas here assembles for it. {ptxas.REMEDY}"
            yield CannotMake(no_cubin, remedy)

    def build_settings(self, program: Program, target: Target, config: Config) -> object:
        return [config.cubin, ptxas.DRIVERS_ARGUMENTS]

    def describe_support(self, binary: Binary) -> tuple[str, str]:
        built, tier = binary.target.identity, binary.tier
        system = built.get("system", "")
        system = {"linux": "Linux", "win32": "Windows"}.get(system, system)
        code = "PTX" if tier == PTX else "machine code"
        if TARGET in built:
            drivers = f"{built.get(OLDEST_DRIVER.get(tier, ''))} or later"
            code += " (untried)"
        elif tier == CUBIN:
            drivers = built.get(rules.DRIVER, "").partition(".")[0] + ".x"
        else:
            drivers = f"{built.get(rules.DRIVER, '')} or later"
        return f"NVIDIA {{}}, {system}, driver {drivers}", code

    def models(self, targets: Sequence[Target], tier: str) -> str:
        capabilities = {target.identity.get(CAPABILITY, "") for target in targets}
        names = ("sm_" + one.replace(".", "") for one in capabilities)
        numbers = sorted(architecture_of(name) or 0 for name in names)
        first, last = numbers[0], numbers[-1]
        if tier == PTX:
            return f"sm_{first} and later"
        has_gaps = any(first < one < last and one not in numbers for one in ARCHITECTURES)
        if len(numbers) > 2 and not has_gaps:
            return f"sm_{first} to sm_{last}"
        return ", ".join(f"sm_{number}" for number in numbers)


def _find_library(job: Job, architectures: Collection[int]) -> Library:
    """Load the library in a worker, and try it."""
    name = LIBRARY  # which the system has if it has NVIDIA's driver
    if named := os.environ.get(VARIABLE, "").strip():
        name = str(Path(named).expanduser().absolute())
    elif fetched := store.find("nvidia"):
        name = str(fetched.path)
    work = Call(worker.describe_library, architectures=sorted(architectures))
    found = job.call(Call(worker.open_library, path=name), work)
    path = Path(found["file"]).resolve()
    samples = {int(architecture): ptx for architecture, ptx in found["samples"].items()}
    if not samples:
        raise JobFailed(f"{path} is broken, as it can't compile an empty kernel.")

    in_name = re.search(r"\.so\.(\d{3,})\.", path.name)
    (ptx_version,) = re.findall(r"(?m)^\.version (\S+)", samples[max(samples)])
    release = int(in_name[1]) if in_name else _DRIVER_OF_PTX.get(ptx_version)
    if not release:
        example = "libnvidia-nvvm.so.535.1"
        raise JobFailed(f"the release of {path} is unknown. Give it its full name, as {example}.")
    return Library(path, release, samples)


def _find_assemblers(job: Job, library: Library, architectures: Sequence[int]) -> dict[int, str]:
    """Return the first ptxas that assembles the library's PTX, for each architecture with one."""
    found: dict[int, str] = {}
    for path in ptxas.find():
        try:
            cuda = re.search(r"release (\d+)\.", job.run([path, "--version"], "ptxas"))
        except (JobFailed, BuildError):
            continue
        if not cuda or int(cuda[1]) > _NEWEST_CUDA:
            continue
        for number in set(architectures) - found.keys():
            with suppress(JobFailed):
                ptxas.assemble(job, path, library.samples[library.nearest(number)].encode(), number)
                found[number] = path
    return found


class ForTarget(Compiler):
    """Makes a cubin, PTX or both for one architecture."""

    family, remedy = "NVIDIA's compiler library", REMEDY
    binds_defines = True

    def __init__(
        self, config: Config, library: Library, number: int, assembler: str | None, ships_ptx: bool
    ) -> None:
        super().__init__(config)
        self.library, self.architecture = library, number
        self.assembler, self.ships_ptx = assembler, ships_ptx
        self.name = f"sm_{number}"
        identity = {
            "driver": rules.Nvidia.name,
            TARGET: self.name,
            CAPABILITY: f"{number // 10}.{number % 10}",
            "system": "linux",
        }
        if assembler:
            identity[OLDEST_DRIVER[CUBIN]] = str(max(_OLDEST_DRIVER_FOR_CUBINS, library.release))
        if ships_ptx:
            identity[OLDEST_DRIVER[PTX]] = str(library.release)
        self.target = Target(self.name, "NVIDIA CUDA", identity, EXTENSIONS)

    def extra_cache_key(self, program: Program) -> object:
        tools = (self.library.path, self.assembler)
        return [ptxas.fingerprint(str(tool)) for tool in tools if tool]

    def check(self, job: Job, program: Program) -> tuple[list[Kernel], str]:
        ptx, log = self._ptx(job, program)
        if _UNTRIED_INSTRUCTION.search(ptx):
            log += f"\nwarning: {_UNTRIED}"
        return _kernels(ptx), log

    def compile(self, job: Job, program: Program) -> Compiled:
        ptx, _ = self._ptx(job, program)
        if _UNTRIED_INSTRUCTION.search(ptx):
            raise JobFailed(_UNTRIED)
        kernels = _kernels(ptx)
        # The driver's own PTX ends in a NUL too.
        binaries = [BuiltBinary(ptx + b"\0", PTX)] if self.ships_ptx and kernels else []
        if not self.assembler or not kernels:
            return Compiled(binaries, kernels)
        try:
            if "-cl-kernel-arg-info" in program.options:
                raise ptxas.NoCubin("a cubin may lack what -cl-kernel-arg-info asks for")
            arguments = ptxas.arguments_for(ptx, program.options)
        except ptxas.NoCubin as reason:
            return Compiled(binaries, kernels, [f"{ptxas.ONLY_PTX}: {reason}"])
        cubin = ptxas.assemble(job, self.assembler, ptx, self.architecture, arguments)
        kernels = ptxas.with_registers(kernels, job.output())
        return Compiled([BuiltBinary(cubin, CUBIN), *binaries], kernels)

    def _ptx(self, job: Job, program: Program) -> tuple[bytes, str]:
        """Return the program's PTX, and the compiler's log."""
        for option in program.options:
            if set(option) & set("\"'\\") or option.startswith(_OUR_OPTIONS):
                cause = f"the driver may read {option} otherwise than the library does"
                raise JobFailed(f"it gets no binary, as {cause}")
        write_source(job, program)
        nearest = self.library.nearest(self.architecture)
        work = Call(worker.export_ptx, architecture=nearest, options=program.options)
        log = job.call(Call(worker.open_library, path=str(self.library.path)), work)
        ptx = exported(job)
        _check_functions_are_defined(ptx)
        return ptx, _IRRELEVANT_WARNING.sub("", log)


def _check_functions_are_defined(ptx: bytes) -> None:
    """Raise DoesNotCompile if one isn't. The library leaves this to ptxas, which may not run."""
    found = _FUNCTION.findall(ptx.decode(errors="replace"))
    undefined = {name for name, _ in found} - {name for name, end in found if end == "{"}
    names = [name for name in sorted(undefined) if not _DRIVERS_FUNCTION.fullmatch(name)]
    errors = [f"error: the function {name} is called but never defined" for name in names]
    if errors:
        raise DoesNotCompile("\n".join(errors))


def _kernels(ptx: bytes) -> list[Kernel]:
    names = re.findall(rb"(?m)^[.\w ]*\.entry\s+([\w$]+)", ptx)
    return [{"name": name.decode()} for name in sorted(names)]
