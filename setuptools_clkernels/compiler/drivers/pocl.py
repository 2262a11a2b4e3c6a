"""PoCL on CPUs. It wants machine code for each launch's exact shape, and compiles at a launch that has none."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from .. import worker
from ..job import Job, JobFailed
from ..worker import Kernel
from . import pocl_archive
from .general import Compiled, Driver, exported
from .pocl_worker import GENERIC, Shape, Size, choose, specialise

if TYPE_CHECKING:
    from ...plan import Program
    from ..workspace import Workspace

CORE_COUNTS = (1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
_SMALL_GRID = 65535  # a grid is small if every dimension is under this


class PoCL(Driver):
    _chosen: dict[Size, set[Size]]  # the local sizes that PoCL picks for a global size
    _unresolved: JobFailed | None = None

    def ingredients(self, program: Program) -> object:
        return [sorted(program.launches), program.jit]

    def circumstances(self, program: Program) -> object:
        return self._core_counts() if any(launch.global_size for launch in program.launches) else None

    def _core_counts(self) -> list[int]:
        return sorted({*CORE_COUNTS, self.device.cores})

    def prepare(self, workspace: Workspace, programs: Sequence[Program]) -> None:
        """Learn what `local_size=None` means. It depends on the core count, which is fixed for a process."""
        self._chosen = {one.global_size: set() for program in programs for one in program.launches if one.global_size}
        with Job(workspace, self.config.timeout, self.device.variables) as job:
            for cores in self._core_counts() if self._chosen else ():
                variables = dict.fromkeys(("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"), str(cores))
                try:
                    found = job.call(
                        choose, variables=variables, identity=self.device.identity, sizes=list(self._chosen)
                    )
                except JobFailed as failure:
                    self._unresolved = failure
                    return
                for chosen, size in zip(self._chosen.values(), found, strict=True):
                    chosen.add(tuple(size))

    def _shapes(self, program: Program, small: bool) -> Iterator[Shape]:
        for kernel, local_size, global_size, offset in sorted(program.launches):
            if local_size:
                yield kernel, local_size, offset
            elif self._unresolved:
                raise JobFailed(f"can't learn which local sizes the driver picks: {self._unresolved}")
            elif (max(global_size) < _SMALL_GRID) == small:
                yield from ((kernel, size, offset) for size in sorted(self._chosen[global_size]))

    def compile(self, job: Job, program: Program) -> Compiled:
        # A process makes only one of a shape's small and large forms. Exports add up in their shared cache.
        export = functools.partial(self.call, job, specialise, program, stubs=program.jit)
        passes = [export(shapes=list(self._shapes(program, True)), small=True)]
        kernels: list[Kernel] = passes[0]["kernels"]
        if not kernels:
            return Compiled({}, [])
        large = list(self._shapes(program, False))
        if large or any(all(kernel["required_size"]) for kernel in kernels):
            passes.append(export(shapes=large, small=False))
        for kernel in kernels:
            kernel["launches"] = [shape for done in passes for shape in done["made"][kernel["name"]]]
        warnings = [f"no machine code for {refused}" for refused in passes[0]["refused"] if program.declared]
        try:
            binary, jit = _trimmed(job, kernels, program.jit), program.jit
        except pocl_archive.UnknownFormat as unknown:
            self.call(job, worker.export, program)  # without the links
            binary, jit = exported(job), True
            if not program.jit:
                warnings.append(f"jit = false has no effect, as this PoCL's binary is unknown to us ({unknown})")
        kernels = [{**kernel, "jit": jit} for kernel in kernels]
        return Compiled({"native": self.tried(job, program, kernels, binary)}, kernels, warnings)


def _trimmed(job: Job, kernels: Sequence[Kernel], jit: bool) -> bytes:
    """The export, with only what will be used: with IR at hand PoCL never runs generic code."""
    archive = pocl_archive.parse(exported(job))
    wanted = {kernel["name"]: kernel["launches"] + [GENERIC] * (not jit) for kernel in kernels}
    for name, shapes in wanted.items():
        if lacking := sorted(set(shapes) - archive.shapes(name)):
            raise job.failure(f"the driver's binary lacks machine code for {name} at {lacking[0]}")
    archive = archive.with_shapes(wanted)
    return (archive if jit else archive.without_ir()).to_bytes()
