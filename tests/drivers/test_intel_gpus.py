"""These tests build for Intel's GPUs, and load the binaries in its real runtime.

The card is simulated, so the runtime loads binaries and creates kernels, but runs nothing.
"""

import hashlib
import json
import shlex
import sys
from pathlib import Path

import installed
import pytest
from support import DATA, NO_DEVICES, ROOT, Project, kernel

from setuptools_clkernels.bundle.inspection import predict
from setuptools_clkernels.compiler.process.job import clean_environment
from setuptools_clkernels.observe import profiles
from setuptools_clkernels.runtime.declared import Variant
from setuptools_clkernels.runtime.drivers.base import Target
from setuptools_clkernels.runtime.drivers.intel import IntelGpu
from setuptools_clkernels.runtime.reader import Bundle
from setuptools_clkernels.settings.targets import FAMILIES

# By IP version: a card's PCI id and revision.
CARDS = {
    "12.0.0": "0x9a49:1",
    "12.3.0": "0x46a6:12",
    "12.55.8": "0x56a0:8",
    "12.56.5": "0x56a5:5",
    "12.60.7": "0x0bd5:47",
    "12.70.4": "0x7d45:8",
    "12.71.4": "0x7d55:8",
    "12.74.4": "0x7d51:3",
    "20.1.0": "0xe20b:0",
    "20.4.4": "0x64a0:4",
    "30.0.4": "0xb080:4",
}
A770, A380, PONTE_VECCHIO = "12.55.8", "12.56.5", "12.60.7"
MODELS = {
    "intel-tgl": "12.0.0",
    "intel-dg2": A380,
    "intel-pvc": PONTE_VECCHIO,
    "intel-arl": "12.74.4",
    "intel-lnl": "20.4.4",
}
ON_GPU = """
import pyopencl as cl
from pkg._clkernels import drivers, kernels
(ctx,) = [cl.Context(one.get_devices()) for one in cl.get_platforms() if "Graphics" in one.name]
"""
USE = f"""{ON_GPU}
import runpy
machine_code = runpy.run_path({str(ROOT / "benchmarks/probes/elf.py")!r})["machine_code"]
found = {{"IP": drivers.identify(ctx.devices[0])["IP version"]}}
for name in kernels.names:
    try:
        ours = kernels.program(name, ctx)
    except cl.Error:
        found[name] = "fails from source too"
        continue
    source, origin = cl.Program(ctx, kernels.source(name)).build(), kernels.origin(ours)
    names = [sorted(one.function_name for one in each.all_kernels()) for each in (ours, source)]
    assert names[0] == names[1]
    is_same = machine_code(ours.binaries[0]) == machine_code(source.binaries[0]) != {{}}
    found[name] = is_same if origin.tier else origin.reason
print(found)
"""
# The compiler's metadata quotes the name "null", and has no arguments for a kernel without any.
ARGUMENTS = """
typedef struct { int a; float b[3]; } Pair;
__kernel void none(void) {}
__kernel void null(__global int *out, float4 unused) { printf("%d", *out); }
__kernel void k(__global int *out, int unused, Pair pair, __local float *shared, __global int *last)
{ *out = pair.a; }
"""


def rig(name="intel-gpu"):
    return Path(installed.FOLDER or installed.missing("Intel's GPU runtime"), name)


def as_card(ip, runtime="intel-gpu"):
    return [str(rig(runtime) / "as-card"), CARDS[ip]]


def on_card(site, ip, runtime="intel-gpu", code=USE, **variables):
    python, env = [*as_card(ip, runtime), sys.executable], {"PYOPENCL_NO_CACHE": "1", **variables}
    return site.python(code, prelude=False, python=python, env=env).value


@pytest.fixture(scope="module")
def env():
    return NO_DEVICES | {"CLKERNELS_INTEL_COMPILER": rig() / "ocloc"}


@pytest.fixture(scope="module")
def site(tmp_path_factory, env):
    project = Project(tmp_path_factory.mktemp("intel") / "project")
    project.write(
        {
            "plain.cl": kernel("sin((float) out[1]) / out[2]"),
            "features.cl": (DATA / "features.cl").read_text(),
        }
    )
    return project.table(
        'files = ["*.cl"]\ntargets = ["intel"]\nrequire-binaries = true'
    ).as_installed(env=env)


@pytest.mark.slow
@pytest.mark.parametrize("ip", CARDS)
def test_each_family_loads_the_very_code_that_its_driver_would_compile(site, ip):
    has_doubles_and_images = ip.startswith(("12.7", "20.", "30."))
    assert on_card(site, ip) == {
        "IP": ip,
        "plain": True,
        "features": has_doubles_and_images or "fails from source too",
    }


