"""Makes machine code for AMD's GPUs, through the offline devices of AMD's runtime or on a card.

An offline device compiles as a card does, but for the macros that `ProcessOptions` defines in
https://github.com/ROCm/clr/blob/rocm-6.2.2/rocclr/device/devprogram.cpp#L1889
A prelude corrects those that it can, and makes the use of the others an error.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from ....plan.programs import Program
from ....runtime.drivers.amd import AmdGpu, is_rocm
from ....runtime.drivers.base import TARGET, Target
from ....runtime.manifest import Binary
from ....settings.config import Config
from ....settings.targets import PROCESSORS
from ...devices import only_driver
from ...fetched import store
from ...process.job import Call, Job, JobFailed, Variables, Work
from ...process.worker import DoesNotCompile, Kernel
from ...process.workspace import Watch
from ...results import BuiltBinary, Compiled
from .. import opencl_worker
from ..base import EMPTY, CannotMake, Compiler, exported, write_source
from ..general import Found, OnDevice, Toolchain
from . import worker

REMEDY = (
    f"{store.how_to_fetch('amd')} Or install ROCm's OpenCL runtime, which needs no card: "
    "rocm-opencl-runtime from AMD."
)
_WITHOUT_IMAGES = ("gfx940", "gfx941", "gfx942", "gfx950")
_WITH_IMAGES = "gfx90a"  # the most like those
# Cards are in these modes unless their owners choose others. A processor has one of them at most.
_USUAL_MODES = (":sramecc+:xnack-", ":xnack-")
_MODE_MACROS = ("__amdgcn_target_id__", "__amdgcn_feature_sramecc__", "__amdgcn_feature_xnack__")
_MEMORY_MACRO = "CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE"  # which follows the size of a card's memory
# An offline device refuses the first, and the second would undo the prelude's __IMAGE_SUPPORT__.
_ONLINE_OPTIONS = ("-cl-fp32-correctly-rounded-divide-sqrt", "-fno-image-support")


@dataclass(frozen=True)
class Runtime:
    """Holds what `worker.describe_runtime` found, and how a worker is started to find it again."""

    devices: list[str]
    version: str
    extensions: list[str]
    fingerprint: str
    variables: Variables
    python: Sequence[str]

    def target(self, device: str) -> Target:
        """Return the target that the offline device of this name compiles for."""
        processor = device.partition(":")[0]
        has_images = processor not in _WITHOUT_IMAGES
        identity = {
            "driver": AmdGpu.name,
            TARGET: processor,
            "device": device,
            "driver version": self.version,
            "images": "yes" if has_images else "no",
            "system": "linux",
        }
        extensions = [*self.extensions, "images"] if has_images else self.extensions
        return Target(device, AmdGpu.name, identity, sorted(extensions))


class OfflineDevice(Compiler):
    """Compiles for one processor, in one mode or for all its modes."""

    family, remedy = "AMD's offline devices", REMEDY
    binds_defines = True

    def __init__(self, config: Config, runtime: Runtime, device: str, unknown: Sequence[str] = ()):
        """`unknown` names more macros that differ among the cards which the binaries serve."""
        super().__init__(config)
        self.runtime, self.name, self.unknown = runtime, device, [_MEMORY_MACRO, *unknown]
        self.target = runtime.target(device)

    def extra_cache_key(self, program: Program) -> object:
        return self.runtime.fingerprint

    def check(self, job: Job, program: Program) -> tuple[list[Kernel], str]:
        (kernels, log), warnings = self._call_or_skip(job, opencl_worker.check, program)
        return kernels, "\n".join(f"warning: {warning}" for warning in warnings) or log

    def compile(self, job: Job, program: Program) -> Compiled:
        kernels, warnings = self._call_or_skip(job, opencl_worker.export, program)
        binaries = [BuiltBinary(exported(job))] if kernels and not warnings else []
        return Compiled(binaries, kernels, warnings)

    def _call_or_skip(self, job: Job, function: Work, program: Program) -> tuple[Any, list[str]]:
        """Return the call's result, and a warning if the result is another processor's.

        A program that needs images isn't at fault on a processor that has none.
        """
        try:
            return self._call(job, function, program, self.target), []
        except (DoesNotCompile, JobFailed) as error:  # some releases abort in the back end
            if "images" in self.target.extensions or "image" not in str(error):
                raise
        result = self._call(job, function, program, self.runtime.target(_WITH_IMAGES))
        return result, ["no binary, as it needs images, which these lack"]

    def _call(self, job: Job, function: Work, program: Program, target: Target) -> Any:
        for option in program.options:
            if option in _ONLINE_OPTIONS:
                raise JobFailed(f"it gets no binary, as only a card compiles with {option}")
        prelude = "#undef __OPENCL_VERSION__\n#define __OPENCL_VERSION__ 200\n"
        if "images" in target.extensions:
            prelude += "#undef __IMAGE_SUPPORT__\n#define __IMAGE_SUPPORT__ 1\n"
        with _refusing(self.unknown, program, prelude) as guarded:
            write_source(job, guarded)
            opening = Call(worker.open_context, name=target.name)
            work, runtime = Call(function, options=program.options), self.runtime
            return job.call(opening, work, variables=runtime.variables, python=runtime.python)


class OnCard(OnDevice):
    """Compiles on a card, for all cards with its processor, whatever memory they have."""

    binds_defines = True

    def call(
        self, job: Job, function: Work, program: Program, watch: Watch = None, **more: Any
    ) -> Any:
        if not is_rocm(self.device.identity):  # then its compiler may not know the prelude's pragma
            return super().call(job, function, program, watch, **more)
        with _refusing([_MEMORY_MACRO], program) as guarded:
            return super().call(job, function, guarded, watch, **more)


@contextmanager
def _refusing(macros: Sequence[str], program: Program, prelude: str = "") -> Iterator[Program]:
    """Yield the program with a prelude, and raise JobFailed if compiling it uses one of `macros`.

    The compiler finds the uses, so one in a comment or in a branch that is left out costs nothing.
    """
    options = " ".join(program.options)
    named = [macro for macro in macros if macro in program.all_text or macro in options]
    refusal = JobFailed(f"it gets no binary, as cards differ in {' or '.join(named or macros)}")
    if any(macro in options for macro in macros):
        raise refusal  # the pragma overlooks a use in a macro that was defined before it
    for macro in macros:
        prelude += f"#undef {macro}\n#pragma GCC poison {macro}\n"
    try:
        yield replace(program, text=f"{prelude}#line 1\n{program.text}")
    except DoesNotCompile as error:
        if "poisoned identifier" in str(error):
            raise refusal from None
        raise


class AmdToolchain(Toolchain):
    driver = AmdGpu
    on_device, remedy = OnCard, REMEDY

    def for_targets(self, names: Sequence[str], job: Job, config: Config) -> Iterator[Found]:
        runtime = _find_runtime(job)
        groups = [PROCESSORS if name == AmdGpu.family else [name] for name in names]
        processors = list(dict.fromkeys(processor for group in groups for processor in group))
        for processor in processors:
            in_usual_modes = [processor + mode for mode in _USUAL_MODES]
            usual = [name for name in in_usual_modes if name in runtime.devices]
            if usual:
                # The first gives a card's very code. The second is for cards in other modes.
                yield OfflineDevice(config, runtime, usual[0])
                yield OfflineDevice(config, runtime, processor, _MODE_MACROS)
            elif processor in runtime.devices:
                yield OfflineDevice(config, runtime, processor)
        unknown = [processor for processor in processors if processor not in runtime.devices]
        if unknown:
            remedy = "Use a newer one." if store.find("amd") else store.how_to_fetch("amd")
            yield CannotMake(unknown, f"this ROCm does not know that hardware. {remedy}")

    def describe_support(self, binary: Binary) -> tuple[str, str]:
        machines, gets = super().describe_support(binary)
        if TARGET in binary.target.identity:
            gets = "machine code (it has not run on a card)"
        if is_rocm(binary.target.identity):
            machines = "AMD {}, Linux, ROCm 5.5 or later"
        return machines, gets

    def models(self, targets: Sequence[Target], tier: str) -> str:
        names = {target.identity.get(TARGET, target.name) for target in targets}
        return ", ".join(sorted(names, key=lambda name: (len(name), name)))


def _find_runtime(job: Job) -> Runtime:
    """Return the fetched runtime, or else the system's. Raise JobFailed if it can't compile."""
    variables: Variables = {"AMD_COMGR_CACHE": "0"}
    python = []
    if fetched := store.find("amd"):
        variables = {**variables, **only_driver(job.workspace, str(fetched.path))}
        python = fetched.python()
    write_source(job, EMPTY)
    opening, work = Call(worker.open_devices), Call(worker.describe_runtime)
    try:
        found = job.call(opening, work, variables=variables, python=python)
    except DoesNotCompile as error:
        raise JobFailed(f"AMD's runtime can't compile an empty kernel:\n{error}") from None
    if not found or not is_rocm({"driver version": found["version"]}):
        raise JobFailed("ROCm's OpenCL platform was not found.")
    return Runtime(**found, variables=variables, python=python)
