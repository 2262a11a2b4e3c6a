"""PyPI's PoCL on a CPU that its LLVM doesn't know, and drivers that can compile nothing."""

import json
import shlex
import sys

import installed
import pytest
from support import SINE, SINE_IS_RIGHT, Project, kernel

pytestmark = pytest.mark.slow

ZEN_5 = "EPYC-Milan,family=26"  # without AVX-512, which qemu lacks


@pytest.fixture(autouse=True)
def embedded():
    pytest.importorskip("pocl_binary_distribution")


def test_builds_hits_unlisted_launches_and_the_fallback_work_under_the_emulator(project):
    emulator = installed.emulator(ZEN_5)
    site = Project(project.scratch())
    project.write({"pkg/k.cl": SINE}).table('files = ["pkg/k.cl"]\nrequire-binaries = true')
    project.cli("build", "--out", site.bundle, "--launcher", " ".join(emulator))
    (target,) = site.manifest()["devices"].values()
    assert target["identity"]["CPU target"].endswith("-generic")
    assert target["identity"]["CPU put in"] == "haswell"

    code = f"""{SINE_IS_RIGHT}
import numpy as np, pyopencl as cl
from pkg._clkernels import kernels
whole = cl.get_platforms()[0].get_devices()[0]
part = cl.Context(whole.create_sub_devices([cl.device_partition_property.EQUALLY, 1])[:1])
miss = kernels.build(part, {kernel(1)!r})
hit = kernels.program("k")
kinds = [kernels.origin(one).kind for one in (hit, miss)]
print((kinds[0], sine_is_right(hit), kinds[1], miss.kernel_names))"""
    found = site.python(code, prelude=False, python=[*emulator, sys.executable]).value
    assert found == ("binary", True, "source", "k")


# Makes the real driver, on this CPU, act as if LLVM had detected a CPU of another name.
DETECTED_AS = f"""
import os, glob, numpy as np, pyopencl as cl
from pkg._clkernels import kernels
from pkg._clkernels.drivers.pocl import library as repair
{SINE_IS_RIGHT}
device = cl.get_platforms()[0].get_devices()[0]
ctx, has_avx512 = cl.Context([device]), device.native_vector_width_float == 16
def detected_as(name):
    repair.set_cpu(device, name)
    cl.Device.version = f"OpenCL 3.0 PoCL HSTR: pthread-x86_64-unknown-linux-gnu-{{name}}"
"""


def test_the_repair_picks_the_cpu_of_the_built_ins_and_acts_nowhere_else(bundled):
    code = f"""{DETECTED_AS}
found = {{}}
for name in "generic", "znver3", "icelake-server":
    detected_as(name)
    repair.patch_cpu_name(device)
    found[name] = repair.patched_name(device)
detected_as("generic")
repair.LIBRARY = "libpocl-another.so"
repair.patch_cpu_name(device)
print((has_avx512, found, repair._current_name(device)))"""
    has_avx512, found, in_another_library = bundled.python(code, prelude=False).value
    if has_avx512:
        assert list(found.values()) == ["skylake-avx512", "skylake-avx512", None]
    else:
        assert list(found.values()) == ["haswell", None, "haswell"]
    assert in_another_library == "generic"


def test_the_repair_is_logged_once_when_it_is_made(bundled):
    code = f"""{DETECTED_AS}
import logging
logging.basicConfig(level="INFO")
detected_as("generic")
kernels.program("k", ctx), kernels.program("k", ctx)"""
    log = bundled.python(code, prelude=False).stderr
    assert log.count("INFO:clkernels:repairing PoCL 3.0 in memory") == 1


def test_on_a_zen_4_wide_built_ins_are_right_and_binaries_from_before_the_repair_miss(bundled):
    code = f"""{DETECTED_AS}
from pkg._clkernels import drivers, explain
detected_as("znver3")
unrepaired = drivers.identify(device)
fallback = kernels.build(ctx, {SINE!r})
misses = explain.differences(unrepaired, drivers.identify(device), "native")
print((sine_is_right(fallback), bool(misses) == has_avx512))"""
    assert bundled.python(code, prelude=False).value == (True, True)


def test_repaired_cpus_with_and_without_avx_512_have_their_own_cache_entries(bundled):
    code = f"""{DETECTED_AS}
counts = []
for name in "haswell", "skylake-avx512", "haswell":
    repair.set_cpu(device, name)
    cl.Program(ctx, "__kernel void k() {{}}").build()
    counts.append(len(glob.glob("pocl/kcache/*/*/program.bc")))
print(counts)"""
    assert bundled.python(code, prelude=False).value == [1, 2, 2]


BREAKS_EVERY_PROGRAM = """
import os, sys
source = os.path.join(sys.argv[4], "source.txt")
if os.path.exists(source):
    open(source, "w").write("#error unknown target CPU")
os.execv(sys.argv[1], sys.argv[1:])
"""


def test_a_driver_that_cannot_compile_an_empty_kernel_is_left_out_and_the_kernel_is_not_blamed(
    project,
):
    project.write({"launcher.py": BREAKS_EVERY_PROGRAM})
    launcher = ["--launcher", shlex.join([sys.executable, "launcher.py"])]
    env = {"CLKERNELS_CACHE_DIR": project.scratch()}
    message = project.cli("build", *launcher, env=env).stderr
    for part in (
        "left out the driver",
        "is broken",
        "can't compile an empty kernel",
        "newer PoCL",
        "unknown target CPU",
    ):
        assert part in message
    assert "does not compile" not in message
    assert project.outcome() == (42, "source")
    required = project.cli(
        "build", *launcher, env=env | {"CLKERNELS_REQUIRE_BINARIES": "1"}, status=1
    ).stderr
    assert "is broken" in required

    listed = project.cli("devices", "--json", *launcher)
    assert json.loads(listed.stdout) == []
    assert "is broken" in listed.stderr
