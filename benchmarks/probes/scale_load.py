"""Times getting `kernels` and one program, less the time that is spent inside the driver."""

import time

import pyopencl as cl

context = cl.create_some_context(interactive=False)
in_pyopencl = []


def timing(method):
    def timed(*arguments, **keywords):
        started = time.perf_counter()
        result = method(*arguments, **keywords)
        in_pyopencl.append(time.perf_counter() - started)
        return result

    return timed


made = cl._cl._Program
made.__init__, made._build = timing(made.__init__), timing(made._build)
started = time.perf_counter()
from pkg._clkernels import kernels  # noqa: E402

program = kernels.program("p42", context)
seconds = time.perf_counter() - started - sum(in_pyopencl)
assert kernels.origin(program).kind == "binary"
print(f'{{"seconds": {seconds}}}')