@pytest.mark.slow
def test_the_summary_says_what_goes_without_and_that_nothing_has_run(site):
    (line,) = [line for line in site.built.stderr.splitlines() if "doubles" in line]
    assert line.startswith("warning: features on intel-dg1, intel-dg2")
    lines = [line.partition(":")[0].strip() for line in site.built.stdout.splitlines()]
    families = "tgl, rkl, adl, dg1, dg2, pvc, mtl, arl, bmg, lnl (from driver 24.48)"
    assert f"Intel {families}, Linux, driver 24.45 or later" in lines
    assert "Intel ptl, Linux, driver 25.44 or later" in lines
    assert "it has not run on a card" in site.built.stdout


@pytest.mark.slow
@pytest.mark.parametrize(("driver", "fits"), [("25.40.35563", False), ("25.44.36015", True)])
def test_panther_lake_needs_driver_25_44(site, driver, fits):
    reason = reason_for(site, "plain", "intel-ptl", {"driver version": driver})
    assert ("loaded" if fits else "25.44 or later") in reason


@pytest.fixture(scope="module")
def for_dg2(tmp_path_factory, env):
    project = Project(tmp_path_factory.mktemp("dg2") / "project").write({"k.cl": ARGUMENTS})
    return project.table('files = ["k.cl"]\ntargets = ["intel-dg2"]').as_installed(env=env)


def reason_for(site, program, name, change):
    """Return why a card that differs from a target by `change` does or doesn't get its binary."""
    bundle = Bundle(str(site.bundle))
    (target,) = [one for one in bundle.manifest.targets.values() if one.name == name]
    device = Target("card", "", {**target.identity, **change}, [])
    return predict(Variant(bundle, program, {}), device).reason


def test_one_family_serves_its_cards_and_no_other(for_dg2):
    assert on_card(for_dg2, A380)["k"] is True
    assert (
        'IP version is "12.0.0" here and "12.55.8" in the binary' in on_card(for_dg2, "12.0.0")["k"]
    )


def test_a_driver_before_24_45_is_a_miss(for_dg2):
    assert "22.43" in on_card(for_dg2, A770, "intel-gpu-22")["k"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"driver version": "99.1.0"}, "loaded"),
        ({"driver version": "26.05.037020"}, "loaded"),
        ({"driver version": "24.45.31740.9"}, "loaded"),
        ({"driver version": "24.39.31294.12"}, "24.45 or later"),
        ({"driver version": "1.0.0"}, "24.45 or later"),
        ({"driver version": "unknown"}, "24.45 or later"),
        ({"system": "win32"}, "system"),
        ({"doubles": "yes"}, "doubles"),
        ({"IP version": "12.55.4"}, "IP version"),
    ],
)
def test_which_cards_and_drivers_get_a_targets_binary(for_dg2, change, reason):
    assert reason in reason_for(for_dg2, "k", "intel-dg2", change)


def test_a_binary_that_loads_with_other_arguments_is_a_miss(for_dg2):
    site = for_dg2.copy()
    report = json.loads((site.bundle / "report.json").read_text())
    ((kernels,),) = [program["kernels"].values() for program in report.values()]
    assert {one["name"]: len(one["arguments"]) for one in kernels} == {"k": 5, "none": 0, "null": 2}
    kernels[0]["arguments"].pop()
    edited = json.dumps(report).encode()
    (site.bundle / "report.json").write_bytes(edited)
    checks = {"size": len(edited), "sha256": hashlib.sha256(edited).hexdigest()}
    site.rewrite_manifest(lambda manifest: manifest["report"].update(checks))
    assert "k loads with 5 arguments" in on_card(site, A770)["k"]


@pytest.mark.parametrize(
    "variable",
    [
        "NEO_FP64_EMULATION",
        "ONEAPI_PVC_SEND_WAR_WA",
        "OverrideDefaultFP64Settings",
        "NEO_OCL_OverrideDefaultFP64Settings",
        "NEO_OCLOC_OverrideDefaultFP64Settings",
        "NEO_EnableLEO",
        "IGC_EnableDPEmulation",
        "NEOReadDebugKeys",
        "NEOREADDEBUGKEYS",
        "VISA_OPTIONS",
        "ZET_ENABLE_PROGRAM_INSTRUMENTATION",
    ],
)
def test_a_variable_that_changes_the_code_is_a_miss_and_workers_lack_it(
    for_dg2, monkeypatch, variable
):
    monkeypatch.setenv(variable, "1")
    assert f"{variable} is set" in reason_for(for_dg2, "k", "intel-dg2", {})
    assert variable not in clean_environment()


