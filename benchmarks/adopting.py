"""Adopts the plugin in published packages, by a change to pyproject.toml or by a pack alone."""

import json
import re
import shlex
import shutil
import statistics
import venv
from dataclasses import dataclass

from .harness import CLKERNELS, FROM_SOURCE, HERE, PIP, probe_command, same_answers, show_race

PLUGIN = "setuptools-clkernels[pocl]"
TABLE = '\n[tool.clkernels]\nrecord = "python {}"\nautoload = true\nrequire-binaries = true\n'
COMPYLE = "compyle==0.9.1"
COMPYLE_TABLE = """
[tool.clkernels]
package = "compyle"
record = "python examples/molecular_dynamics/md_simple.py -b opencl --tf 0.2"
autoload = true
"""
XTRACK = ["xtrack==0.120.0", "xobjects==0.8.0", "xpart==0.23.25", "mako"]


@dataclass
class Package:
    name: str
    version: str
    command: str  # Python's arguments, which name one of the package's own files
    needs: list[str]  # what that command imports
    backend: str
    kernel: str  # a file to edit
    line: str  # text in that file, which gets a comment


PACKAGES = [
    Package(
        "gratopy",
        "0.2.0a2",
        "-m pytest -q tests/test_radon.py::test_weighting",
        ["mako", "matplotlib", "pillow", "pytest", "scipy"],
        "hatchling",
        "gratopy/radon.cl",
        "__kernel void",
    ),
    Package(
        "reikna",
        "0.9.0",
        "examples/demo_fftn_with_transpose.py",
        ["funcsigs", "mako"],
        "setuptools",
        "reikna/algorithms/transpose.mako",
        "${kernel_declaration}",
    ),
]


def run(bench):
    wheels, clone = bench.fresh(), bench.fresh()
    shutil.copytree(HERE.parent / "setuptools_clkernels", clone / "setuptools_clkernels")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(HERE.parent / name, clone)
    bench.execute([*PIP, "wheel", "--no-deps", "-w", wheels, clone])
    for package in PACKAGES:
        root = adopt(bench, package)
        python, install = environment_with(bench, package.needs)
        cache = {"CLKERNELS_CACHE_DIR": bench.fresh()}
        for title in ("as published", "after an edit to a kernel"):
            dist = bench.fresh()
            build = [*PIP, "wheel", "-v", "--no-deps", "--find-links", wheels, "-w", dist, root]
            seconds, done = bench.timed(build, cache)
            compiled = (done.stdout + done.stderr).count("] compiling")
            print(f"{package.name}, {title}: built in {seconds:.0f} s, {compiled} compiled")
            bench.execute([*install, "--force-reinstall", "--no-deps", *dist.iterdir()])
            measure(bench, package, root, python)
            text = (root / package.kernel).read_text(encoding="utf-8")
            edited = text.replace(package.line, f"/* edited */ {package.line}")
            (root / package.kernel).write_text(edited, encoding="utf-8")
    unsteady_text(bench, wheels)
    large_generated_text(bench)
    cost_of_verifying(bench)


def environment_with(bench, needs):
    """Make a virtual environment. Return its Python, and the command that installs there."""
    folder = bench.fresh()
    venv.create(folder, symlinks=True)
    install = [*PIP, "--python", folder / "bin/python", "install"]
    bench.execute([*install, "pyopencl", "pocl-binary-distribution", *needs])
    return folder / "bin/python", install


def download(bench, pin):
    """Download and unpack a package's sdist, and return its folder."""
    folder, (name, version) = bench.fresh(), pin.split("==")
    bench.execute([*PIP, "download", "--no-deps", "--no-binary", name, "-d", folder, pin])
    shutil.unpack_archive(*folder.glob("*.tar.gz"), folder)
    return folder / f"{name}-{version}"


