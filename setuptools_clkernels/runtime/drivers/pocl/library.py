"""Reaches into PoCL's shared library, chiefly to repair the CPU that PyPI's 3.0 compiles for.

That PoCL takes the CPU's name from LLVM 14, but picks its built-in functions by the CPU's features:
https://github.com/pocl/pocl/blob/v3.0/lib/CL/pocl_llvm_build.cc#L883
A Zen 5 is called "generic", for which nothing compiles. A Zen 4 is called "znver3", which lacks
AVX-512, so built-ins on 16-wide vectors are miscompiled. No variable changes the name, so we change
it in the driver's memory, in one exact library.
"""

import contextlib
import functools
import os
import sys

from ...origin import log
from ..base import ClDevice, cpu_features

with contextlib.suppress(ImportError):  # Python can be built without it
    import ctypes

HASWELL, SKYLAKE_AVX512 = "haswell", "skylake-avx512"  # as LLVM names them
_CPUS_WITH_AVX512 = (
    "knl knm skylake-avx512 cascadelake cooperlake cannonlake icelake-client icelake-server "
    "tigerlake rocketlake sapphirerapids"
)
LIBRARY = "libpocl-21062cec.so"  # the name holds a hash of the content
_NAME_OFFSET = 640  # of the pointer `llvm_cpu`, in that library's struct _cl_device_id
# Of `builtin_seed`, in the library. PoCL hashes that text into the name of each cache entry:
# https://github.com/pocl/pocl/blob/v3.0/lib/CL/pocl_cache.c#L371
_SEED_OFFSET = 0x43350C8


def patch_cpu_name(device: ClDevice) -> None:
    """Make PoCL compile for the CPU that goes with its built-ins, unless it does already."""
    if not library_of(device):
        return
    if device.parent_device:  # a sub-device compiles through its parent, so patch that too
        patch_cpu_name(device.parent_device)
    name, has_avx512 = _detected_name(device), device.native_vector_width_float == 16
    is_wrong = name == "generic" or has_avx512 != (name in _CPUS_WITH_AVX512.split())
    if is_wrong and (has_avx512 or {"AVX2", "FMA3", "F16C"} <= set(cpu_features())):
        right_name = SKYLAKE_AVX512 if has_avx512 else HASWELL
        if _current_name(device) != right_name:
            log.info("repairing PoCL 3.0 in memory, to compile for %s and not %s", right_name, name)
        set_cpu(device, right_name)


def patched_name(device: ClDevice) -> str | None:
    """Return the CPU that a repaired device compiles for. Its version still names the other."""
    name = _current_name(device) if library_of(device) else None
    return name if name and name != _detected_name(device) else None


def set_cpu(device: ClDevice, name: str) -> None:
    """Set the CPU of a device that `library_of` knows, and give it cache entries of its own."""
    libc = ctypes.CDLL(None)
    if _current_name(device) != name:
        libc.strdup.restype = ctypes.c_void_p  # the driver frees the name, so malloc must make it
        pointer = ctypes.c_void_p.from_address(device.int_ptr + _NAME_OFFSET)
        pointer.value = libc.strdup(name.encode())
    seed, text = driver_library(device)[1] + _SEED_OFFSET, name.encode().ljust(16)
    page, read, write = ctypes.c_void_p(seed - seed % 4096), 1, 2
    if ctypes.string_at(seed, len(text)) != text and not libc.mprotect(page, 4096, read | write):
        ctypes.memmove(seed, text, len(text))
        libc.mprotect(page, 4096, read)


def library_of(device: ClDevice) -> str | None:
    """Return the path of a device's driver, if it is the one library whose layout we know."""
    path = driver_library(device)[0] if device.driver_version == "3.0-rc2" else ""
    return path if os.path.basename(path) == LIBRARY else None


def ir_path(device: ClDevice, program: int) -> str:
    """Ask PoCL where it keeps the IR of the program with this handle. Return "" if it can't say.

    https://github.com/pocl/pocl/blob/v7.1/lib/CL/pocl_cache.c#L97
    """
    library = driver_library(device)[0]
    ask = getattr(ctypes.CDLL(library), "pocl_cache_program_bc_path", None) if library else None
    if not ask:
        return ""
    path = ctypes.create_string_buffer(1 << 14)
    ask(path, ctypes.c_void_p(program), 0)
    return os.fsdecode(path.value)


def driver_library(device: ClDevice) -> tuple[str, int]:
    """Return the path and the address of a device's driver. The path is empty if it is unknown."""
    if "ctypes" not in globals() or sys.platform == "win32":
        return "", 0
    # Every OpenCL object starts with a pointer to its driver's table of functions.
    return library_at(ctypes.c_size_t.from_address(device.int_ptr).value)


@functools.cache
def library_at(address: int) -> tuple[str, int]:
    """Return the path and the address of the shared library that holds an address."""
    found = (ctypes.c_size_t * 4)()  # a Dl_info, which starts with those two
    ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), found)
    return os.fsdecode(ctypes.c_char_p(found[0]).value or b""), found[1]


def _detected_name(device: ClDevice) -> str:
    return device.version.rpartition("-linux-gnu-")[2]


def _current_name(device: ClDevice) -> str:
    return (ctypes.c_char_p.from_address(device.int_ptr + _NAME_OFFSET).value or b"").decode()
