"""Tests AMD's targets with the real runtime, which loads binaries on a simulated card.

No kernel runs, so a binary is right if it has the bytes that the card compiles from source. OLD is
ROCm 5.7, of a Debian release. NEW moves on with Debian, so tests don't depend on its version.
"""

import json
import shlex
import shutil
import sys
from pathlib import Path

import installed
import pytest
from support import DATA, NO_DEVICES, Project, kernel

from setuptools_clkernels.observe import profiles
from setuptools_clkernels.settings.targets import PROCESSORS

OLD, NEW = "amd-gpu-5.7", "amd-gpu"
# Its code shows the macros in which an offline device differs from a card, and its line numbers.
MACROS = """\
// A comment may name CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE.
__kernel void k(__global float *out, __local float *shared) {
    shared[get_local_id(0)] = sin(out[get_global_id(0)]) + __OPENCL_VERSION__ * __LINE__;
    barrier(CLK_LOCAL_MEM_FENCE);
#if __IMAGE_SUPPORT__
    out[0] = shared[1];
#else
    out[0] = -shared[2];
#endif
}
"""
CONTEXT = """
import os, pyopencl as cl
(ctx,) = [cl.Context(one.get_devices()) for one in cl.get_platforms() if "AMD" in one.name]
"""
COMPARE_WITH_SOURCE = """
from pkg._clkernels import kernels

def compare(name):
    os.environ["CLKERNELS_LOAD"] = "auto"
    ours = kernels.program(name, ctx)
    if not kernels.origin(ours).tier:
        return kernels.origin(ours).reason
    os.environ["CLKERNELS_LOAD"] = "source"
    both = ours, kernels.program(name, ctx)
    counts = [{one.function_name: one.num_args for one in each.all_kernels()} for each in both]
    assert counts[0] == counts[1]
    return "same code" if both[0].binaries == both[1].binaries else "other code"
"""


def as_card(card, release):
    folder = installed.FOLDER or installed.missing("AMD's runtime")
    return [str(Path(folder, release, "as-card")), card]


def launcher(release, card="none"):
    return ["--launcher", shlex.join(as_card(card, release))]


def build(project, release, card="none"):
    site = Project(project.scratch())
    devices = {"CLKERNELS_DEVICES": "gpu" if card != "none" else "none"}
    site.built = project.cli("build", "--out", site.bundle, *launcher(release, card), env=devices)
    return site


def run_on(site, card, release, code, env=()):
    python, variables = [*as_card(card, release), sys.executable], {"PYOPENCL_NO_CACHE": "1"}
    return site.python(CONTEXT + code, variables | dict(env), prelude=False, python=python).value


def compared(site, card, release, names=("k",), env=()):
    """Return how each program's binary compares with source, or the reason for its miss."""
    code = f"{COMPARE_WITH_SOURCE}print([compare(name) for name in {names}])"
    return run_on(site, card, release, code, env)


@pytest.fixture(scope="module")
def by_new(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("amd") / "project").write({"k.cl": MACROS})
    return build(project.table('files = ["k.cl"]\ntargets = ["amd"]'), NEW)


@pytest.fixture(scope="module")
def by_old(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("amd") / "project")
    project.write({"k.cl": MACROS, "features.cl": (DATA / "features.cl").read_text()})
    table = 'files = ["*.cl"]\ntargets = ["gfx1100", "gfx942", "gfx1201"]'
    return build(project.table(table), OLD)


@pytest.mark.slow
def test_amd_gives_each_card_the_code_that_it_would_compile(by_new):
    targets = by_new.manifest()["devices"].values()
    built = [name for name in PROCESSORS if any(one["name"] == name for one in targets)]
    assert all(name in built or name in by_new.built.stderr for name in PROCESSORS)
    machines = f"AMD {', '.join(built)}, Linux, ROCm 5.5 or later"
    summary = f"{machines}: machine code (it has not run on a card)"
    assert summary in " ".join(by_new.built.stdout.split())
    for card in ("gfx90a", "gfx942", "gfx1030", "gfx1201"):
        assert compared(by_new, card, NEW) == ["same code"], card
    assert compared(by_new, "gfx90a", NEW, env={"HSA_XNACK": "1"}) == ["other code"]


@pytest.mark.slow
def test_a_prebuilt_bundle_spares_the_wheels_own_job_the_runtime(by_new, project):
    shutil.copytree(by_new.bundle, project.root / "prebuilt")
    table = 'files = ["k.cl"]\ntargets = ["amd"]\nprebuilt = ["prebuilt"]\nrequire-binaries = true'
    site = project.write({"k.cl": MACROS}).table(table).as_installed(env=NO_DEVICES)
    assert len(site.binaries()) == len(by_new.binaries())


