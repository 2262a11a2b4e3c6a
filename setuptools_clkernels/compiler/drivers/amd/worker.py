"""Opens the offline devices of AMD's runtime in a worker. They compile for absent cards."""

from __future__ import annotations

import ctypes
from typing import Any

from ....runtime.drivers.amd import AmdGpu
from ....runtime.manifest import checksum
from ...process.worker import cl
from .. import opencl_worker

# https://github.com/ROCm/clr/blob/rocm-6.2.2/opencl/amdocl/cl_context.cpp
CL_CONTEXT_OFFLINE_DEVICES_AMD = 0x403F


def open_devices() -> dict[str, cl.Device]:
    """Return all the devices that the runtime can compile for, by name. There may be none."""
    try:
        platforms = [platform for platform in cl.get_platforms() if platform.name == AmdGpu.name]
    except cl.Error:  # which is how the ICD loader says that it has no platform
        return {}
    if not platforms:
        return {}
    gpus = ctypes.c_uint64(cl.device_type.GPU)
    context = _offline_context(platforms[0], "clCreateContextFromType", gpus)
    return {device.name: device for device in context.devices}


def open_context(name: str) -> cl.Context:
    """Return a context of one device, as a build compiles for every device of its context."""
    device = open_devices()[name]
    handle = ctypes.c_void_p(device.int_ptr)
    return _offline_context(device.platform, "clCreateContext", 1, ctypes.byref(handle))


def describe_runtime(devices: dict[str, cl.Device]) -> dict[str, Any] | None:
    """Return what the runtime can compile for, or None if it knows no device.

    This compiles the job's source, to learn whether the compiler works and which one it is.
    """
    if not devices:
        return None
    # Some names, such as "gfx11-generic", abort the process when they are compiled for.
    device = next(device for name, device in devices.items() if name.isalnum())
    program = opencl_worker.build(open_context(device.name), [])
    return {
        "devices": list(devices),
        "version": device.driver_version,
        "extensions": device.extensions.split(),
        "fingerprint": checksum(program.binaries[0]),  # a binary holds its compiler's release
    }


def _offline_context(platform: cl.Platform, function: str, *devices: object) -> cl.Context:
    """Call the ICD loader that pyopencl links to, as PyPI's pyopencl refuses the property."""
    create = getattr(ctypes.CDLL(cl._cl.__file__), function)
    create.restype = ctypes.c_void_p
    properties = (ctypes.c_ssize_t * 5)(
        cl.context_properties.PLATFORM, platform.int_ptr, CL_CONTEXT_OFFLINE_DEVICES_AMD, 1, 0
    )
    status = ctypes.c_int32()
    handle = create(properties, *devices, None, None, ctypes.byref(status))
    if not handle:
        raise LookupError(f"{function} failed with {status.value} for the offline devices")
    return cl.Context.from_int_ptr(handle)
