"""Decides which binaries fit PoCL on a CPU, and adapts them to this one."""

import hashlib
import sys
from collections.abc import Mapping
from typing import Any

from ..base import (
    CPU,
    TARGET,
    ClDevice,
    DeviceInfo,
    Driver,
    Identity,
    LaunchCheck,
    Target,
    cpu_identity,
)
from . import archive, library
from .archive import MAGIC as MAGIC
from .cache import CachedProgram
from .library import ARMV8

PATCHED_CPU = "CPU put in"  # a field of an identity
# A target's binary has these in its metadata: whether its builder had each extension or feature
# that matters to it, and why it serves no other build of the release, if that is so.
EXTENSIONS, ONE_BUILD = "extensions", "one build"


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
        if TARGET in built:  # it serves any CPU with the features, and so names none
            del mismatches[TARGET]
            mismatches.pop(PATCHED_CPU, None)
            if _without_vendor(here["CPU target"]) == _without_vendor(cpu_target):
                del mismatches["CPU target"]
            if release_of(built) == release_of(here):  # `objection` decides for another build
                mismatches.pop("driver version", None)
                mismatches.pop("LLVM version", None)
        return mismatches

    def objection(
        self, target: Target, metadata: Mapping[str, Any], device: DeviceInfo
    ) -> str | None:
        built, why = target.identity, metadata.get(ONE_BUILD, "a release before 0.5 made it")
        if why and TARGET in built and build_of(built) != build_of(device.identity):
            return f"it needs the very build of PoCL that compiled it, as {why}"
        for name, was_there in metadata.get(EXTENSIONS, {}).items():
            if was_there != (name in device.extensions):
                return f"the program depends on {name}, in which this build of PoCL differs"
        return None

    def preference(self, built: Identity, tier: str) -> tuple[object, ...]:
        return TARGET not in built, len(built.get("CPU features", "").split())

    def withdrawn(
        self, built: Identity, tier: str, metadata: Mapping[str, Any], release: tuple[int, ...]
    ) -> str | None:
        if release < (0, 5) and metadata.get("dynamic"):
            return "dynamic binaries of release 0.4 can give wrong answers on PoCL, at a barrier"
        if release < (0, 5) and not archive.is_tested(built.get("driver version", "")):
            return "releases before 0.5 edited the binaries of PoCLs that were never tested"
        return None

    def patched(
        self, binary: bytes, built: Identity, here: Identity, values: Mapping[str, int]
    ) -> bytes:
        if not archive.is_tested(here["driver version"]):
            return binary
        if TARGET in built:
            # PoCL takes only a binary that names this CPU. A target's has no IR to miscompile.
            binary = binary[:8] + _device_hash(here["CPU target"]) + binary[16:]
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


def release_of(identity: Identity) -> str:
    """Return a PoCL's version without a distribution's suffix, as "7.1" for "7.1+debian"."""
    return identity.get("driver version", "").partition("+")[0]


def build_of(identity: Identity) -> list[str]:
    """Return what tells PoCL's builds apart: their versions, and the vendor in their triple."""
    versions = [identity.get(field, "") for field in ("driver version", "LLVM version")]
    return versions + identity["CPU target"].split("-")[:3]


def _without_vendor(cpu_target: str) -> list[str]:
    """Return the parts of "cpu-x86_64-conda-linux-gnu-haswell" without "conda" and the CPU."""
    parts = cpu_target.split("-")
    return parts[:2] + parts[3:5]


def _with_cpu_name(cpu_target: str) -> str:
    """Fill in the CPU that LLVM assumes where Debian's PoCL for Arm names none."""
    return cpu_target.replace("(null)", ARMV8) if "aarch64" in cpu_target else cpu_target


def _device_hash(name: str) -> bytes:
    """Hash by 64-bit FNV-1, as https://github.com/pocl/pocl/blob/v7.1/lib/CL/pocl_binary.c#L246"""
    value = 0xCBF29CE484222325
    for byte in name.encode():
        value = (value * 0x100000001B3) % 2**64 ^ byte
    return value.to_bytes(8, "little")
