"""Packs of unmodified libraries, on inputs that were not recorded."""

import json
import statistics

from .harness import CLKERNELS, FROM_SOURCE, NO_LINKER, median, probe_command, same_answers, show_race


def run(bench):
    for radius in (3, 1):  # at its default of 3, nlm2's own work is most of our time
        root, options = bench.fresh(), ["--plain", "--search", radius]
        site = _recorded_pack(bench, root, ["workload", "gputools", 128, *options])
        print(f"gputools with a search radius of {radius}, recorded at 128x128 and run at 300x200:")
        race(bench, ["workload", "gputools", "300x200", *options], site)
        _once_running(bench, ["workload", "gputools", "300x200", *options], site)

    other_type = ["workload", "gputools", "300x200", *options, "--dtype", "uint16"]
    for attempt in ("as packed", "after `record --append`"):
        traced = _trace(bench, other_type, site)
        misses = [program for program in traced["programs"] if not program["hit"]]
        print(f"gputools on uint16, {attempt}: {len(misses)} misses, {len(traced['launches'])} launches compiled")
        for miss in misses:
            print(f"  {miss['reason']}")
        if misses:
            site = _recorded_pack(bench, root, other_type, "--append")

    site = _recorded_pack(bench, bench.fresh(), ["workload", "arrays", 128, "--plain"])
    print("pyopencl's arrays, recorded at 16,384 items, and run at 60,000 as if on 10 cores:")
    race(bench, ["workload", "arrays", "300x200", "--plain"], site | {"POCL_MAX_PTHREAD_COUNT": "10"})


def race(bench, workload, site):
    results = bench.race({"source, empty cache": (workload, site | FROM_SOURCE), "ours": (workload, site | NO_LINKER)})
    show_race(results)
    same_answers(results)
    print("  {hits} programs from binaries, {misses} from source".format(**results["ours"][0]))


def _once_running(bench, workload, site):
    source, ours = (bench.probe([*workload, "--again"], site | extra)["again"] for extra in (FROM_SOURCE, {}))
    print(f"  once running it takes {ours * 1e3:.0f} ms, which is {ours / source:.2f}x as long as from source")


def startup(bench):
    root = bench.project('files = ["k.cl"]', {"k.cl": "__kernel void k(__global int *o) { *o = 1; }"})
    for name in ("one", "two", "three"):
        bench.execute([*CLKERNELS, "pack", "--name", name], cwd=root)
    ways = {"no pack": bench.environment(), "three packs": bench.environment(*(root / "dist").iterdir())}
    for code, rounds in (("pass", 40 * bench.runs), ("import pyopencl", 6 * bench.runs)):
        pairs = [[bench.timed([one["PROBE_PYTHON"], "-c", code])[0] for one in ways.values()] for _ in range(rounds)]
        bare, extra = (statistics.median(times) for times in zip(*((a, b - a) for a, b in pairs), strict=True))
        print(f"python -c '{code}': {bare * 1e3:.1f} ms, and {extra * 1e3:.2f} ms more with three packs")


def many_sizes(bench):
    """A recording must never make a start slower, however many sizes it has."""
    root = bench.fresh()
    bench.execute([*CLKERNELS, "record", "--", *probe_command("many_sizes", 5000)], cwd=root)
    seconds, done = bench.timed([*CLKERNELS, "pack", "kernels.recording", "--name", "sizes"], cwd=root)
    (pack,) = (root / "dist").iterdir()
    print(f"one kernel at 5,000 sizes: built in {seconds:.0f} s, {pack.stat().st_size / 1e3:.0f} kB", end=", ")
    print("with a warning of the bound" if "bound" in done.stderr else "WITH NO WARNING")
    site = bench.environment(pack)
    for size in (64, 3998):
        found = bench.race({way: (["many_sizes", 1, size], site | extra) for way, extra in [(0, FROM_SOURCE), (1, {})]})
        print(f"  first result at size {size}: {median(found[1]):.2f} s, against {median(found[0]):.2f} s from source")


def _recorded_pack(bench, root, workload, *options):
    bench.execute([*CLKERNELS, "record", *options, "--", *probe_command(*workload)], cwd=root)
    bench.execute([*CLKERNELS, "pack", "kernels.recording", "--name", "app-kernels", "--no-jit"], cwd=root)
    return bench.environment(*(root / "dist").iterdir())


def _trace(bench, workload, site):
    path = bench.fresh() / "trace.json"
    bench.execute([*CLKERNELS, "trace", "--json", path, "--", *probe_command(*workload, python=site["PROBE_PYTHON"])])
    return json.loads(path.read_text())
