"""Compiles for PoCL on this machine's CPU.

PoCL wants machine code for each launch's exact shape, and compiles at a launch that has none:
https://github.com/pocl/pocl/blob/v7.1/lib/CL/devices/common.c#L1041
"""

import json
import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from ....plan.programs import Program
from ....runtime.drivers.base import Identity
from ....runtime.drivers.general import version
from ....runtime.drivers.pocl import ARMV8, PATCHED_CPU
from ....runtime.drivers.pocl.archive import GENERIC, Archive, is_tested
from ....runtime.drivers.pocl.cache import cache_folder
from ....runtime.errors import Refused
from ....settings.config import Config
from ....settings.targets import CLASS_FEATURES, covers
from ...devices import Device
from ...process.job import Job, JobFailed, TimedOut
from ...process.worker import Kernel
from ...process.workspace import Workspace
from ...results import BuiltBinary, Compiled
from .. import opencl_worker
from ..base import exported
from ..general import OnDevice
from . import archive as editing
from . import barriers
from .shapes import Shape, ShapeFinder
from .worker import PLAN, specialise

# Debian's PoCL compiles for the first release of 64-bit Arm, and conda-forge's for a CPU like it.
_PLAIN_ARM = (f"-{ARMV8}", "-cortex-a35")


class SlowKernel(TimedOut):
    """One kernel's generic code took too long. A binary without IR needs that of every kernel."""


class _Watch:
    """Follows an export by the libraries that appear in the driver's cache, kernel by kernel."""

    def __init__(self, job: Job, seconds: float | None, launched: set[str]) -> None:
        self._job, self._seconds, self._launched = job, seconds, launched
        self._count, self._since = -1, 0.0
        (job.folder / PLAN).unlink(missing_ok=True)

    def __call__(self, pid: int) -> None:
        try:
            folder, kernels, shapes = json.loads((self._job.folder / PLAN).read_bytes())
            libraries = [path.parts[-3:-1] for path in Path(folder).glob("*/*/*.so")]
            # If this were wall time, a busy machine would change what ships.
            now = _cpu_seconds(pid)
        except (OSError, ValueError, psutil.Error):  # the export has not begun, or is just ending
            return
        if len(libraries) != self._count:
            self._count, self._since = len(libraries), now
        done = {(name[:40], shape) for name, shape in libraries}  # PoCL shortens long names
        left = []
        for name in kernels:
            if any((name[:40], shape) not in done for shape in [GENERIC, *shapes[name]]):
                left.append(name)
        self._job.activity = f"kernel {left[0]}" if left else ""
        is_slow = self._seconds is not None and now - self._since > self._seconds
        if is_slow and left and left[0] not in self._launched:
            slow = f"generic code for the kernel {left[0]}, which was never launched"
            limit = "That is a tenth of the timeout, which the table or a pack's --timeout sets."
            raise SlowKernel(f"{slow}, took over {self._seconds:g} s of CPU time. {limit}")


