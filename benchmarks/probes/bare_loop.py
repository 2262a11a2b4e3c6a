"""Builds each named program of `pkg` from source and exports it, in one process."""

import json
import sys
import time

from pkg._clkernels import kernels

started = time.perf_counter()
size = sum(len(kernels.program(name).binaries[0]) for name in sys.argv[1:])
print(json.dumps({"seconds": time.perf_counter() - started, "size": size}))
