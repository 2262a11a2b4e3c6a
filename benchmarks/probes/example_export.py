"""Saves the example's float32 programs for bare pyopencl: our bytes, and `program.binaries` as it comes."""

import sys
from pathlib import Path

import pyopencl as cl
from imagelab._clkernels import identity, kernels

ours, plain = map(Path, sys.argv[1:])
bundle, defines = kernels._bundle, {"PIXEL": "float"}
for name in kernels.names:
    fitting, _ = bundle.match(bundle.variant(name, defines).key, identity.identify(kernels.context.devices[0]))
    (ours / name).write_bytes(bundle.content(fitting[0]))
    (plain / name).write_bytes(cl.Program(kernels.context, kernels.source(name, defines)).build().binaries[0])
print("{}")
