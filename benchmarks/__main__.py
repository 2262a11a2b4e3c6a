import argparse
import tempfile
from pathlib import Path

from . import building, corpus, example, recorded
from .harness import Bench

BENCHMARKS = {
    "example": example.run,
    "gain": example.gain,
    "corpus": corpus.run,
    "recorded": recorded.run,
    "misses": recorded.misses,
    "parallel": building.parallel,
    "rebuild": building.rebuild,
    "scale": building.scale,
}

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("names", nargs="+", choices=BENCHMARKS)
parser.add_argument("--runs", type=int, default=7, help="fresh processes for each figure (default: %(default)s)")
parser.add_argument("--gpu", action="store_true", help="use an NVIDIA GPU instead of the embedded PoCL")
parser.add_argument("--system", action="store_true", help="use what PYOPENCL_CTX and CLKERNELS_DEVICES select")
arguments = parser.parse_args()
for name in arguments.names:
    print(f"\n## {name}\n", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        BENCHMARKS[name](Bench(Path(folder), arguments.runs, arguments.gpu, arguments.system))