def test_variables_that_choose_cards_and_caches_are_harmless():
    variables = ["ZE_AFFINITY_MASK", "ZE_FLAT_DEVICE_HIERARCHY", "NEO_CACHE_DIR", "ONEAPI_ROOT"]
    assert not any(map(IntelGpu().changes_code, variables))


def test_emulated_doubles_are_a_miss_even_once_their_variable_is_gone(for_dg2):
    start = "import os, pyopencl as cl; cl.get_platforms(); del os.environ['NEO_FP64_EMULATION']"
    found = on_card(for_dg2, A770, code=start + USE, NEO_FP64_EMULATION="1")
    assert 'doubles is "emulated" here' in found["k"]


@pytest.mark.slow
def test_the_builders_variables_do_not_reach_the_code(project, env):
    project.write({"pkg/k.cl": kernel("sin((float) out[1]) / out[2]")})
    stray = {"ONEAPI_PVC_SEND_WAR_WA": "0", "NEO_OCLOC_OverrideDefaultFP64Settings": "0"}
    site = project.as_installed(env=env | stray | {"CLKERNELS_TARGETS": "intel-pvc"})
    assert on_card(site, PONTE_VECCHIO)["k"] is True


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release", "oldest"),
    [("1.0.0", "24.45"), ("25.40.35563.4", "24.45"), ("24.39.31294.12", "24.39.31294")],
)
def test_an_old_or_unnamed_ocloc_makes_nothing_for_panther_lake(project, env, release, oldest):
    ocloc = project.root / "ocloc"
    real = shlex.quote(str(rig() / "ocloc"))
    ocloc.write_text(f'#!/bin/sh\n[ "$1" = --version ] && exec echo {release}\nexec {real} "$@"\n')
    ocloc.chmod(0o755)
    env = env | {"CLKERNELS_INTEL_COMPILER": ocloc, "CLKERNELS_TARGETS": "intel-dg2,intel-ptl"}
    site = project.as_installed(env=env)
    assert "cannot build for intel-ptl: it needs ocloc 25.44 or later" in site.built.stderr
    assert len(site.binaries()) == 1
    old = {"driver version": "23.43.027642"}
    assert f"{oldest} or later" in reason_for(site, "k", "intel-dg2", old)


@pytest.mark.slow
def test_a_binary_that_was_built_on_an_a770_serves_an_a380(project):
    site, launcher = Project(project.scratch()), shlex.join(as_card(A770))
    project.cli(
        "build", "--out", site.bundle, "--launcher", launcher, env={"CLKERNELS_DEVICES": "gpu"}
    )
    assert on_card(site, A380)["k"] is True


@pytest.mark.slow
@pytest.mark.parametrize(("name", "ip"), {"intel": "12.71.4", **MODELS}.items())
def test_the_simulated_card_agrees_with_the_shipped_profile(for_dg2, name, ip):
    """test_published_profiles.py compares those profiles with real cards."""
    shipped = profiles.find(name).answers
    # The other values may change with Debian's release of the runtime.
    queries = ["MAX_WORK_GROUP_SIZE", "MAX_WORK_ITEM_SIZES", "MAX_NUM_SUB_GROUPS", "LOCAL_MEM_SIZE"]
    queries += ["TYPE", "VENDOR", "DOUBLE_FP_CONFIG", "IMAGE_SUPPORT"]
    code = f"""{ON_GPU}
(device,), kernel = ctx.devices, cl.Program(ctx, {kernel(1)!r}).build().k
group = cl.kernel_work_group_info
print([
    {{name: device.get_info(getattr(cl.device_info, name)) for name in {queries}}},
    {{name: kernel.get_work_group_info(getattr(group, name), device)
     for name in {list(shipped["kernel"])}}},
])
"""
    expected = [{query: shipped["device"][query] for query in queries}, shipped["kernel"]]
    assert on_card(for_dg2, ip, code=code) == expected


