import argparse
import tempfile
from pathlib import Path

from . import (
    adopting,
    amd,
    building,
    corpus,
    cpu_target,
    dynamic,
    example,
    intel,
    nvidia,
    other_pocls,
    packs,
    pocl_cache,
)
from .harness import Bench

BENCHMARKS = {
    "example": example.run,
    "gain": example.gain,
    "bytecode": example.bytecode,
    "corpus": corpus.run,
    "misses": packs.misses,
    "cpu-target": cpu_target.run,
    "other-pocls": other_pocls.run,
    "nvidia-build": nvidia.build,
    "nvidia-run": nvidia.run,
    "nvidia-packs": nvidia.libraries,
    "nvidia-driver": nvidia.against_the_driver,
    "intel": intel.run,
    "adopting": adopting.run,
    "amd": amd.run,
    "amd-arrays": amd.arrays,
    "dynamic": dynamic.run,
    "dynamic-build": dynamic.build,
    "binding": dynamic.binding,
    "syncs": pocl_cache.syncs,
    "launch-check": pocl_cache.launch_check,
    "packs": packs.run,
    "pack-costs": packs.costs,
    "many-sizes": packs.many_sizes,
    "parallel": building.parallel,
    "rebuild": building.rebuild,
    "scale": building.scale,
}

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("names", nargs="+", choices=BENCHMARKS)
parser.add_argument(
    "--runs", type=int, default=7, help="fresh processes for each figure (default: %(default)s)"
)
parser.add_argument(
    "--gpu", action="store_true", help="use an NVIDIA GPU instead of the embedded PoCL"
)
parser.add_argument(
    "--system", action="store_true", help="use what PYOPENCL_CTX and CLKERNELS_DEVICES select"
)
parser.add_argument(
    "--chart", type=Path, metavar="FILE", help="have `example` draw its first table as SVG"
)
arguments = parser.parse_args()
for name in arguments.names:
    print(f"\n## {name}\n", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        BENCHMARKS[name](
            Bench(Path(folder), arguments.runs, arguments.gpu, arguments.system, arguments.chart)
        )
