import numpy as np
import pyopencl as cl
import pyopencl.array

from ._clkernels import kernels

_program = kernels.program("twice")
_twice = _program.twice


def double(values):
    queue = cl.CommandQueue(kernels.context)
    array = pyopencl.array.to_device(queue, np.asarray(values, np.float32))
    _twice(queue, array.shape, (1,), array.data)
    return array.get()


def origin():
    return kernels.origin(_program)
