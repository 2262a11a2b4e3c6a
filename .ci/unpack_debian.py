"""Unpacks Debian's packages into a folder, for the tests that need more than our compilers."""

import argparse
import math
from pathlib import Path

from setuptools_clkernels.compiler.fetched import debian
from setuptools_clkernels.compiler.process.job import Job
from setuptools_clkernels.compiler.process.workspace import Workspace

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("suite")
parser.add_argument("packages", nargs="+")
parser.add_argument("--architecture", default="amd64")
parser.add_argument("--alone", action="store_true", help="leave out what they depend on")
arguments = parser.parse_args()

arguments.folder.mkdir(parents=True, exist_ok=True)
with Workspace() as workspace, Job(workspace, math.inf) as job:
    for file in debian.download(
        job, [arguments.suite], arguments.packages, arguments.architecture, not arguments.alone
    ):
        job.run(["dpkg", "--extract", str(file), str(arguments.folder.absolute())], "dpkg")
