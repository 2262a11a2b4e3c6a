"""Device identity: what must agree for a binary to be safe on a device, and no more."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyopencl as cl

Identity = dict[str, str]

POCL = "PoCL"
NVIDIA = "NVIDIA"

# The instruction sets that compilers choose code by, as every numpy since 1.20 spells them.
_FEATURES = (
    "SSE2 SSE3 SSSE3 SSE41 SSE42 POPCNT AVX F16C XOP FMA3 FMA4 AVX2 AVX512F AVX512CD AVX512VL AVX512BW "
    "AVX512DQ AVX512VNNI AVX512IFMA AVX512VBMI AVX512VBMI2 AVX512BITALG AVX512VPOPCNTDQ "
    "NEON ASIMD ASIMDHP ASIMDDP ASIMDFHM SVE VSX VSX2 VSX3"
)
_CPU = 1 << 1  # CL_DEVICE_TYPE_CPU


def identify(device: cl.Device) -> Identity:
    platform = device.platform
    is_cpu = device.type & _CPU
    if platform.name == "Portable Computing Language" and is_cpu and "HSTR: " in device.version:
        return {
            "driver": POCL,
            "driver version": device.driver_version,
            "LLVM version": platform.version.partition("LLVM ")[2].partition(",")[0],
            "CPU target": device.version.partition("HSTR: ")[2],
            "CPU features": _cpu_features(device),
        }
    if platform.name == "NVIDIA CUDA" and "cl_nv_device_attribute_query" in device.extensions:
        return {
            "driver": NVIDIA,
            "driver version": device.driver_version,
            "compute capability": f"{device.compute_capability_major_nv}.{device.compute_capability_minor_nv}",
            "system": sys.platform,
        }
    return {
        "driver": platform.name,
        "driver version": device.driver_version,
        "platform version": platform.version,
        "device": device.name,
        "device version": device.version,
        # Virtual machines give one name to unlike CPUs.
        **({"CPU features": _cpu_features(device)} if is_cpu else {}),
    }


def _cpu_features(device: cl.Device) -> str:
    # numpy, which pyopencl has imported, asks the CPU itself. Under an emulator /proc/cpuinfo is the host's.
    for module in ("numpy._core._multiarray_umath", "numpy.core._multiarray_umath"):
        present = getattr(sys.modules.get(module), "__cpu_features__", {})
        if found := [name for name in _FEATURES.split() if present.get(name)]:
            return " ".join(found)
    return "those-of-" + "-".join(device.name.split())


def differences(built: Identity, here: Identity, tier: str) -> list[str]:
    """Why a binary of `tier`, made for `built`, must not be given to `here`. Empty if it may."""
    fields = {**built, **here} if built.get("driver") == here["driver"] else ["driver"]
    found = []
    for field in fields:
        theirs, ours = built.get(field, ""), here.get(field, "")
        if theirs != ours and not _tolerated(here["driver"], field, tier, theirs, ours):
            found.append(f'{field} is "{ours}" here and "{theirs}" in the binary')
            if field == "CPU features" and (lacking := sorted(set(theirs.split()) - set(ours.split()))):
                found[-1] += f" (this CPU lacks {', '.join(lacking)})"
    return found


def _tolerated(driver: str, field: str, tier: str, built: str, here: str) -> bool:
    if not built:
        return False
    if driver == POCL:
        return field == "CPU features" and set(built.split()) <= set(here.split())
    if driver == NVIDIA and field in ("driver version", "compute capability"):
        old, new = _version(built), _version(here)
        if tier == "ptx":
            return () < old <= new
        return field == "driver version" and () < old[:1] == new[:1]
    return False


def _version(text: str) -> tuple[int, ...]:
    parts = text.split(".")
    return tuple(map(int, parts)) if all(part.isdecimal() for part in parts) else ()


def preference(built: Identity, tier: str) -> tuple[object, ...]:
    """Of the binaries that fit a device, the greatest is tried first: machine code, then the closest."""
    return (
        tier != "ptx",
        len(built.get("CPU features", "").split()),
        _version(built.get("compute capability", "")),
        _version(built.get("driver version", "")),
    )


def abilities(device: cl.Device) -> list[str]:
    """What a program's `requires` may name and this device has."""
    return sorted({*device.extensions.split(), *(["images"] if device.image_support else [])})
