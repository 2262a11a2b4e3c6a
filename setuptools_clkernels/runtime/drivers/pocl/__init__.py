"""Decides which binaries fit PoCL on a CPU, and adapts them to this one."""

import hashlib
import sys
from collections.abc import Mapping
from typing import Any

from ..base import CPU, TARGET, ClDevice, Driver, Identity, LaunchCheck, cpu_identity
from . import archive, library
from .cache import CachedProgram

PATCHED_CPU = "CPU put in"  # a field of an identity
ARMV8 = "armv8-a"  # as LLVM names the first 64-bit Arm CPUs


class PoCL(Driver):
    name = "PoCL"
    # https://github.com/pocl/pocl/blob/v7.1/lib/CL/pocl_llvm_build.cc#L398
    searches_working_directory = True
    # PoCL hashes these into the names of its cache's entries, or passes them to its compiler.
    code_variables = (
        *("POCL_BITCODE_FINALIZER", "POCL_EXTRA_BUILD_FLAGS", "POCL_FORCE_PARALLEL_OUTER_LOOP"),
        *("POCL_IGNORE_CL_STD", "POCL_FULL_REPLICATION_THRESHOLD", "POCL_LLVM_ALWAYS_INLINE"),
        *("POCL_PREGION_VALUE_REMAT", "POCL_VECTORIZER_FORCE_", "POCL_VECTORIZER_PREFER_"),
        *("POCL_WILOOPS_MAX_UNROLL", "POCL_WORK_GROUP_METHOD"),
    )

    def identify(self, device: ClDevice) -> Identity:
        if not (device.type & CPU and "HSTR: " in device.version):
            return {}
        identity = {
            "driver": self.name,
            "driver version": device.driver_version,
            "LLVM version": device.platform.version.partition("LLVM ")[2].partition(",")[0],
            "CPU target": _with_cpu_name(device.version.partition("HSTR: ")[2]),
        }
        if cpu := library.patched_name(device):
            identity[PATCHED_CPU] = cpu
        return {**identity, "CPU features": cpu_identity(device)}

    def features(self, device: ClDevice) -> list[str]:
        # The device, or pyopencl on macOS, may be for an OpenCL that has no such query.
        known = getattr(device, "opencl_c_features", []) if "OpenCL 3" in device.version else []
        return device.platform.extensions.split() + [feature.name for feature in known]

    def prepare(self, device: ClDevice) -> None:
        library.patch_cpu_name(device)

    def mismatches(self, built: Identity, here: Identity, tier: str) -> dict[str, str]:
        cpu_target = _with_cpu_name(built.get("CPU target", ""))
        mismatches = super().mismatches({**built, "CPU target": cpu_target}, here, tier)
        needed = set(built.get("CPU features", "").split())
        if needed and needed <= set(here.get("CPU features", "").split()):
            mismatches.pop("CPU features", None)
        return mismatches

    def preference(self, built: Identity, tier: str) -> tuple[object, ...]:
        return TARGET not in built, len(built.get("CPU features", "").split())

    def patched(self, binary: bytes, here: Identity, values: Mapping[str, int]) -> bytes:
        if not archive.is_tested(here["driver version"]):
            return binary
        # PoCL runs whatever code the folder has, so each CPU and each value gets its own folder.
        folder = archive.folder_of(binary)
        digits = hashlib.sha256(repr([folder, here, values]).encode()).hexdigest()
        return archive.with_folder(binary, f"{digits[:2]}/{digits[2:39]}")

    def unpack(
        self, binary: bytes, context: Any, device: ClDevice
    ) -> tuple[bytes, LaunchCheck | None]:
        if not archive.is_tested(device.driver_version) or sys.platform == "win32":
            return binary, None
        cached = CachedProgram(archive.parse(binary), context, device)
        return cached.binary, cached.before_launch


def _with_cpu_name(cpu_target: str) -> str:
    """Fill in the CPU that LLVM assumes where Debian's PoCL for Arm names none."""
    return cpu_target.replace("(null)", ARMV8) if "aarch64" in cpu_target else cpu_target
