"""Compares each cubin of `pkg`, built on this card, with the one that the driver makes from source.

The driver's cache holds its cubin, and the options that it gave its assembler. Equal code needs the
ptxas of the driver's own release of CUDA to be found first.
"""

import json
import os
import tempfile
from pathlib import Path

from elf import machine_code

cache = Path(tempfile.mkdtemp(dir="."))
os.environ.update(
    CUDA_CACHE_PATH=str(cache.absolute()), CUDA_CACHE_DISABLE="0", PYOPENCL_NO_CACHE="1"
)

import pyopencl as cl  # noqa: E402
from pkg._clkernels import kernels  # noqa: E402
from pkg._clkernels.declared import listed_variants  # noqa: E402

context = next(
    cl.Context(one.get_devices()[:1]) for one in cl.get_platforms() if one.name == "NVIDIA CUDA"
)
bundle, findings = kernels._open_bundle(), {}
for variant in listed_variants(bundle):
    before = set(cache.rglob("*/*/*"))
    cl.Program(context, variant.source()).build(variant.program.options).all_kernels()
    entries = [path.read_bytes() for path in set(cache.rglob("*/*/*")) - before if path.is_file()]
    ours = [
        bundle.content(one.file)
        for one in bundle.manifest.binaries[variant.key]
        if one.tier == "cubin"
    ]
    for entry in (entry for entry in entries if b"\x7fELF" in entry and ours):
        before_it, magic, rest = entry.partition(
            b"\x7fELF"
        )  # the PTX and the options come before the cubin
        theirs, mine = machine_code(magic + rest), machine_code(ours[0])
        findings[variant.label] = {
            "options": before_it.rpartition(b"\0")[2].decode().split(),
            "differing": sorted(
                name for name in theirs.keys() | mine.keys() if theirs.get(name) != mine.get(name)
            ),
        }
print(json.dumps(findings))
