"""The time that interception adds to a miss. The build behind it is replaced by nothing, so only ours counts."""

import json
import os
import statistics
import time

import pyopencl as cl
from pkg._clkernels import kernels

LINE = "/* one of many */ float f{0}(float x) {{ return x * {0}.0f; }} // helpers\n#define M{0} {0}\n"
TEXT = "#include <pyopencl-complex.h>\n" + "".join(map(LINE.format, range(2000)))[:100_000]
context = kernels.context
cl.Program.build = lambda self, options=None: self
kernels.intercept()


def cost(text):
    program = cl.Program(context, text)
    started = time.perf_counter()
    program.build(["-D", "X=1", "-I", os.curdir])
    seconds = time.perf_counter() - started
    assert kernels.origin(program).kind == "source"
    return seconds


first = cost(TEXT)
print(
    json.dumps(
        {"the first of a process": first, "later ones": statistics.median(cost(f"{TEXT}{n}") for n in range(50))}
    )
)
