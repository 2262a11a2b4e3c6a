"""The path that any driver takes: build, export, and load the export once in a fresh process."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ...runtime.manifest import checksum
from .. import worker
from ..job import Job, JobFailed
from ..worker import EXPORT, SOURCE, Kernel

if TYPE_CHECKING:
    from ...config import Config
    from ...plan import Program
    from ..devices import Device
    from ..workspace import Workspace

RECIPE_FORMAT = 1  # raise it when the same recipe would give another binary


@dataclass(frozen=True)
class Compiled:
    """One program for one device."""

    binaries: dict[str, bytes]  # by tier; none if the program has no kernels
    kernels: list[Kernel]
    warnings: list[str] = field(default_factory=list)
    repeatable: bool = True  # false if another try might do better, so that it must not be cached


class Driver:
    def __init__(self, device: Device, config: Config) -> None:
        self.device, self.config = device, config

    def recipe(self, program: Program) -> str:
        """A checksum of what shapes the binary, besides the program's key and the device's identity."""
        return checksum(json.dumps([RECIPE_FORMAT, self.ingredients(program)]).encode())[:12]

    def ingredients(self, program: Program) -> object:
        return None

    def circumstances(self, program: Program) -> object:
        """What else on this machine shapes the binary. The cache minds it; a merge of bundles doesn't."""
        return None

    def prepare(self, workspace: Workspace, programs: Sequence[Program]) -> None:
        """Do what is needed once, before these programs are compiled."""

    def compile(self, job: Job, program: Program) -> Compiled:
        kernels = self.call(job, worker.export, program)
        return Compiled({"native": self.tried(job, program, kernels, exported(job))} if kernels else {}, kernels)

    def call(self, job: Job, function: Callable[..., Any], program: Program, **arguments: Any) -> Any:
        (job.folder / SOURCE).write_text(program.text, encoding="utf-8", newline="\n")
        return job.call(function, identity=self.device.identity, options=program.options, **arguments)

    def tried(self, job: Job, program: Program, kernels: list[Kernel], binary: bytes) -> bytes:
        """`binary`, if a process with an empty cache gets the same kernels from it as from source."""
        (job.folder / EXPORT).write_bytes(binary)
        try:
            loaded = self.call(job, worker.trial, program, cache=f"trial-{checksum(binary)[:8]}")
        except JobFailed as failure:
            raise JobFailed(f"the driver can't reload its own binary: {failure}") from None
        for aspect in ("name", "arguments", "required_size"):
            if [kernel[aspect] for kernel in loaded] != [kernel[aspect] for kernel in kernels]:
                raise JobFailed(f"loaded from the driver's binary, the kernels lose their {aspect.replace('_', ' ')}")
        return binary


def exported(job: Job) -> bytes:
    return (job.folder / EXPORT).read_bytes()