@pytest.mark.slow
def test_a_newer_compilers_binary_is_never_used_with_a_wrong_number_of_arguments(by_new):
    # Later compilers add a hidden argument for the size of local memory, which ROCm 5.7 counts.
    (reason,) = compared(by_new, "gfx1100", OLD)
    assert reason.startswith("the driver refused the binary")


@pytest.mark.slow
def test_an_older_compilers_binaries_load_in_both_releases(by_old):
    assert compared(by_old, "gfx1100", OLD, ["k", "features"]) == ["same code", "same code"]
    assert compared(by_old, "gfx942", OLD) == ["same code"]
    assert compared(by_old, "gfx1100", NEW) == ["other code"]


@pytest.mark.slow
def test_a_partial_work_group_is_refused_as_it_is_from_source(by_old):
    code = """
from pkg._clkernels import kernels
program, arguments = kernels.program("k", ctx), (cl.Buffer(ctx, 0, 512), cl.LocalMemory(256))
try:
    program.k(cl.CommandQueue(ctx), (100,), (64,), *arguments)
except cl.Error as error:
    print((kernels.origin(program).kind, error.code == cl.status_code.INVALID_WORK_GROUP_SIZE))
"""
    assert run_on(by_old, "gfx1100", OLD, code) == ("binary", True)


@pytest.mark.slow
def test_the_build_says_what_goes_without_a_binary(by_old):
    warnings = by_old.built.stderr
    assert "cannot build for gfx1201: this ROCm does not know that hardware" in warnings
    assert "features on gfx942, gfx942:sramecc+:xnack-: no binary, as it needs images" in warnings


@pytest.mark.slow
def test_another_processor_is_a_miss(by_old):
    (reason,) = compared(by_old, "gfx1101", OLD)
    assert 'device is "gfx1101" here and "gfx1100" in the binary' in reason


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("AMD_OCL_BUILD_OPTIONS_APPEND", "-cl-fast-relaxed-math"),
        ("GPU_ENABLE_WGP_MODE", "0"),
        ("GPU_ENABLE_WAVE32_MODE", ""),
    ],
)
def test_a_variable_that_changes_the_code_is_a_miss(by_old, variable, value):
    (reason,) = compared(by_old, "gfx1100", OLD, env={variable: value})
    assert f"{variable} is set" in reason


@pytest.mark.slow
def test_the_builders_variables_and_the_users_options_and_headers(project, monkeypatch):
    project.write({"pkg/k.cl": '#define NAME "h.h"\n#include NAME\n', "pkg/h.h": MACROS})
    project.table("""
        files = ["pkg/k.cl"]
        include-dirs = ["pkg"]
        options = ["-cl-std=CL2.0", "-cl-mad-enable"]
        targets = ["gfx1100"]
    """)
    with monkeypatch.context() as patch:
        patch.setenv("GPU_ENABLE_WAVE32_MODE", "0")
        site = build(project, OLD)
    assert compared(site, "gfx1100", OLD) == ["same code"]


@pytest.mark.slow
def test_a_program_that_only_a_card_can_compile_gets_no_binary(project):
    memory, mode = "CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE", "__amdgcn_feature_xnack__"
    exact = "-cl-fp32-correctly-rounded-divide-sqrt"
    tests_mode = f"#ifdef {mode}\n{kernel(1)}#else\n{kernel(2)}#endif\n"
    project.write({"memory.cl": kernel(memory), "mode.cl": tests_mode, "exact.cl": kernel(3)})
    project.table(f"""
        targets = ["gfx90a"]
        programs.memory = {{ sources = ["memory.cl"], options = ["-cl-std=CL2.0"] }}
        programs.mode = {{ sources = ["mode.cl"] }}
        programs.exact = {{ sources = ["exact.cl"], options = ["{exact}"] }}
    """)
    site = build(project, OLD)
    for cause in (f"cards differ in {memory}", f"cards differ in {mode}", f"compiles with {exact}"):
        assert cause in site.built.stderr
    assert len(site.binaries()) == 1  # that of "mode" for a card's usual mode
    assert compared(site, "gfx90a", OLD, ["mode"]) == ["same code"]


