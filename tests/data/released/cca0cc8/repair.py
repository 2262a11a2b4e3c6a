"""Makes PyPI's PoCL 3.0 work on a CPU that is newer than its LLVM, such as AMD's Zen 5.

There it takes the CPU's name to be "generic", and compiles nothing at all. No variable changes the name, so
it is changed in the driver's memory. That is done in one exact library, and only if the name is "generic".
"""

from __future__ import annotations

import ctypes
import os
import sys
from typing import TYPE_CHECKING

from . import cpu

if TYPE_CHECKING:
    import pyopencl as cl

LIBRARY = "libpocl-21062cec.so"  # the name holds a hash of the content
_VERSION = "3.0-rc2"
_UNKNOWN = "generic"
_NAME_OFFSET = 640  # of the pointer `llvm_cpu`, in that library's struct _cl_device_id


def mend_all(context: cl.Context | None) -> None:
    for device in context.devices if context else ():
        mend(device)


def mend(device: cl.Device) -> None:
    """Put in the CPU that goes with the built-in functions that PoCL has picked. Another would be miscompiled."""
    if _name_on_unknown_cpu(device) != _UNKNOWN:
        return
    if device.parent_device:  # PoCL compiles for the whole of which this is a part
        mend(device.parent_device)
    if device.native_vector_width_float == 16:  # PoCL's own word that it sees AVX-512
        set_cpu(device, cpu.SKYLAKE_AVX512)
    elif cpu.covers(cpu.HASWELL, cpu.features()):
        set_cpu(device, cpu.HASWELL)


def cpu_put_in(device: cl.Device) -> str | None:
    """The CPU that a mended device compiles for. Its version still ends in "generic"."""
    name = _name_on_unknown_cpu(device)
    return None if name == _UNKNOWN else name


def library_of(device: cl.Device) -> str | None:
    """The path of the driver, if it is the one library whose layout is known."""
    if device.driver_version != _VERSION or sys.platform != "linux":
        return None
    path = file_at(ctypes.c_void_p.from_address(device.int_ptr))  # an ICD object starts with a pointer to its driver
    return path if os.path.basename(path) == LIBRARY else None


def file_at(address: ctypes.c_void_p) -> str:
    """The path of the shared library that an address lies in, on Linux. Empty if it lies in none."""
    place = (ctypes.c_char_p * 4)()  # a Dl_info, which starts with the path
    ctypes.CDLL("libdl.so.2").dladdr(address, place)
    return os.fsdecode(place[0] or b"")


def set_cpu(device: cl.Device, name: str) -> None:
    """Only for a device that `library_of` knows."""
    duplicate = ctypes.CDLL(None).strdup  # the driver frees the name, so it must come from malloc
    duplicate.restype = ctypes.c_void_p
    ctypes.c_void_p.from_address(device.int_ptr + _NAME_OFFSET).value = duplicate(name.encode())


def _name_on_unknown_cpu(device: cl.Device) -> str | None:
    if device.version.endswith(f"-{_UNKNOWN}") and library_of(device):
        return (ctypes.c_char_p.from_address(device.int_ptr + _NAME_OFFSET).value or b"").decode()
    return None
