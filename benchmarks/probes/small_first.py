"""Times a program of one small kernel, from the import of its bundle to its first result."""

import sys
import time

import numpy as np
import pyopencl as cl

context = cl.create_some_context(interactive=False)
queue, result = cl.CommandQueue(context), np.zeros(64, np.float32)
buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=result)

started = time.perf_counter()
from pkg._clkernels import kernels  # noqa: E402

kernels.program("k", context).k(queue, (64,), (64,), buffer)
cl.enqueue_copy(queue, result, buffer)
seconds = time.perf_counter() - started

lines = 0
for name, module in sys.modules.items():
    if name.startswith("pkg._clkernels"):
        with open(module.__file__, encoding="utf-8") as file:
            lines += len(file.readlines())
print(f'{{"seconds": {seconds}, "lines": {lines}, "answer": "{result.tobytes().hex()}"}}')
