"""The example package: time to first result, the loader's own cost, and kernel speed."""

import shutil

from .harness import FROM_SOURCE, HERE, NO_LINKER, median, same_answers, show_race


def run(bench):
    project = shutil.copytree(HERE.parent / "example_project", bench.fresh() / "example")
    site = bench.install(project)
    ours, plain = bench.fresh(), bench.fresh()
    bench.probe(["example_export", ours, plain], site)

    print("From asking for programs to first results, 64x64:")
    ways = {
        "source, empty cache": (["example_first"], site | FROM_SOURCE),
        "source, warm cache": (["example_first"], bench.warm(["example_first"], site | FROM_SOURCE)),
        "plain program.binaries": (["example_first", plain], site),
        "ours": (["example_first"], site | NO_LINKER),
    }
    if bench.gpu:
        del ways["source, warm cache"]  # the driver's cache is off
    results = bench.race(ways)
    show_race(results)
    same_answers(results)

    print("The same against the floor, which is bare pyopencl loading our bytes:")
    show_race(bench.race({"ours": ways["ours"], "floor": (["example_first", ours], site | NO_LINKER)}, 9 * bench.runs))

    found = bench.race({"import": (["import_cost"], bench.install(project_without_import(bench)))})["import"]
    print(f"Getting `kernels`: {median(found) * 1e3:.2f} ms, {median(found, 'kilobytes'):.0f} kB")

    print("Kernel time from the binary over that from source, 2048x2048:")
    speeds = bench.race({"speed": (["example_speed"], site)})["speed"]
    for kernel in speeds[0]:
        print(f"  {kernel:28}{median(speeds, kernel):9.3f}")


def project_without_import(bench):
    """Importing the example starts OpenCL, so the cost of `kernels` alone is taken in an empty package."""
    return bench.project(
        'files = ["k.cl"]\nlocal-sizes = [1]', {"k.cl": "__kernel void k(__global int *o) { *o = 1; }"}
    )
