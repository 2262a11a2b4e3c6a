"""Real programs from real packages: time to load them all and create their kernels."""

import json
import statistics
import sys
import zipfile

from .harness import FROM_SOURCE, HERE, show_race

CORPUS = json.loads((HERE / "corpus.json").read_text(encoding="utf-8"))
DOWNLOADS = HERE.parent / ".work" / "corpus"


def project(bench):
    """The corpus as a project. The kernels are their authors', so they are downloaded, and never committed."""
    if len(list(DOWNLOADS.glob("*.whl"))) < len(CORPUS["wheels"]):
        bench.execute([sys.executable, "-m", "pip", "download", "--no-deps", "-d", DOWNLOADS, *CORPUS["wheels"]])
    table, files = 'include-dirs = ["include"]\nrequire-binaries = true\n', {}
    for program in CORPUS["programs"]:
        table += f"[tool.clkernels.programs.{program['name']}]\n"
        table += f"sources = {json.dumps(program['sources'])}\noptions = {json.dumps(program['options'])}\n"
        files |= {f"include/{name}": "" for name in program.get("empty_headers", [])}
    root = bench.project(table, files)
    for path in DOWNLOADS.glob("*.whl"):
        with zipfile.ZipFile(path) as wheel:
            wheel.extractall(root, [name for name in wheel.namelist() if name.endswith((".cl", ".h"))])
    return root


def run(bench):
    root = project(bench)
    site = bench.install(root)
    ways = {"source, empty cache": (["load_all"], site | FROM_SOURCE), "ours": (["load_all"], site)}
    if bench.gpu:
        pyproject = root / "pyproject.toml"
        pyproject.write_text(pyproject.read_text().replace("[tool.clkernels]\n", "[tool.clkernels]\ncubin = false\n"))
        ways["PTX"] = (["load_all"], bench.install(root))
    else:
        ways["source, warm cache"] = (["load_all"], bench.warm(["load_all"], site | FROM_SOURCE))
    results = bench.race(ways)
    tiers = results["ours"][0]["tiers"]
    print(f"{len(tiers)} programs, {results['ours'][0]['kernels']} kernels, loaded as:", end=" ")
    print(", ".join(f"{tiers.count(tier)} {tier or 'source'}" for tier in dict.fromkeys(tiers)))
    show_race(results)

    def each(way):
        return [statistics.median(times) for times in zip(*(run["each"] for run in results[way]), strict=True)]

    for way in ways.keys() - {"ours"}:
        gains = [theirs / ours for theirs, ours in zip(each(way), each("ours"), strict=True)]
        print(f"  median gain of a program over {way}: {statistics.median(gains):.1f}x")
