"""Decides which binaries fit PoCL on a CPU, and adapts them to this one."""

import sys
from importlib.util import source_hash

from ..base import CPU, TARGET, ClDevice, Create, Driver, Identity, LaunchCheck, cpu_identity
from . import archive as pocl_archive
from . import library as pocl_library
from .archive import MAGIC as MAGIC
from .archive import folder_of, is_known, with_folder
from .cache import PRIVATE, CachedProgram
from .library import ARMV8, HASWELL, SKYLAKE_AVX512

# For each target, its class of CPU and what that needs.
TARGETS = {"x86-64-v3": (HASWELL, "AVX2"), "x86-64-v4": (SKYLAKE_AVX512, "AVX-512")}
PATCHED_CPU = "CPU put in"  # a field of an identity


class PoCL(Driver):
    name = "PoCL"
    target_names = tuple(TARGETS)
    # https://github.com/pocl/pocl/blob/v7.1/lib/CL/pocl_llvm_build.cc#L398
    searches_working_directory = True
    # PoCL hashes these into the names of its cache's entries, or passes them to its compiler.
    code_variables = (
        *("POCL_BITCODE_FINALIZER", "POCL_EXTRA_BUILD_FLAGS", "POCL_FORCE_PARALLEL_OUTER_LOOP"),
        *("POCL_IGNORE_CL_STD", "POCL_FULL_REPLICATION_THRESHOLD", "POCL_LLVM_ALWAYS_INLINE"),
        *("POCL_PREGION_VALUE_REMAT", "POCL_VECTORIZER_FORCE_", "POCL_VECTORIZER_PREFER_"),
        *("POCL_WILOOPS_MAX_UNROLL", "POCL_WORK_GROUP_METHOD"),
    )
    # Workers keep only those that say which devices exist, or that PoCL needs in order to compile.
    builder_variables = (
        "POCL_(?!(DEVICES|KERNELLIB_NAME|LLVM_CPU_NAME|MAX_PTHREAD_COUNT|CPU_MAX_CU_COUNT"
        "|CUDA_TOOLKIT_PATH|PATH_.*|ARGS_.*|.*_PARAMETERS)$).*"
    )

    def identify(self, device: ClDevice) -> Identity | None:
        is_pocl = device.platform.name == "Portable Computing Language"
        if not (is_pocl and device.type & CPU and "HSTR: " in device.version):
            return None
        cpu = pocl_library.patched_name(device)
        return {
            "driver": self.name,
            "driver version": device.driver_version,
            "LLVM version": device.platform.version.partition("LLVM ")[2].partition(",")[0],
            "CPU target": _with_cpu_name(device.version.partition("HSTR: ")[2]),
            **({PATCHED_CPU: cpu} if cpu else {}),
            "CPU features": cpu_identity(device),
        }

    def prepare(self, device: ClDevice) -> None:
        pocl_library.patch_cpu_name(device)

    def mismatches(self, built: Identity, here: Identity, tier: str) -> dict[str, str]:
        cpu_target = _with_cpu_name(built.get("CPU target", ""))
        mismatches = super().mismatches({**built, "CPU target": cpu_target}, here, tier)
        needed = set(built.get("CPU features", "").split())
        if needed and needed <= set(here.get("CPU features", "").split()):
            mismatches.pop("CPU features", None)
        if TARGET in built:  # it serves any CPU with the features, and so names none
            del mismatches[TARGET]
            mismatches.pop(PATCHED_CPU, None)
            if here["CPU target"].startswith(f"{cpu_target}-"):
                del mismatches["CPU target"]
        return mismatches

    def preference(self, built: Identity, tier: str) -> tuple[object, ...]:
        return TARGET not in built, len(built.get("CPU features", "").split())

    def after_binding(self, binary: bytes) -> bytes:
        # What PoCL compiles from IR is worth keeping. Machine code alone would only fill the disk.
        ir = pocl_archive.parse(binary).ir
        return _renamed(binary, ir) if ir else with_folder(binary, PRIVATE)

    def patched(self, binary: bytes, built: Identity, here: Identity) -> bytes:
        if TARGET in built:
            # PoCL takes only a binary that names this CPU. A target's has no IR to miscompile.
            binary = binary[:8] + _device_hash(here["CPU target"]) + binary[16:]
        elif not is_known(binary):
            return binary
        # Unlike CPUs may share a cache, and must not run what the other has compiled.
        return _renamed(binary, repr(here).encode())

    def unpack(
        self, binary: bytes, device: ClDevice, create: Create
    ) -> tuple[bytes, LaunchCheck | None]:
        if not is_known(binary) or sys.platform == "win32":
            return binary, None
        cached = CachedProgram(pocl_archive.parse(binary), device, create)
        return cached.binary, cached.before_launch


def _with_cpu_name(cpu_target: str) -> str:
    """Fill in the CPU that LLVM assumes where Debian's PoCL for Arm names none."""
    return cpu_target.replace("(null)", ARMV8) if "aarch64" in cpu_target else cpu_target


def _renamed(binary: bytes, salt: bytes) -> bytes:
    """Return `binary` with another cache folder for each `salt`."""
    folder = folder_of(binary)
    # This is a 64-bit SipHash. Importing hashlib would take longer than a whole load.
    return with_folder(binary, folder[:24] + source_hash(folder.encode() + salt).hex())


def _device_hash(name: str) -> bytes:
    """Hash by 64-bit FNV-1, as https://github.com/pocl/pocl/blob/v7.1/lib/CL/pocl_binary.c#L246"""
    value = 0xCBF29CE484222325
    for byte in name.encode():
        value = (value * 0x100000001B3) % 2**64 ^ byte
    return value.to_bytes(8, "little")
