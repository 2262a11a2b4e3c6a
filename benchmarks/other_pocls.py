"""Builds the corpus with the fetched PoCLs, and loads it on other builds of the same releases."""

import sys

from . import corpus
from .harness import FROM_SOURCE, HERE

DRIVERS = HERE.parent / ".work/drivers"  # from .ci/install-drivers
SUITES = {"trixie": "6.0", "sid": "7.1"}


def run(bench):
    compilers = bench.fresh()
    for release in SUITES.values():
        (compilers / f"pocl-{release}").symlink_to(DRIVERS / f"compilers/pocl-{release}")
    variables = {
        "CLKERNELS_COMPILERS_DIR": compilers,
        "CLKERNELS_DEVICES": "none",
        "CLKERNELS_TARGETS": "x86-64-v3",
    }
    site = bench.install(corpus.project(bench), variables)
    for suite, release in SUITES.items():
        python = bench.fresh() / "python"
        python.write_text(
            f'#!/bin/sh\nexec "{DRIVERS / suite}/with-pocl" "{sys.executable}" "$@"\n'
        )
        python.chmod(0o755)
        there = site | {"PROBE_PYTHON": str(python), "PYOPENCL_CTX": "0"}
        print(f"conda-forge's PoCL {release} built it, and that of Debian {suite} loads it:")
        load = ["load_all", *corpus.hits(bench, there)]
        corpus.compare(bench.race({"source": (load, there | FROM_SOURCE), "ours": (load, there)}))