@pytest.mark.slow
def test_a_binary_from_a_card_serves_other_releases_and_has_its_kernels_compared(project):
    project.write({"pkg/k.cl": MACROS})
    assert compared(build(project, OLD, "gfx1100"), "gfx1100", NEW) == ["other code"]

    def as_before_0_4(manifest):
        for target in manifest["devices"].values():
            del target["identity"]["images"], target["identity"]["system"]

    site = build(project, NEW, "gfx1100")
    site.rewrite_manifest(as_before_0_4)
    assert compared(site, "gfx1100", NEW) == ["same code"]
    (reason,) = compared(site, "gfx1100", OLD)
    assert reason.startswith("the driver refused the binary")


@pytest.mark.slow
def test_a_dynamic_define_is_written_into_the_machine_code(project):
    project.write({"pkg/k.cl": kernel("N")}).table("""
        files = ["pkg/k.cl"]
        defines = { N = [1] }
        dynamic-defines = ["N"]
        targets = ["gfx1100"]
    """)
    code = """
from pkg._clkernels import kernels
program = kernels.program("k", ctx, {"N": 0x12345678})
print((kernels.origin(program).kind, bytes.fromhex("78563412") in program.binaries[0]))
"""
    assert run_on(build(project, NEW), "gfx1100", NEW, code) == ("binary", True)


@pytest.mark.slow
@pytest.mark.parametrize("card", ["gfx1100", "gfx90a", "gfx942"])
def test_a_profile_has_the_real_runtimes_limits(project, card):
    queries = ["NAME", "MAX_WORK_GROUP_SIZE", "LOCAL_MEM_SIZE", "IMAGE_SUPPORT"]
    shipped = profiles.find(card).answers
    code = f"""
(device,), kernel = ctx.devices, cl.Program(ctx, {kernel(0)!r}).build().k
found = [device.get_info(getattr(cl.device_info, query)) for query in {queries}]
for query in {list(shipped["kernel"])}:
    found.append(kernel.get_work_group_info(getattr(cl.kernel_work_group_info, query), device))
print(found)
"""
    expected = [*(shipped["device"][query] for query in queries), *shipped["kernel"].values()]
    assert run_on(project, card, OLD, code) == expected


# An application that shapes its kernel by all that the profiles differ in.
APP = f"""
(device,) = ctx.devices
probe = cl.Program(ctx, {kernel(0)!r}).build()
query = cl.kernel_work_group_info.PREFERRED_WORK_GROUP_SIZE_MULTIPLE
shape = probe.k.get_work_group_info(query, device) + device.local_mem_size + device.image_support
program = cl.Program(ctx, {kernel("N")!r}).build(f"-DN={{shape}}")
"""
OUTCOME = "print(repr(program._clkernels_origin.code))"


@pytest.mark.slow
def test_a_recording_as_amd_hits_on_cards_with_either_wavefront(project):
    project.record(APP, "--as", "amd", "--output", "amd.json", prelude=CONTEXT)
    cards = ["gfx90a", "gfx942", "gfx1030"]
    site = build(project.table(f'recordings = ["amd.json"]\ntargets = {json.dumps(cards)}'), OLD)
    code = f"from pkg._clkernels import kernels\nkernels.intercept(){APP}{OUTCOME}"
    assert [run_on(site, card, OLD, code) for card in cards] == ["hit"] * 3


@pytest.mark.slow
def test_a_pack_is_recorded_as_the_card_whose_runtime_the_launcher_shows(project):
    options = ["--name", "p", "--target", "gfx1100", *launcher(OLD)]
    project.write({"app.py": CONTEXT + APP})
    project.cli("pack", *options, "--", sys.executable, "app.py", env=NO_DEVICES)
    site = project.unpack(*project.root.glob("dist/*.whl"))
    code = f"import site\nsite.addsitedir({str(site.root)!r}){APP}{OUTCOME}"
    assert run_on(site, "gfx1100", OLD, code) == "hit"


def test_a_compile_error_names_the_users_line(project):
    project.write({"pkg/k.cl": "\n" + kernel("oops")})
    env = NO_DEVICES | {"CLKERNELS_TARGETS": "gfx1100"}
    message = project.cli("build", *launcher(OLD), env=env, status=1).stderr
    assert "does not compile on AMD's offline devices" in message
    assert "pkg/k.cl:2:" in message


def test_without_the_runtime_the_warning_has_the_remedy(project):
    env = NO_DEVICES | {"CLKERNELS_TARGETS": "amd", "OCL_ICD_VENDORS": project.scratch()}
    message = project.cli("build", env=env).stderr
    assert "warning: cannot build for amd: ROCm's OpenCL platform was not found" in message
    assert "clkernels compilers install amd" in message
