"""Compiles on any driver: build, export, and load the export once in a fresh process."""

from collections.abc import Iterable, Sequence
from typing import Any

from ...plan.programs import Program
from ...runtime.drivers.base import Driver, Target
from ...runtime.manifest import Binary, checksum
from ...settings.config import Config
from ..devices import Device
from ..process.job import Call, Job, JobFailed, Work
from ..process.worker import EXPORT, Kernel
from ..process.workspace import Watch, Workspace
from ..results import BuiltBinary, Compiled
from . import opencl_worker
from .base import EMPTY, CannotMake, Compiler, exported, write_source

# Code that launches a kernel depends on these, so a binary that changes one does not ship.
_ESSENTIAL = ("name", "arguments", "argument_types", "required_size")

Found = Compiler | CannotMake


class OnDevice(Compiler):
    """Compiles on a device, for the machines that are like it."""

    # The queries that may differ without a warning. OpenCL gives attributes only from source.
    may_differ: tuple[str, ...] = ("attributes",)

    def __init__(self, device: Device, config: Config) -> None:
        super().__init__(config)
        self.device, self.name, self.family = device, device.name, device.name
        self.target = device.as_target()
        self.variables, self.opening = device.variables, device.opening()

    def check(self, job: Job, program: Program) -> tuple[list[Kernel], str]:
        kernels, log = self.call(job, opencl_worker.check, program)
        return kernels, log

    def compile(self, job: Job, program: Program) -> Compiled:
        kernels = self.call(job, opencl_worker.export, program)
        if not kernels:
            return Compiled([], [])
        binary = exported(job)
        return Compiled([BuiltBinary(binary)], kernels, self.trial(job, program, kernels, binary))

    def device_profile(self, workspace: Workspace) -> dict[str, Any]:
        """Return the device profile, which `clkernels devices --json` calls "answers"."""
        with Job(workspace, self.config.timeout) as job:
            return dict(self.call(job, opencl_worker.device_profile, EMPTY))

    def environment_warnings(self) -> list[str]:
        """Return what would stop the user's own programs from using this device."""
        return []

    def call(
        self, job: Job, function: Work, program: Program, watch: Watch = None, **more: Any
    ) -> Any:
        """Call `function` in a worker, with a context on the device and the program's options."""
        write_source(job, program)
        work = Call(function, options=program.options, **more)
        python = self.device.python
        return job.call(self.opening, work, variables=self.variables, watch=watch, python=python)

    def trial(self, job: Job, program: Program, kernels: list[Kernel], binary: bytes) -> list[str]:
        """Compare a binary's kernels with source's. Return warnings, or raise JobFailed."""
        try:
            loaded = self.load(job, binary, program.options)
        except JobFailed as failure:
            raise JobFailed(f"the driver can't reload its own binary: {failure}") from None
        warnings = []
        for aspect in dict.fromkeys([*_ESSENTIAL, *(loaded[0] if loaded else ())]):
            ours, theirs = ([kernel[aspect] for kernel in group] for group in (loaded, kernels))
            words = aspect.replace("_", " ")
            if ours != theirs and aspect in _ESSENTIAL:
                raise JobFailed(f"loaded from the driver's binary, the kernels lose their {words}")
            if ours != theirs and aspect not in self.may_differ:
                answers = f"{ours} from the binary, and {theirs} from source"
                warnings.append(f"a query of the kernels' {words} gives {answers}")
        return warnings

    def load(self, job: Job, binary: bytes, options: Sequence[str]) -> list[Kernel]:
        """Return the kernels that a process with an empty cache gets from a binary."""
        (job.folder / EXPORT).write_bytes(binary)
        work, cache = Call(opencl_worker.trial, options=options), f"trial-{checksum(binary)[:8]}"
        opening, variables = self.device.opening(), self.device.variables
        kernels = job.call(
            opening, work, cache=cache, variables=variables, python=self.device.python
        )
        return list(kernels)


class Toolchain:
    """Gives one driver's compilers. A driver that needs its own lists a subclass in `targets`."""

    driver: type[Driver] = Driver
    on_device: type[OnDevice] = OnDevice
    remedy = ""  # how to get its compiler

    def for_targets(self, names: Sequence[str], job: Job, config: Config) -> Iterable[Found]:
        """Give a compiler or a CannotMake for each target. Raise JobFailed if there is no tool."""
        return []

    def build_settings(self, program: Program, target: Target, config: Config) -> object:
        """Return the settings that shape a binary, as JSON can hold them."""
        return None

    def describe_support(self, binary: Binary) -> tuple[str, str]:
        """Say which machines a binary serves, and what they get. "{}" stands for `models()`."""
        target = binary.target
        machines = f"{target.platform} {target.identity.get('driver version')}, {target.name}"
        return machines, "the driver's own binary"

    def models(self, targets: Sequence[Target], tier: str) -> str:
        """Name the hardware of several targets for which `describe_support` says the same."""
        return ""
