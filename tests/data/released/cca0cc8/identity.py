"""Device identity: what must agree for a binary to be safe on a device, and no more."""

import sys
from typing import TYPE_CHECKING, NamedTuple

from . import cpu, repair

if TYPE_CHECKING:
    import pyopencl as cl

Identity = dict[str, str]

POCL = "PoCL"
NVIDIA = "NVIDIA"

_CPU = 1 << 1  # CL_DEVICE_TYPE_CPU
_DEVICE_ID_INTEL = 0x4251


class Device(NamedTuple):
    """All that a decision needs to know of a device."""

    name: str
    identity: Identity
    abilities: list[str]  # what a program's `requires` may name and this device has


def describe(device: "cl.Device") -> Device:
    abilities = {*device.extensions.split(), *(["images"] if device.image_support else [])}
    return Device(device.name.strip(), identify(device), sorted(abilities))


def identify(device: "cl.Device") -> Identity:
    platform = device.platform
    is_cpu = device.type & _CPU
    if platform.name == "Portable Computing Language" and is_cpu and "HSTR: " in device.version:
        put_in = repair.cpu_put_in(device)
        return {
            "driver": POCL,
            "driver version": device.driver_version,
            "LLVM version": platform.version.partition("LLVM ")[2].partition(",")[0],
            "CPU target": device.version.partition("HSTR: ")[2],
            **({"CPU put in": put_in} if put_in else {}),
            "CPU features": _cpu_features(device),
        }
    if platform.name == "NVIDIA CUDA" and "cl_nv_device_attribute_query" in device.extensions:
        return {
            "driver": NVIDIA,
            "driver version": device.driver_version,
            "compute capability": f"{device.compute_capability_major_nv}.{device.compute_capability_minor_nv}",
            "system": sys.platform,
        }
    identity = {
        "driver": platform.name,
        "driver version": device.driver_version,
        "platform version": platform.version,
        "device": device.name,
        "device version": device.version,
    }
    if is_cpu:  # virtual machines give one name to unlike CPUs
        identity["CPU features"] = _cpu_features(device)
    elif "cl_intel_device_attribute_query" in device.extensions:  # Intel gives one name to unlike GPUs
        from .icd import device_number

        identity["device id"] = hex(device_number(device, _DEVICE_ID_INTEL))
    return identity


def _cpu_features(device: "cl.Device") -> str:
    return " ".join(cpu.features()) or "those-of-" + "-".join(device.name.split())
