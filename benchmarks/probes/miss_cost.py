"""Times what interception adds to a miss. The build behind it is replaced, so only ours counts."""

import json
import statistics
import sys
import time
from pathlib import Path

import pyopencl as cl
from pkg._clkernels import kernels

text = Path(sys.argv[1]).read_text()
context = kernels.context
cl.Program.build = lambda self, options=None: self
started = time.perf_counter()
kernels.intercept()
costs = {"intercept() itself, once": time.perf_counter() - started}


def cost(text, options, header, reason):
    Path("own.h").write_text(header)
    sys.modules[
        "pkg._clkernels.source.keys"
    ]._text_digest.cache_clear()  # as if this text had not been seen
    program = cl.Program(context, text.encode().decode())
    started = time.perf_counter()
    program.build(options)
    seconds = time.perf_counter() - started
    assert reason in kernels.origin(program).reason
    return seconds


costs["the first miss"] = cost(text + "//", "", "", "no program")
costs["another text"] = statistics.median(
    cost(f"{text}// {n}", "", "", "no program") for n in range(25)
)
costs["other options"] = statistics.median(
    cost(text, f"-DN={n}", "", "other options") for n in range(25)
)
costs["a changed header"] = statistics.median(
    cost(text, "", f"// {n}", "a header") for n in range(25)
)
print(json.dumps(costs))
