"""Makes ten prebuilt bundles of a project.

Compiling 10,000 binaries would take hours, and only their number matters here. So one real binary stands
for every program, and nine made-up CPU targets stand beside the real one.
"""

import sys
from dataclasses import replace
from pathlib import Path

from setuptools_clkernels.compiler.workspace import Workspace

from setuptools_clkernels import bundle, config
from setuptools_clkernels.compiler import devices, pool
from setuptools_clkernels.compiler.cache import Cache
from setuptools_clkernels.compiler.drivers import driver_for
from setuptools_clkernels.plan import make_plan

table = config.load(Path(sys.argv[1]))
plan = make_plan(table)
with Workspace() as workspace:
    real = devices.probe(workspace)[0]
    (result,) = pool.compile_all(
        workspace, Cache(), [pool.Task(next(iter(plan.programs.values())), driver_for(real, table))]
    )
    for number in range(10):
        device = replace(real, identity={**real.identity, "CPU target": f"made-up-{number}"}) if number else real
        results = [replace(result, program=program, device=device) for program in plan.programs.values()]
        bundle.write(workspace, table.root / "prebuilt" / str(number), bundle.contents(plan, results, {}))
print("{}")
