"""Wheels for NVIDIA that are built on a machine without a GPU, and run on one that has it.

Run `nvidia-record` there, `nvidia-build` here, and `nvidia-run` there. Copy .work/nvidia along each time.
"""

import shutil

from . import corpus, example, packs
from .harness import CLKERNELS, FROM_SOURCE, HERE, probe_command, same_answers, show_race

CARRIED = HERE.parent / ".work" / "nvidia"
FOR_NVIDIA = {"CLKERNELS_DEVICES": "none", "CLKERNELS_TARGETS": "nvidia"}
ARRAYS = ["workload", "arrays", 128, "--plain"]


def record(bench):
    CARRIED.mkdir(parents=True, exist_ok=True)
    print(bench.execute([*CLKERNELS, "record", "--", *probe_command(*ARRAYS)], cwd=CARRIED).stderr)


def build(bench):
    root = corpus.project(bench)
    cache = {"CLKERNELS_CACHE_DIR": bench.fresh()}
    seconds, done = bench.timed([*CLKERNELS, "build", "--out", bench.fresh()], FOR_NVIDIA | cache, root)
    print(*(line for line in done.stderr.splitlines() if line.startswith("warning")), done.stdout, sep="\n")
    projects = {"corpus": root, "example": example.project(bench), "features": _features(bench)}
    for name, project in projects.items():
        shutil.rmtree(CARRIED / name, ignore_errors=True)
        (CARRIED / name).mkdir(parents=True)
        shutil.copy(bench.wheel(project, FOR_NVIDIA | cache), CARRIED / name)
    print(f"the corpus: {seconds:.0f} s, and a wheel of {_wheel('corpus').stat().st_size / 1e6:.2f} MB")
    pack = ["pack", "kernels.recording", "--name", "arrays-kernels", "--no-jit", "--target", "nvidia", "-w", "arrays"]
    print(bench.execute([*CLKERNELS, *pack], FOR_NVIDIA, CARRIED).stdout)


def run(bench):
    site, local = bench.install_wheel(_wheel("corpus")), bench.install(corpus.project(bench))
    load = ["load_all", *corpus.hits(bench, site)]
    print("The corpus:")
    results = bench.race({"source": (load, site | FROM_SOURCE), "ours": (load, site), "built here": (load, local)})
    corpus.compare(results)
    print("With the wheel that was built here as ours:")
    corpus.compare({"source": results["source"], "ours": results["built here"]})

    print("The example:")
    site = bench.install_wheel(_wheel("example"))
    ways = {"source": site | FROM_SOURCE, "ours": site | {"CLKERNELS_LOAD": "binary"}}
    results = bench.race({name: (["example_first"], variables) for name, variables in ways.items()})
    show_race(results)
    same_answers(results)
    example.kernel_speed(bench, site)

    print("pyopencl's arrays, from a pack:")
    packs.race(bench, ARRAYS, bench.environment(_wheel("arrays")))

    print("Feature kernels, each as tier, whether it is bit-equal to source, and its time over source's:")
    for name, finding in bench.probe(["features"], bench.install_wheel(_wheel("features"))).items():
        print(f"  {name:40}{finding}")


def compare_ptx(bench):
    """This machine's own library, called as the build calls it, against its driver."""
    projects = {"pkg": corpus.project(bench), "imagelab": example.project(bench), "features": _features(bench)}
    shutil.copy(CARRIED / "kernels.recording", projects["features"])
    with (projects["features"] / "pyproject.toml").open("r+") as file:
        text = file.read().replace("[tool.clkernels]\n", '[tool.clkernels]\nrecordings = ["kernels.recording"]\n')
        file.seek(0)
        file.write(text)
    for name, project in projects.items():
        print(f"{name}: {bench.probe(['same_ptx', project])}")


def _features(bench):
    files = {"features.cl": HERE.parent / "tests/data/features.cl", "more.cl": HERE / "probes/features.cl"}
    table = 'programs.features.sources = ["features.cl"]\n'
    for name, options in {"more": "-w", "fast": "-cl-fast-relaxed-math", "old": "-cl-std=CL1.2"}.items():
        table += f'programs.{name} = {{ sources = ["more.cl"], options = ["{options}"] }}\n'
    table += 'programs.images = { sources = ["more.cl"], defines = { WRITES_IMAGES = 1 } }\n'
    return bench.project(table, {name: path.read_text() for name, path in files.items()})


def _wheel(name):
    return next((CARRIED / name).glob("*.whl"))