@pytest.mark.slow
def test_a_pack_from_one_command_hits_on_every_model(project, env):
    app = """
import pyopencl as cl
(ctx,) = [cl.Context(one.get_devices()) for one in cl.get_platforms() if "Graphics" in one.name]
(device,) = ctx.devices
shape = device.local_mem_size + device.max_work_group_size + device.image_support
shape += 2 * ("fp64" in device.extensions)
program = cl.Program(ctx, "__kernel void k(__global int *x) { *x = N; }").build(f"-DN={shape}")
"""
    site, done = packed(project, app, "intel", env)
    assert "warning" not in done.stderr
    assert done.stderr.count("] compiling") == len({ip for ips in FAMILIES.values() for ip in ips})
    code = f"{activation(site)}{app}print(repr(program._clkernels_origin.code))"
    assert [on_card(site, ip, code=code) for ip in MODELS.values()] == ["hit"] * len(MODELS)


@pytest.mark.slow
def test_a_pack_of_pyopencls_arrays_and_reductions_hits_on_an_arc(project, env):
    app = """
import numpy as np, pyopencl as cl, pyopencl.array as array
(ctx,) = [cl.Context(one.get_devices()) for one in cl.get_platforms() if "Graphics" in one.name]
values = array.empty(cl.CommandQueue(ctx), 100_000, np.float32)
total = array.sum(values + values)
"""
    site, _ = packed(project, app, "intel-dg2", env)
    code = f"""{activation(site)}
import logging, os
lookups, log = [], logging.getLogger("clkernels")
log.setLevel(logging.DEBUG)
log.addFilter(lambda record: lookups.append(record.origin.code))
{app}
print(lookups, flush=True)
os._exit(0)  # the simulated card would never finish its work
"""
    lookups = on_card(site, A770, code=code)
    assert len(lookups) >= 3
    assert set(lookups) == {"hit"}


def packed(project, app, target, env):
    arguments = ["pack", "--name", "p", "--target", target, "--", sys.executable, "app.py"]
    done = project.write({"app.py": app}).cli(*arguments, env=env)
    return project.unpack(*project.root.glob("dist/*.whl")), done


def activation(site):
    return f"import site; site.addsitedir({str(site.root)!r})"


def test_a_program_that_tests_a_macro_in_which_drivers_differ_gets_no_binary(project, env):
    macros = ["cl_khr_gl_sharing", "cl_khr_spir", "cl_khr_expect_assume", "__clang_major__"]
    project.write({f"pkg/{one}.cl": f"#ifdef {one}\n#endif\n{kernel(1)}" for one in macros})
    harmless = "// cl_khr_spir\n#ifdef cl_khr_spirv_linkonce_odr\n#endif\n"
    project.write({"pkg/k.cl": harmless + kernel(1)})
    done = project.table('files = ["pkg/*.cl"]\ntargets = ["intel-dg2"]').cli("build", env=env)
    for macro in macros:
        assert f"only the driver knows whether {macro} is defined" in done.stderr
    assert [path.name.split("-")[0] for path in project.binaries()] == ["k"]


@pytest.mark.slow
def test_a_program_with_a_tree_of_headers_hits_unless_a_header_tests_the_driver(project, env):
    program = '#define H "v.h"\n#include H\n' + kernel("V")
    project.write({"pkg/k.cl": program, "pkg/v.h": "#define V 3"})
    env = env | {"CLKERNELS_TARGETS": "intel-dg2"}
    code = ON_GPU + "print(repr(kernels.origin(kernels.program('k', ctx)).code))"
    assert on_card(project.as_installed(env=env), A770, code=code) == "hit"
    project.write({"pkg/v.h": "#ifdef cl_khr_spir\n#endif\n#define V 3"})
    assert not project.as_installed(env=env).binaries()


def test_a_compile_error_names_the_users_file_and_a_program_without_kernels_is_none(project, env):
    env = env | {"CLKERNELS_TARGETS": "intel-dg2"}
    project.write({"pkg/k.cl": "int f(void) { return 1; }"})
    assert "no kernels" in project.cli("build", env=env).stderr
    project.write({"pkg/k.cl": "\n" + kernel("oops")})
    message = project.cli("check", env=env, status=1).stderr
    assert "does not compile on Intel's offline compiler" in message
    assert "pkg/k.cl:2:" in message


@pytest.mark.parametrize(
    ("ocloc", "cause"), [("absent", "absent was not found"), ("intel-gpu-22", "is too old")]
)
def test_without_a_usable_ocloc_the_warning_has_the_remedy(project, ocloc, cause):
    path = ocloc if ocloc == "absent" else rig(ocloc) / "ocloc"
    env = NO_DEVICES | {"CLKERNELS_TARGETS": "intel", "CLKERNELS_INTEL_COMPILER": path}
    message = project.cli("build", env=env).stderr
    assert all(
        part in message
        for part in ("warning: cannot build for intel", cause, "clkernels compilers install intel")
    )
