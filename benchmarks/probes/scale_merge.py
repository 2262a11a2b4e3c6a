"""Times planning a project, and then a whole build that only merges its prebuilt bundles."""

import json
import sys
import time
from dataclasses import replace
from pathlib import Path

from setuptools_clkernels import build, config, prebuilt
from setuptools_clkernels.plan import make_plan

table = replace(config.load(Path(sys.argv[1])), devices=())
started = time.perf_counter()
make_plan(table)
planned = time.perf_counter()
build.build(table, Path("merged"), prebuilt.find(table, must_match=True))
print(json.dumps({"plan": planned - started, "merge": time.perf_counter() - planned}))
