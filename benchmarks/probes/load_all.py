"""Times getting each named program of `pkg` and creating its kernels."""

import json
import sys
import time

from pkg._clkernels import kernels

context = kernels.context
each, tiers, count = [], [], 0
for name in sys.argv[1:]:
    started = time.perf_counter()
    program = kernels.program(name, context)
    count += len(program.all_kernels())
    each.append(time.perf_counter() - started)
    tiers.append(kernels.origin(program).tier)
print(json.dumps({"seconds": sum(each), "each": each, "tiers": tiers, "kernels": count}))
