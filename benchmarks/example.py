"""Measures the example package: time to first result, the cost of the import, and kernel speed."""

import shutil

from . import chart
from .harness import FROM_SOURCE, HERE, NO_LINKER, importable, median, same_answers, show_race


def project(bench):
    leftovers = shutil.ignore_patterns("build", "*.egg-info", "_clkernels")
    return shutil.copytree(
        HERE.parent / "example_project", bench.fresh() / "example", ignore=leftovers
    )


def installed(bench):
    return bench.install(project(bench))


def gain(bench):
    """Measure only the time to first result, which is quick enough for any driver."""
    site = installed(bench)
    ways = {"source, empty cache": site | FROM_SOURCE, "ours": site | {"CLKERNELS_LOAD": "binary"}}
    results = bench.race({name: (["example_first"], variables) for name, variables in ways.items()})
    show_race(results)
    same_answers(results)


def run(bench):
    site = installed(bench)
    plain = bench.fresh()
    bench.probe(["example_export", plain], site)

    print("From asking for programs to first results, 64x64:")
    ways = {
        "source, empty cache": (["example_first"], site | FROM_SOURCE),
        "source, warm cache": (
            ["example_first"],
            bench.warm(["example_first"], site | FROM_SOURCE),
        ),
        "plain program.binaries": (["example_first", plain], site),
        "ours": (["example_first"], site | NO_LINKER),
    }
    results = bench.race(ways, 3 * bench.runs)
    show_race(results)
    print("The whole process:")
    show_race(results, "whole")
    same_answers(results)
    if bench.chart:
        bench.chart.write_text(
            chart.draw({way: median(findings) for way, findings in results.items()})
        )

    if not bench.gpu:
        import_cost(bench)

    kernel_speed(bench, site)


def kernel_speed(bench, site):
    print("Kernel time from the binary over that from source, 2048x2048:")
    speeds = bench.race({"speed": (["example_speed"], site)})["speed"]
    for kernel in sorted(speeds[0].keys() - {"whole"}):
        print(f"  {kernel:28}{median(speeds, kernel):9.3f}")


def import_cost(bench):
    empty = bench.install(project_without_import(bench))
    found = bench.race({"import": (["import_cost"], empty)})["import"]
    print(f"Getting `kernels`: {median(found) * 1e3:.2f} ms, {median(found, 'kilobytes'):.0f} kB")


def bytecode(bench):
    """uv compiles no bytecode, and many images forbid writing it. Only our files lack it here."""
    text = "__kernel void k(__global float *x) { int i = get_global_id(0); x[i] = sin(1.0f + i); }"
    wheel = bench.wheel(bench.project('files = ["k.cl"]\nlocal-sizes = [64]', {"k.cl": text}))
    site, unpacked = bench.install_wheel(wheel), bench.fresh()
    shutil.unpack_archive(wheel, unpacked, "zip")
    ways = {
        "source": site | FROM_SOURCE,
        "ours, with no bytecode": importable(unpacked) | {"PYTHONDONTWRITEBYTECODE": "1"},
        "ours": site,
    }
    results = bench.race({way: (["small_first"], ways[way]) for way in ways}, 3 * bench.runs)
    print(f"One small kernel, whose hit imports {results['ours'][0]['lines']} of our lines:")
    show_race(results)
    same_answers(results)


def project_without_import(bench):
    """Write an empty package, as importing the example would start OpenCL."""
    return bench.project(
        'files = ["k.cl"]\nlocal-sizes = [1]',
        {"k.cl": "__kernel void k(__global int *o) { *o = 1; }"},
    )
