"""Compiles one PoCL binary for every CPU of a class, such as all with AVX2.

It holds machine code alone. IR for one class, compiled on another, silently gives wrong answers.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ....plan.programs import Program
from ....runtime.drivers.base import TARGET, Target
from ....runtime.drivers.pocl import ARMV8, PATCHED_CPU
from ....runtime.drivers.pocl import PoCL as PoCLRules
from ....runtime.drivers.pocl import targets as rules
from ....runtime.drivers.pocl.archive import is_tested
from ....runtime.drivers.pocl.library import HASWELL, SKYLAKE_AVX512
from ....runtime.errors import Refused
from ....runtime.manifest import Binary
from ....settings.config import Config
from ....settings.targets import CLASS_FEATURES, CPU_TARGETS, covers
from ... import devices
from ...devices import Device
from ...diagnostics import tidy
from ...fetched import store
from ...fetched.catalogue import POCL_USERS
from ...process.job import Call, Job, JobFailed, Variables
from ...process.worker import DoesNotCompile, Kernel
from ...process.workspace import Workspace
from ...results import Compiled
from .. import opencl_worker
from ..base import CannotMake, Compiler
from ..general import Found, Toolchain
from . import portable
from .compiler import PoCL
from .worker import LIBRARY_IN_TREE, open_context_as

_BUILT_INS = {HASWELL: "avx2", SKYLAKE_AVX512: "avx512"}  # as PoCL names its libraries of them
_MAKERS = {"3.0-rc2": "PyPI", "+debian": "Debian or Ubuntu", "-conda-": "conda-forge"}
_REMEDY = store.how_to_fetch("pocl")


class PoCLToolchain(Toolchain):
    driver, on_device, remedy = PoCLRules, PoCL, _REMEDY

    def for_targets(self, names: Sequence[str], job: Job, config: Config) -> Iterator[Found]:
        found, faults = _find_builds(job)
        if faults:
            yield CannotMake(names, "\n".join(faults))
        elif not found:
            raise JobFailed('no PoCL was found. One comes with "setuptools-clkernels[pocl]".')
        natives = [PoCL(device, config) for device in found]
        for name in names:
            yield from _one_for_each_release(job, natives, name)

    def build_settings(self, program: Program, target: Target, config: Config) -> object:
        # A target's binary has no IR, and since release 0.5 it serves every build of its PoCL.
        return [sorted(program.launches), "portable" if TARGET in target.identity else program.jit]

    def describe_support(self, binary: Binary) -> tuple[str, str]:
        built, name = binary.target.identity, binary.target.identity.get(TARGET)
        release, cpu_target = rules.release_of(built), built.get("CPU target", "")
        if binary.metadata.get(rules.ONE_BUILD, "an earlier release") is None:
            pocl = f"PoCL {release} ({POCL_USERS.get(release, 'any build')})"
        else:
            pocl = f"PoCL {built.get('driver version')} with LLVM {built.get('LLVM version')}"
            for mark, maker in _MAKERS.items():
                if mark in pocl or mark in cpu_target:
                    pocl += f" ({maker})"
        if name in CPU_TARGETS:
            cpus = f"any x86-64 CPU with {CPU_TARGETS[name][1]}"
            return f"{pocl}, {cpus} ({name})", "machine code for any launch"
        cpus = f"CPUs like {binary.target.name}"
        if cpu_target.endswith(ARMV8) and built.get("CPU features") == CLASS_FEATURES[ARMV8]:
            cpus = "any 64-bit Arm CPU"
        return f"{pocl}, {cpus} ({cpu_target})", "machine code"


class PoCLForClass(PoCL):
    """Compiles for a class of CPUs, with one PoCL."""

    def __init__(self, native: PoCL, target: Target) -> None:
        super().__init__(native.device, native.config)
        self.name = self.family = target.name
        self.target, self.finder = target, native.finder
        self.others: list[PoCLForClass] = []  # the target's compilers of other releases

    def replaces(self, other: Compiler) -> bool:
        if not isinstance(other, PoCL):
            return False
        ours, theirs = self.target.identity, other.target.identity
        named = theirs["CPU target"].removeprefix(f"{ours['CPU target']}-")
        is_same_class = theirs.get(PATCHED_CPU, named) == CPU_TARGETS[ours[TARGET]][0]
        return is_same_class and rules.build_of(ours) == rules.build_of(theirs)

    def check(self, job: Job, program: Program) -> tuple[list[Kernel], str]:
        try:
            return super().check(job, program)
        except DoesNotCompile as error:
            skipped = self._skipped(job, program, error)
            return skipped.kernels, f"warning: {skipped.warnings[0]}"

    def compile(self, job: Job, program: Program) -> Compiled:
        try:
            compiled, binaries = super().compile(job, program), []
        except DoesNotCompile as error:
            return self._skipped(job, program, error)
        for binary in compiled.binaries:
            needs = portable.needs(program, binary.content, self.target)
            binaries.append(replace(binary, metadata=needs))
        return replace(compiled, binaries=binaries)

    def _skipped(self, job: Job, program: Program, error: DoesNotCompile) -> Compiled:
        """Raise the error, unless another release compiles the program, as one with sub-groups."""
        if program.is_probe:  # whose findings another release can't give
            raise error
        for other in self.others:
            with suppress(DoesNotCompile):
                kernels, _ = other.call(job, opencl_worker.check, program)
                log = tidy(str(error), program.text)
                warning = f"no binary, as only other releases compile it:\n{log}"
                return Compiled([], kernels, [warning], repeatable=False)
        raise error

    def keeps_ir(self, program: Program) -> bool:
        return False

    def unedited(self, job: Job, program: Program, unknown: Refused) -> bytes:
        cause = f"which is unknown to us ({unknown})"
        raise JobFailed(f"the IR can't be taken out of this PoCL's binary, {cause}")

    def load(self, job: Job, binary: bytes, options: Sequence[str]) -> list[Kernel]:
        """Load the binary on the unmodified device, patched for it as the runtime would."""
        patched = rules.PoCLTarget().patched(binary, self.device.identity, {})
        return super().load(job, patched, options)


def _one_for_each_release(job: Job, natives: Sequence[PoCL], name: str) -> Iterator[Found]:
    """Yield a compiler for the target from the first PoCL of each release that can make it."""
    compilers, failures = {}, {}
    for native in natives:
        release = rules.release_of(native.device.identity)
        if release not in compilers:
            try:
                compilers[release] = _compiler_for(job, native, name)
            except CannotMake as failure:
                failures[release] = failure
    for compiler in compilers.values():
        compiler.others = [other for other in compilers.values() if other is not compiler]
        yield compiler
    for release, unmade in failures.items():
        if release not in compilers:
            # A machine may happen to have a PoCL that nobody meant to build with.
            unmade.is_gap = not compilers or bool(store.find(f"pocl-{release}"))
            yield unmade


def _compiler_for(job: Job, native: PoCL, name: str) -> PoCLForClass:
    device, (cpu, needs) = native.device, CPU_TARGETS[name]
    identity, features = device.identity, CLASS_FEATURES[cpu]
    pocl = f"PoCL {identity['driver version']}"
    without_cpu = re.match(r"\w+-x86_64-\w+-linux-gnu", identity["CPU target"])
    if not without_cpu:
        raise CannotMake([name], f"{pocl} is not for x86-64 Linux. Build on such a machine.")
    if not is_tested(identity["driver version"]):
        raise CannotMake([name], f"{pocl} is a release that was not tested. {_REMEDY}")
    if not covers(cpu, identity["CPU features"].split()):
        raise CannotMake([name], f"this CPU lacks {needs}. Build on one that has it.")
    built = {
        **{field: identity[field] for field in ("driver", "driver version", "LLVM version")},
        TARGET: name,
        "CPU target": without_cpu[0],
        "CPU features": features,
    }
    target = Target(f"{name} ({pocl})", device.platform, built, device.extensions)
    compiler = PoCLForClass(native, target)

    if device.embedded_library:
        tree = _with_built_ins(job.workspace, Path(device.embedded_library), _BUILT_INS[cpu])
        compiler.opening = Call(open_context_as, identity=identity, tree=str(tree), cpu=cpu)
        return compiler
    for_class = {"POCL_KERNELLIB_NAME": _BUILT_INS[cpu], "POCL_LLVM_CPU_NAME": None}
    compiler.variables = {**device.variables, **for_class}
    expected = {**identity, "CPU target": f"{without_cpu[0]}-{cpu}"}
    try:
        # A PoCL that doesn't know the variable ignores it silently, so see what it made of it.
        found = devices.listed(job.workspace, job.seconds, compiler.variables, device.python)
    except JobFailed as failure:
        raise CannotMake([name], f"{pocl} fails for another CPU: {failure}") from None
    if expected not in [one.identity for one in found]:
        raise CannotMake([name], f"{pocl} compiles only for the CPU that it runs on. {_REMEDY}")
    compiler.opening = Call(opencl_worker.open_context, identity=expected)
    return compiler


def _with_built_ins(workspace: Workspace, library: Path, built_ins: str) -> Path:
    """Return a tree of links to PyPI's PoCL, in which every library of built-ins is the one named.

    That PoCL picks its built-ins by the CPU's features alone, and finds them by its own path:
    https://github.com/pocl/pocl/blob/v3.0/lib/CL/pocl_llvm_build.cc#L883
    """
    inside = Path("pocl_binary_distribution", ".libs")
    tree, real = workspace.temporary_folder(), library.absolute().parents[2] / inside
    links = {tree / LIBRARY_IN_TREE: library.resolve()}
    for path in (*real.glob("*.so*"), *real.glob("share/pocl/*")):
        chosen = path
        if path.suffix == ".bc":
            chosen = path.with_name(f"{path.name.rpartition('-')[0]}-{built_ins}.bc")
        links[tree / inside / path.relative_to(real)] = chosen
    for link, target in links.items():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(target)
    return tree


def _find_builds(job: Job) -> tuple[list[Device], list[str]]:
    """Return a CPU device of each PoCL, the fetched ones first, and the faults of those."""
    found, faults = [], []
    for release in POCL_USERS:
        if fetched := store.find(f"pocl-{release}"):
            try:
                found.append(_device_of(fetched, job))
            except JobFailed as failure:
                remedy = f"Run `clkernels compilers remove pocl-{release}`, and install it again."
                faults.append(f"the compiler in {fetched.folder} is broken. {remedy} {failure}")
    here = devices.probe(job.workspace, job.seconds).devices
    found += [device for device in here if PoCLRules().owns(device.identity)]
    return devices.distinct(found), faults


def _device_of(fetched: store.Fetched, job: Job) -> Device:
    variables = {**devices.only_driver(job.workspace, str(fetched.path)), "POCL_DEVICES": None}
    if fetched.glibc:
        variables |= _own_link_libraries(fetched, job.workspace)
    for device in devices.listed(job.workspace, job.seconds, variables, fetched.python()):
        if PoCLRules().owns(device.identity) and not device.embedded_library:
            return device
    raise JobFailed("It shows no device.")


def _own_link_libraries(fetched: store.Fetched, workspace: Workspace) -> Variables:
    """Return the variable that makes Debian's PoCL link kernels against its own C library.

    The system may lack the files to link against, or have newer symbols than Debian's users do.
    """
    folder, own = workspace.temporary_folder(), fetched.folder / store.C_LIBRARY
    for name in ("libc.so.6", "libm.so.6", "libgcc_s.so.1"):
        (folder / Path(name).stem).symlink_to(own / "lib/x86_64-linux-gnu" / name)
    folders = [folder, *fetched.folder.glob("usr/lib/gcc/x86_64-linux-gnu/*")]
    options = shlex.join(f"-L{one}" for one in folders)
    (folder / "ld").write_text(f'#!/bin/sh\nexec ld {options} "$@"\n', encoding="utf-8")
    (folder / "ld").chmod(0o700)
    return {"COMPILER_PATH": str(folder)}  # where clang looks for the linker first
