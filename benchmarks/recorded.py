"""Unmodified libraries that make their kernels at run time: record, build a wheel, intercept."""

from .harness import CLKERNELS, FROM_SOURCE, NO_LINKER, median, probe_command, same_answers, show_race

OTHER_SIZE = 1000
OTHER_CORE_COUNTS = (4, 10, 16, 64)


def run(bench):
    for workload in ["arrays"] if bench.gpu else ["silx", "clesperanto", "arrays"]:
        site = _recorded_wheel(bench, workload)
        usual = ["workload", workload, 128]
        print(f"{workload}, 128x128:")
        ways = {"source, empty cache": (usual, site | FROM_SOURCE), "ours": (usual, site | NO_LINKER)}
        if not bench.gpu:
            ways["source, warm cache"] = (usual, bench.warm(usual, site | FROM_SOURCE))
        results = bench.race(ways)
        show_race(results)
        same_answers(results)
        print("  {hits} programs from binaries, {misses} from source".format(**results["ours"][0]))
        if not bench.gpu:
            _other_core_counts(bench, usual, site)
            _without_jit(bench, workload)


def misses(bench):
    line = "/* one of many */ float f{0}(float x) {{ return x * {0}.0f; }} // helpers\n#define M{0} {0}\n"
    text = '#include "own.h"\n' + "".join(map(line.format, range(1150)))
    root = bench.project('files = ["k.cl"]', {"k.cl": text, "own.h": ""})
    found = bench.race({"miss": (["miss_cost", root / "k.cl"], bench.install(root))})["miss"]
    print(f"Time added to an intercepted miss, {len(text) // 1000} kB of source:")
    for case in found[0]:
        print(f"  {case:28}{median(found, case) * 1e3:9.2f} ms")


def _recorded_wheel(bench, workload, table=""):
    root = bench.project(f'recordings = ["kernels.recording"]\n{table}')
    command = probe_command("workload", workload, 128, "--plain")
    bench.execute([*CLKERNELS, "record", "--", *command], cwd=root)
    return bench.install(root)


def _other_core_counts(bench, usual, site):
    for cores in OTHER_CORE_COUNTS:
        found = bench.probe(usual, site | {"POCL_MAX_PTHREAD_COUNT": str(cores)})
        hit = found["launches"] - found["compiled"]
        print(
            f"  as if on {cores} cores: {hit} of {found['launches']} launch shapes hit, {found['misses']} programs miss"
        )


def _without_jit(bench, workload):
    site = _recorded_wheel(bench, workload, "jit = false")
    other = ["workload", workload, OTHER_SIZE, "--again"]
    source, ours = bench.probe(other, site | FROM_SOURCE), bench.probe(other, site)
    print(
        f"  jit = false, {OTHER_SIZE}x{OTHER_SIZE}: {ours['hits']} programs from binaries, {ours['misses']} from source"
    )
    print(f"    launches that compiled in programs from binaries: {ours['compiled']}")
    print(f"    first result {source['seconds'] / ours['seconds']:.1f}x sooner than cold source", end="; ")
    print(f"once running it takes {ours['again'] / source['again']:.2f}x as long", end="; ")
    print("identical answers" if source["answer"] == ours["answer"] else "THE ANSWERS DIFFER")
