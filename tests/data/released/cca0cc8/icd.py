"""Asks a driver what pyopencl has no name for."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyopencl as cl

_GET_DEVICE_INFO = 3  # its place in the table of functions that cl_khr_icd puts at the start of every object


def device_number(device: cl.Device, query: int) -> int:
    """The cl_uint that clGetDeviceInfo gives for `query`, or 0 if the driver has none."""
    pointer, answer = ctypes.c_void_p, ctypes.c_uint32()
    functions = ctypes.POINTER(pointer).from_address(device.int_ptr)
    signature = ctypes.CFUNCTYPE(ctypes.c_int32, pointer, ctypes.c_uint32, ctypes.c_size_t, pointer, pointer)
    signature(functions[_GET_DEVICE_INFO])(device.int_ptr, query, ctypes.sizeof(answer), ctypes.byref(answer), None)
    return answer.value