def unsteady_text(bench, wheels):
    """compyle writes its functions in a set's order, which two hash seeds may or may not share."""
    root = download(bench, COMPYLE)
    text = (root / "pyproject.toml").read_text(encoding="utf-8")
    text = text.replace("requires = [", f'requires = ["{PLUGIN}",') + COMPYLE_TABLE
    (root / "pyproject.toml").write_text(text, encoding="utf-8")
    variables, named = {"CLKERNELS_CACHE_DIR": bench.fresh(), "PYTHONHASHSEED": "random"}, set()
    build = [*PIP, "wheel", "-v", "--no-deps", "--find-links", wheels, "-w", bench.fresh(), root]
    for number in range(1, 6):
        done = bench.execute(build, variables)
        missed = re.findall(r"the program with (\w+) missed", done.stdout + done.stderr)
        print(f"compyle, build {number}: names {', '.join(missed) or 'no program'}")
        named.update(missed)
    if not named:
        raise SystemExit("no build of compyle named an unsteady program")


def large_generated_text(bench):
    """xtrack joins many headers, one of which has __FILE__ in a macro that is never used."""
    python, install = environment_with(bench, XTRACK)
    command, dist = ["--", *probe_command("drifts", python=python)], bench.fresh()
    done = bench.execute([*CLKERNELS, "pack", "--name", "drift-kernels", "-w", dist, *command])
    print(f"xtrack, a line of drifts: {done.stdout.splitlines()[-1]}")
    bench.execute([*install, *dist.iterdir()])
    bench.execute([*CLKERNELS, "trace", "--require-hits", *command])
    site = {"PROBE_PYTHON": str(python)}
    results = bench.race({"source": (["drifts"], site | FROM_SOURCE), "ours": (["drifts"], site)})
    show_race(results, "whole")
    same_answers(results)


def cost_of_verifying(bench):
    """Pack pyopencl's arrays in turn without verifying and with it, each with an empty cache."""
    pack, ratios = [*CLKERNELS, "pack", "--name", "arrays-kernels", "--no-jit"], []
    command = ["--", *probe_command("workload", "arrays", 128)]
    for _ in range(min(bench.runs, 3)):
        without, _ = bench.timed([*pack, "--no-verify", *command])
        whole, done = bench.timed([*pack, *command])
        ratios.append(whole / without)
        print(f"arrays: packed in {without:.1f} s, and with verifying in {whole:.1f} s")
    print(f"  {done.stdout.splitlines()[-1]}")
    print(f"  with verifying, packing takes {statistics.median(ratios):.2f}x as long")


def adopt(bench, package):
    """Download a package's sdist, change its pyproject.toml, and return its folder."""
    root = download(bench, f"{package.name}=={package.version}")
    path = root / "pyproject.toml"
    requires = f"requires = {json.dumps([package.backend, PLUGIN, *package.needs])}"
    if package.backend == "hatchling":
        text = path.read_text(encoding="utf-8").replace('requires = ["hatchling"]', requires)
        text += "\n[tool.hatch.build.hooks.clkernels]\n"
    else:
        text = f'[build-system]\n{requires}\nbuild-backend = "setuptools.build_meta"\n'
    path.write_text(text + TABLE.format(package.command), encoding="utf-8")
    return root


def measure(bench, package, root, python):
    """Run the package's command against the installed wheel, from binaries and from source."""
    folder = bench.fresh()
    for name in ("tests", "examples"):  # and not the package, which would hide the installed one
        if (root / name).exists():
            shutil.copytree(root / name, folder / name)
    workload = ["read_back", folder, *shlex.split(package.command)]
    report = bench.fresh() / "trace.json"
    trace = [*CLKERNELS, "trace", "--require-hits", "--json", report, "--"]
    bench.execute([*trace, *probe_command(*workload, python=python)])
    programs = json.loads(report.read_text())["programs"]
    print(f"  all {len(programs)} programs hit, and no launch compiled")
    site = {"PROBE_PYTHON": str(python)}
    results = bench.race({"source": (workload, site | FROM_SOURCE), "ours": (workload, site)})
    show_race(results, "whole")
    same_answers(results)
