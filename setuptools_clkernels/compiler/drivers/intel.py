"""Compiles for Intel GPUs that aren't here, with Intel's offline compiler, ocloc."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ...plan.programs import Program
from ...runtime.drivers import intel
from ...runtime.drivers.base import TARGET, Target
from ...runtime.drivers.general import version
from ...runtime.drivers.intel import IP, IntelGpu
from ...runtime.manifest import Binary
from ...runtime.source.directives import code_of
from ...runtime.source.keys import is_plain
from ...settings.config import Config
from ...settings.targets import FAMILIES
from ..fetched import store
from ..process.job import Job, JobFailed, TimedOut
from ..process.worker import EXPORT, SOURCE, DoesNotCompile, Kernel
from ..results import BuiltBinary, Compiled
from .base import CannotMake, Compiler, exported, write_source
from .general import Found, Toolchain

VARIABLE = "CLKERNELS_INTEL_COMPILER"
REMEDY = (
    f"{store.how_to_fetch('intel')} To use an ocloc of your own, put it on PATH, or set "
    f"{VARIABLE} to its path."
)
# The runtime compiles a bindless binary again from its IR. Without IR it must use the machine code:
# https://github.com/intel/compute-runtime/blob/e37c60bf2ad4/opencl/source/program/program.cpp#L291
_MACHINE_CODE_ONLY = ("-stateful_address_mode", "bindful", "-exclude_ir")
_HAS_DOUBLES_AND_IMAGES, _LUNAR_LAKE = FAMILIES["mtl"][0], "20.4.4"  # IP versions
# Whether these macros are defined depends on the user's driver, so ocloc can't know it.
_DRIVERS_MACRO = re.compile(
    r"""\b(
    # The runtime adds these extensions by what the system has.
    cl_khr_gl_\w+ | cl_khr_pci_bus_info | cl_intel_sharing_format_query | cl_intel_va_api\w+
    # These came or went between the releases 24.45 and 26.27, in
    # https://github.com/intel/compute-runtime/blob/e37c60bf2ad4/shared/source/helpers/compiler_product_helper.cpp
    | cl_khr_spir | cl_khr_expect_assume | cl_khr_spirv_queries | cl_khr_icd_unloadable
    | cl_intel_kernel_allocations_info | cl_intel_\w*motion_estimation
    | __opencl_c_ext_bfloat16_\w+ | __opencl_c_ext_fp16_(global|local)_atomic_add
    # Each release of the driver brings its own clang.
    | __clang_(major|minor|patchlevel|version)__
    )\b""",
    re.VERBOSE,
)
_BUILD_FAILED = re.compile(r"Build failed with error code.*", re.DOTALL)


class IntelToolchain(Toolchain):
    driver, remedy = IntelGpu, REMEDY

    def for_targets(self, names: Sequence[str], job: Job, config: Config) -> Iterator[Found]:
        families = [one for one in FAMILIES if IntelGpu.family in names or f"intel-{one}" in names]
        ips = dict.fromkeys(ip for family in families for ip in FAMILIES[family])
        ocloc, release = _find_ocloc(job)
        extensions = {ip: _extensions(job, ocloc, ip) for ip in ips}
        for ip in ips:
            if extensions[ip] and not intel.needs_newer_ocloc(ip, release):
                yield Ocloc(config, ocloc, _target(ip, release, extensions[ip]))
        unknown = [one for one in families if not all(extensions[ip] for ip in FAMILIES[one])]
        if unknown:
            remedy = f"ocloc {release} does not know that hardware. Use a newer one."
            yield CannotMake([f"intel-{one}" for one in unknown], remedy)
        for family in families:
            needed = intel.needs_newer_ocloc(FAMILIES[family][0], release)
            if needed and family not in unknown:
                remedy = f"it needs ocloc {needed} or later, and this one calls itself {release}."
                yield CannotMake([f"intel-{family}"], remedy)

    def describe_support(self, binary: Binary) -> tuple[str, str]:
        built = binary.target.identity
        if TARGET not in built:
            return super().describe_support(binary)
        drivers = intel.oldest_driver(built, built.get(IP, ""))
        machines = f"Intel {{}}, Linux, driver {intel.release_name(drivers)} or later"
        return machines, "machine code (it has not run on a card)"

    def models(self, targets: Sequence[Target], tier: str) -> str:
        present = {target.identity.get(IP) for target in targets}
        names = ", ".join(family for family, ips in FAMILIES.items() if present.issuperset(ips))
        since = intel.release_name(intel.SERVED_SINCE[_LUNAR_LAKE])
        return names.replace("lnl", f"lnl (from driver {since})")


def _find_ocloc(job: Job) -> tuple[list[str], str]:
    """Return the words that start ocloc, and its release, which is that of its runtime."""
    named = os.path.expanduser(os.environ.get(VARIABLE, "").strip())
    fetched = store.find("intel")
    if fetched and not named:
        ocloc = fetched.command(fetched.path)
    elif found := shutil.which(named or "ocloc"):
        ocloc = [os.path.abspath(found)]
    else:
        raise JobFailed(f"{named or 'ocloc'} was not found")
    path = ocloc[-1]
    (job.folder / SOURCE).touch()
    with suppress(JobFailed):  # only what it says of the options matters
        job.run(_compile_command(ocloc, FAMILIES["tgl"][0]), "ocloc")
    if "Invalid option" in job.output():
        raise JobFailed(f"{path} is too old, as it lacks {_MACHINE_CODE_ONLY[0]}")
    release = job.run([*ocloc, "--version"], "ocloc").strip()
    if not version(release):
        raise JobFailed(f"{path} does not say its release")
    return ocloc, release


def _compile_command(ocloc: Sequence[str], ip: str) -> list[str]:
    return [*ocloc, "compile", "-file", SOURCE, "-o", EXPORT, "-device", ip, *_MACHINE_CODE_ONLY]


def _extensions(job: Job, ocloc: Sequence[str], ip: str) -> list[str]:
    """Return the hardware's extensions, or none if this ocloc doesn't know it."""
    try:
        names = job.run([*ocloc, "query", "CL_DEVICE_EXTENSIONS", "-device", ip], "ocloc").split()
    except JobFailed:
        return []
    return sorted([*names, "images"] if "cl_khr_3d_image_writes" in names else names)


def _target(ip: str, release: str, extensions: list[str]) -> Target:
    family = next(one for one in FAMILIES if ip in FAMILIES[one])
    # Any driver reads the metadata of a compiler that is no newer than itself.
    oldest = min(intel.release(release) or intel.CHECKS_METADATA, intel.CHECKS_METADATA)
    identity = {
        "driver": IntelGpu.name,
        TARGET: f"intel-{family}",
        IP: ip,
        "driver version": release,
        intel.OLDEST_DRIVER: intel.release_name(max(oldest, intel.CACHE_POLICY_SINCE.get(ip, ()))),
        "doubles": "yes" if "cl_khr_fp64" in extensions else "no",
        "system": "linux",
    }
    name = f"intel-{family} ({ip})" if len(FAMILIES[family]) > 1 else f"intel-{family}"
    return Target(name, IntelGpu.name, identity, extensions)


class Ocloc(Compiler):
    """Compiles for one IP version, which is Intel's number for a GPU's design."""

    family, remedy = "Intel's offline compiler", REMEDY
    binds_defines = False  # it folds a constant array into the code, whatever the index

    def __init__(self, config: Config, ocloc: Sequence[str], target: Target) -> None:
        super().__init__(config)
        self.ocloc, self.name, self.target = ocloc, target.name, target

    def check(self, job: Job, program: Program) -> tuple[list[Kernel], str]:
        compiled, log = self._compile(job, program)
        return compiled.kernels, "\n".join([log, *(f"warning: {one}" for one in compiled.warnings)])

    def compile(self, job: Job, program: Program) -> Compiled:
        compiled, _ = self._compile(job, program)
        return compiled

    def _compile(self, job: Job, program: Program) -> tuple[Compiled, str]:
        _refuse_what_the_driver_may_read_otherwise(program)
        identity = self.target.identity
        try:
            log = self._run(job, program, identity[IP])
        except DoesNotCompile as error:
            # If this fails too, the program is at fault. If not, this hardware lacks something.
            self._run(job, program, _HAS_DOUBLES_AND_IMAGES)
            needs_doubles = identity["doubles"] == "no" and re.search("(?i)double|fp64", str(error))
            lacking = "doubles" if needs_doubles else "images or an extension"
            warning = f"no binary, as it needs {lacking}, which these lack"
            return Compiled([], _kernels(exported(job)), [warning]), ""
        binary = exported(job)
        kernels = _kernels(binary)
        return Compiled([BuiltBinary(binary)] if kernels else [], kernels), log

    def _run(self, job: Job, program: Program, ip: str) -> str:
        write_source(job, program)
        options = ["-options", " ".join(program.options)] if program.options else []
        try:
            return job.run([*_compile_command(self.ocloc, ip), *options], "ocloc")
        except JobFailed as failure:
            if isinstance(failure, TimedOut) or not _BUILD_FAILED.search(job.output()):
                raise
            log = _BUILD_FAILED.sub("", job.output())
            raise DoesNotCompile(log or "the compiler refused it") from None


def _refuse_what_the_driver_may_read_otherwise(program: Program) -> None:
    refusal = "it gets no binary, as "
    for option in program.options:
        if not is_plain(option):
            raise JobFailed(f"{refusal}the driver may read {option} otherwise than ocloc does")
    # A pragma that enables an extension doesn't test for it.
    code = re.sub(r"#\s*pragma.*", "", code_of(program.all_text))
    macro = _DRIVERS_MACRO.search(" ".join([code, *program.options]))
    if macro:
        raise JobFailed(f"{refusal}only the driver knows whether {macro[0]} is defined")


def _kernels(binary: bytes) -> list[Kernel]:
    """Read the kernels' names and arguments from the binary's metadata, which is YAML.

    See https://github.com/intel/intel-graphics-compiler/blob/98fff71643f1/IGC/ZEBinWriter/zebin/spec/zeinfo.md
    """
    section = re.search(rb"(?m)^kernels:.*\n((?: .*\n)*)", binary)
    entries = re.split(r"(?m)^  - name:", section[1].decode())[1:] if section else []
    kernels = []
    for entry in entries:
        name = entry.split()[0].strip("'\"")  # YAML quotes a name such as "null"
        count = 1 + max(map(int, re.findall(r"\barg_index: +(\d+)", entry)), default=-1)
        if name != "Intel_Symbol_Table_Void_Program":  # the compiler's own, for other functions
            kernels.append({"name": name, "arguments": [None] * count})
    return sorted(kernels, key=lambda kernel: str(kernel["name"]))