def _cpu_seconds(pid: int) -> float:
    """Return the CPU time of a process and all its descendants, including those that have ended."""
    parent, total = psutil.Process(pid), 0.0
    for process in (parent, *parent.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


class PoCL(OnDevice):
    """Makes a binary with machine code for each launch, and with IR or else generic code."""

    remedy = "It may not know this CPU. Use a newer PoCL, such as your system's or conda-forge's."

    def __init__(self, device: Device, config: Config) -> None:
        super().__init__(device, config)
        self.target = device.as_target()._replace(identity=_identity_of_binaries(device))
        self.finder = ShapeFinder(device, config)
        self.binds_defines = is_tested(device.identity["driver version"])

    def extra_cache_key(self, program: Program) -> object:
        has_picked_sizes = any(launch.global_size for launch in program.launches)
        core_counts = self.finder.core_counts if has_picked_sizes else None
        return [core_counts, sorted(program.listed_launches), self._kernel_seconds(program)]

    def prepare(self, workspace: Workspace, programs: Sequence[Program]) -> None:
        self.finder.learn(workspace, programs)

    def environment_warnings(self) -> list[str]:
        return list(filter(None, [cache_warning()]))

    def machine_code(self, binary: bytes) -> bytes:
        return editing.without_hashes(binary)

    def keeps_ir(self, program: Program) -> bool:
        return program.jit

    def _kernel_seconds(self, program: Program) -> float | None:
        """Return the CPU time that a kernel gets if it was never launched. Some take minutes."""
        return None if program.declared or self.keeps_ir(program) else self.config.timeout / 10

    def compile(self, job: Job, program: Program) -> Compiled:
        if program.is_probe:
            return self._probe(job, program)
        try:
            return self._compile(job, program)
        except SlowKernel as slow:
            with_jit = replace(program, jit=True)
            if not self.keeps_ir(with_jit):
                raise SlowKernel(f"it gets no binary for this target: {slow}") from None
            compiled = self._compile(job, with_jit)
            effect = "a launch that was not recorded compiles at first use"
            warning = f"it keeps its IR, so {effect}: {slow}"
            return replace(compiled, warnings=[*compiled.warnings, warning])
        finally:
            job.activity = ""

    def _probe(self, job: Job, program: Program) -> Compiled:
        """Compile what `barriers.probe` made, and return its kernels with their findings."""
        kernels = self.call(job, opencl_worker.export, program)
        for kernel in kernels:
            archive, name = editing.parse(exported(job)), kernel["name"]
            found = barriers.defines_beside_barriers(archive, name, program.dynamic)
            kernel["defines_beside_barriers"] = found
        return Compiled([], kernels)

    def _compile(self, job: Job, program: Program) -> Compiled:
        shapes, jit = self.finder.shapes(program), self.keeps_ir(program)
        failures: list[str] = []
        # A process compiles a shape for small grids or for large ones, so two share a cache.
        passes = [self._export(job, program, shapes.wanted, True, failures)]
        kernels: list[Kernel] = passes[0]["kernels"]
        if not kernels:
            return Compiled([], [])
        fixed = {kernel["name"] for kernel in kernels if all(kernel["required_size"])}
        if fixed or not all(shape.small for shape in shapes.wanted):
            passes.append(self._export(job, program, shapes.wanted, False, failures))
        if not passes[-1]["kernels"]:
            raise JobFailed("the driver can't read back its own IR")
        for kernel in kernels:
            name = kernel["name"]
            kernel["launches"] = [shape for done in passes for shape in done["made"][name]]
        refused = passes[0]["refused"] if program.declared else []
        warnings = shapes.warnings + [f"no machine code for {one}" for one in refused]
        try:
            release = self.device.identity["driver version"]
            if not is_tested(release):
                raise Refused(f"PoCL {release} was not tested")
            archive = _trimmed(
                job, editing.parse(exported(job)), kernels, jit, failures, self.config
            )
            free = archive.kernels.keys() - fixed
            picks = {name: table for name, table in shapes.picks.items() if name in free}
            binary = editing.finished(editing.with_picks(archive, picks), job.folder, program.text)
        except Refused as unknown:
            binary, jit = self.unedited(job, program, unknown), True
            if not program.jit:
                cause = f"this PoCL's binary is unknown to us ({unknown})"
                warnings.append(f"it keeps its IR and {self.config.no_jit} has no effect: {cause}")
        warnings += [*dict.fromkeys(failures), *self.trial(job, program, kernels, binary)]
        kernels = [{**kernel, "jit": jit} for kernel in kernels]
        repeatable = shapes.repeatable and not failures
        return Compiled([BuiltBinary(binary)], kernels, warnings, repeatable)

    def unedited(self, job: Job, program: Program, unknown: Refused) -> bytes:
        """Return the driver's own binary, where we can't edit it. It has no placeholders."""
        self.call(job, opencl_worker.export, program)
        return exported(job)

    def _export(
        self, job: Job, program: Program, shapes: Sequence[Shape], small: bool, failures: list[str]
    ) -> Any:
        """Export the shapes of one kind of grid, less any that the driver fails on."""

        def export(some: Sequence[Shape]) -> Any:
            wanted = [(shape.kernel, shape.local_size, shape.offset) for shape in some]
            launched = {launch.kernel for launch in program.launches}
            watch = _Watch(job, self._kernel_seconds(program), launched)
            plan = {"wanted": wanted, "small": small, "generic": not self.keeps_ir(program)}
            return self.call(job, specialise, program, watch, **plan)

        def usable(some: Sequence[Shape]) -> list[Shape]:
            try:
                export(some)
            except TimedOut:
                raise
            except JobFailed as failure:
                if len(some) > 1:
                    return usable(some[: len(some) // 2]) + usable(some[len(some) // 2 :])
                size = list(some[0].local_size)
                failures.append(f"no machine code for local size {size}: {failure}")
                return []
            return list(some)

        shapes = [shape for shape in shapes if shape.small == small]
        try:
            return export(shapes)
        except JobFailed as failure:
            # The launches are to blame only if it works without them.
            if isinstance(failure, TimedOut) or not shapes or not export([])["kernels"]:
                raise
        return export(usable(shapes))


def _trimmed(
    job: Job,
    archive: Archive,
    kernels: Sequence[Kernel],
    jit: bool,
    failures: list[str],
    config: Config,
) -> Archive:
    """Keep only what will be used, and cut each kernel's "launches" down to what is there."""
    wanted, lacking = {}, []
    for kernel in kernels:
        name, present = kernel["name"], editing.real_shapes(archive, kernel["name"])
        compiled = {}
        for shape in kernel["launches"]:
            # On macOS, PoCL can't read a shape's suffixes. Its code without them serves every grid.
            bare = "-".join(shape.split("-")[:3])
            if shape in present or bare in present:
                compiled[shape] = shape if shape in present else bare
            else:
                lacking.append(f"{name} at {bare.replace('-', 'x')}")
        kernel["launches"] = list(compiled)
        if not jit and GENERIC not in present:
            why = _why_code_is_lacking()
            raise job.failure(f"the driver's binary lacks generic machine code for {name}. {why}")
        # With IR at hand, PoCL never runs generic code.
        wanted[name] = compiled if jit else {**compiled, GENERIC: GENERIC}
    if lacking:
        names = ", ".join(dict.fromkeys(lacking))
        effect = (
            f"compile at first use, unless you set {config.no_jit}" if jit else "run generic code"
        )
        failures.append(f"no machine code for {names}. {_why_code_is_lacking()} They {effect}.")
    multiples = {kernel["name"]: kernel["preferred_multiple"] for kernel in kernels}
    archive = editing.with_preferred_multiples(editing.with_shapes(archive, wanted), multiples)
    return archive if jit else editing.without_ir(archive)


def cache_warning() -> str | None:
    """Say if PoCL can't write the user's cache. Workers have their own, so they don't notice."""
    folder = Path(cache_folder()).absolute()
    nearest = next(filter(os.path.exists, (folder, *folder.parents)))
    if sys.platform == "win32" or (nearest.is_dir() and os.access(nearest, os.W_OK)):
        return None
    variable = "POCL_CACHE_DIR" if os.environ.get("POCL_CACHE_DIR") else "XDG_CACHE_HOME"
    return (
        f"PoCL can't write its cache folder {folder}, as with a read-only home, so it shows your "
        f"programs no device. Set {variable} to a writable folder."
    )


def _why_code_is_lacking() -> str:
    if not shutil.which("ld"):
        return "PoCL needs the linker `ld` on PATH, so install binutils."
    return "The driver did not export it; PoCL before 3.0 can't prepare a launch."


def _identity_of_binaries(device: Device) -> Identity:
    """Return the device's identity. If PoCL compiles for a class, ask only for its features."""
    identity = device.identity
    release = identity["driver version"]
    is_new = version(release.partition(".")[0]) >= (5,) or release.startswith("3.1+debian")
    has_classes = "DISTRO" in device.platform_version and is_new
    if identity["CPU target"].endswith(_PLAIN_ARM):
        return {**identity, "CPU features": CLASS_FEATURES[ARMV8]}
    for name, features in CLASS_FEATURES.items():
        names_class = has_classes and identity["CPU target"].endswith(f"-{name}")
        is_of_class = names_class or identity.get(PATCHED_CPU) == name
        if is_of_class and covers(name, identity["CPU features"].split()):
            return {**identity, "CPU features": features}
    return identity
