"""These tests build for NVIDIA's cards with its compiler library. Few of them need a card."""

import json
import re
import shlex

import installed
import pytest
from support import DATA, NO_DEVICES, Project, kernel, run

from setuptools_clkernels.bundle.inspection import predict
from setuptools_clkernels.compiler.drivers.nvidia import ptxas
from setuptools_clkernels.compiler.drivers.nvidia.targets import NvidiaToolchain
from setuptools_clkernels.compiler.process.job import Job
from setuptools_clkernels.compiler.process.workspace import Workspace
from setuptools_clkernels.runtime.declared import Variant
from setuptools_clkernels.runtime.drivers.base import Target
from setuptools_clkernels.runtime.reader import Bundle
from setuptools_clkernels.settings.config import Config

IMAGE = (
    "__kernel void k(__write_only image2d_t out) { write_imagef(out, (int2)(0), (float4)(0.5f)); }"
)
BOTH = """__kernel void k(__read_write image2d_t x) {
    write_imagef(x, (int2)(0), read_imagef(x, (int2)(1)));
}"""


@pytest.fixture(scope="module")
def env():
    return NO_DEVICES | installed.nvidia_compiler()


@pytest.fixture(scope="module")
def site(tmp_path_factory, env):
    project = Project(tmp_path_factory.mktemp("nvidia") / "project")
    project.write({"k.cl": "__kernel void k(__global double *x) { x[0] = x[1] / 3; }"})
    return project.table(
        'files = ["k.cl"]\ntargets = ["nvidia"]\nrequire-binaries = true'
    ).as_installed(env=env)


def chosen(site, capability, driver, system="linux"):
    identity = {
        "driver": "NVIDIA",
        "driver version": driver,
        "compute capability": capability,
        "system": system,
    }
    bundle = Bundle(str(site.bundle))
    origin = predict(Variant(bundle, "k", {}), Target("card", "", identity, []))
    return f"{origin.tier} {origin.reason.split()[-1]}" if origin.tier else None


@pytest.mark.parametrize(
    ("capability", "driver", "expected"),
    [
        ("9.0", "580.65.06", "cubin sm_90"),
        ("6.1", "580.1", "cubin sm_61"),
        ("7.0", "580.1", "cubin sm_70"),
        ("8.7", "590.1", "ptx sm_60"),
        ("8.8", "590.1", "cubin sm_86"),
        ("10.3", "610.1", "cubin sm_100"),
        ("12.1", "580.1", "cubin sm_120"),
        ("11.0", "580.1", "ptx sm_60"),
        ("9.0", "575.57", "ptx sm_60"),
        ("8.6", "530.30", None),
        ("8.6", "unknown", None),
        ("6.0", "580.1", "cubin sm_60"),
        ("5.2", "580.1", None),
    ],
)
def test_which_card_gets_what(site, capability, driver, expected):
    assert chosen(site, capability, driver) == expected
    assert chosen(site, capability, driver, "win32") is None


def library_release():
    """That of the oldest library which conda-forge has, such as 535."""
    library = installed.nvidia_compiler()["CLKERNELS_NVIDIA_COMPILER"].resolve()
    return int(library.name.split(".")[2])


def test_ptx_needs_a_driver_as_new_as_the_library(site):
    assert chosen(site, "8.6", f"{library_release()}.1") == "ptx sm_60"
    assert chosen(site, "8.6", f"{library_release() - 1}.1") is None


def test_ten_cubins_and_one_ptx_with_real_doubles(site):
    cubins, (ptx,) = (list(site.bundle.glob(f"binaries/*.{suffix}")) for suffix in ("cubin", "ptx"))
    assert len({cubin.read_bytes() for cubin in cubins}) == 10
    assert all(cubin.read_bytes().startswith(b"\x7fELF") for cubin in cubins)
    assert all(
        part in ptx.read_text() for part in (".target sm_60", ".address_size 64", "div.rn.f64")
    )


@pytest.mark.slow
def test_the_build_and_inspect_end_by_saying_whom_it_serves(site):
    for output in (site.built.stdout, site.cli("inspect", "pkg").stdout):
        cubins, ptx, rest = output.splitlines()[-3:]
        assert re.fullmatch(
            r"  NVIDIA sm_60 to sm_120, Linux, driver 580 or later: machine code \(untried\), .*B",
            cubins,
        )
        assert f"sm_60 and later, Linux, driver {library_release()} or later: PTX (untried)" in ptx
        assert rest == "  all other machines: source"
    assert "no binary fits a device here" in site.cli("inspect", "pkg", "--load").stderr
    assert site.python("show(kernels.origin(kernels.program('k', ctx)).kind)").value == "source"


@pytest.mark.parametrize(
    ("target", "of_ptx"), [("sm_75", "sm_75"), ("sm_87", "sm_86"), ("sm_120", "sm_90")]
)
def test_an_architecture_gets_its_own_ptx_or_the_newest_that_the_library_knows(
    project, env, target, of_ptx
):
    cubin, ptx = project.as_installed(env=env | {"CLKERNELS_TARGETS": target}).binaries()
    assert cubin.suffix == ".cubin"
    if target == "sm_120" and library_release() >= 570:  # which knows it
        of_ptx = target
    assert f".target {of_ptx}" in ptx.read_text()


@pytest.mark.slow
def test_what_is_known_to_differ_does_not_ship(project, env):
    project.write(
        {"pkg/prints.cl": kernel('1; printf("%d", 1)'), "pkg/image.cl": IMAGE, "pkg/both.cl": BOTH}
    )
    project.record(f"cl.Program(ctx, {kernel('sizeof(S)', 'quoted')!r}).build(['-DS=\"1\"'])")
    project.table('files = ["pkg/*.cl"]\ntargets = ["sm_86"]\nrecordings = ["*.recording"]')
    site = project.as_installed(env=env)
    assert "sust.p" in site.binaries()[1].read_text()
    assert [(path.name.split("-")[0], path.suffix) for path in site.binaries()] == [
        ("image", ".cubin"),
        ("image", ".ptx"),
        ("k", ".cubin"),
        ("k", ".ptx"),
        ("prints", ".ptx"),
    ]
    assert all(cause in site.built.stderr for cause in ("printf", "__read_write images", '-DS="1"'))
    assert "__read_write images" in project.cli("check", env=env).stderr
    assert "for 2 of 5 programs" in site.built.stdout


@pytest.mark.slow
def test_recorded_programs_the_cache_and_cubin_false(project, env):
    project.record(f"cl.Program(ctx, {kernel('N')!r}).build('-DN=3')")
    project.table('recordings = ["*.recording"]\ntargets = ["sm_80"]')
    env = env | {"CLKERNELS_CACHE_DIR": project.scratch()}
    assert ["compiling" in project.cli("build", env=env).stderr for _ in "ab"] == [True, False]
    assert len(project.binaries()) == 2
    project.edit("pyproject.toml", "targets", "cubin = false\ntargets").cli("build", env=env)
    assert [path.suffix for path in project.binaries()] == [".ptx"]


@pytest.mark.parametrize("command", ["build", "check"])
def test_a_compile_error_names_the_users_file_and_line_once(project, env, command):
    project.write(
        {
            "pkg/k.cl": '\n#include "bad.h"\n' + kernel(1),
            "pkg/bad.h": "\n\nint f(void) { return oops; }",
        }
    )
    message = project.cli(command, env=env | {"CLKERNELS_TARGETS": "sm_75,sm_80"}, status=1).stderr
    assert "error: k does not compile on NVIDIA's compiler library" in message
    assert message.count("pkg/bad.h:3:") == 1


@pytest.mark.parametrize("library", ["no/such/library.so", "pyproject.toml"])
def test_without_the_library_the_message_says_how_to_get_it(project, library):
    env = NO_DEVICES | {"CLKERNELS_TARGETS": "nvidia", "CLKERNELS_NVIDIA_COMPILER": library}
    message = project.cli("build", env=env).stderr
    assert all(
        part in message
        for part in (
            "warning: cannot build for nvidia",
            "clkernels compilers install nvidia",
            library,
        )
    )
    project.cli("check", env=env | {"CLKERNELS_REQUIRE_BINARIES": "1"}, status=1)


@pytest.mark.parametrize(("release", "is_used"), [("12.9", True), ("13.5", True), ("14.0", False)])
def test_any_ptxas_up_to_cuda_13_makes_cubins_for_driver_580(
    tmp_path, monkeypatch, env, release, is_used
):
    real, renamed = shlex.quote(ptxas.find()[0]), tmp_path / "ptxas"
    renamed.write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && exec echo release {release}\nexec {real} "$@"\n'
    )
    renamed.chmod(0o755)
    monkeypatch.setattr(ptxas, "find", lambda: [str(renamed)])
    monkeypatch.setenv("CLKERNELS_NVIDIA_COMPILER", str(env["CLKERNELS_NVIDIA_COMPILER"]))
    with Workspace() as workspace, Job(workspace, 60) as job:
        compiler, *_ = NvidiaToolchain().for_targets(["sm_86"], job, Config(tmp_path))
    assert compiler.target.identity.get("cubin from driver") == ("580" if is_used else None)


def test_an_architecture_that_no_ptxas_knows_gets_ptx_and_a_warning(project, env):
    site = project.as_installed(env=env | {"CLKERNELS_TARGETS": "sm_99"})
    assert "cannot build for sm_99: only PTX can ship" in site.built.stderr
    assert [path.suffix for path in site.binaries()] == [".ptx"]


@pytest.fixture
def on_a_card():
    """Return the variables to run on a card, and those to build as if it were not there."""
    library = installed.nvidia_compiler() if installed.FOLDER else {}  # or else its driver's
    return installed.find("nvidia").env, NO_DEVICES | library


def test_on_a_card_answers_equal_those_from_source(project, on_a_card):
    gpu, env = on_a_card
    project.write({"pkg/k.cl": (DATA / "features.cl").read_text()}).table(
        'files = ["pkg/k.cl"]\ntargets = ["nvidia"]'
    )
    site, code = project.as_installed(env=env), (DATA / "features.py").read_text()
    (bundle,) = json.loads(site.cli("inspect", "pkg", "--load", "--json", env=gpu).stdout)[
        "bundles"
    ]
    assert [load["failure"] for load in bundle["loads"]] == [None, None]
    _, expected = site.python(code, env=gpu | {"CLKERNELS_LOAD": "source"}).value
    assert site.python(code, env=gpu).value == ("cubin", expected)
    for cubin in site.bundle.glob("binaries/*.cubin"):
        cubin.unlink()
    assert site.python(code, env=gpu).value == ("ptx", expected)


@pytest.mark.slow
def test_on_a_card_its_own_drivers_binary_wins(project, on_a_card):
    gpu, env = on_a_card
    site = project.as_installed(env=env | gpu | {"CLKERNELS_TARGETS": "nvidia"})
    assert re.fullmatch("loaded the cubin built for NVIDIA.*", site.reason(env=gpu))


def with_a_tree_and_a_dynamic_define(project):
    project.write(
        {"pkg/k.cl": '#define H "v.h"\n#include H\n' + kernel("V"), "pkg/v.h": "#define V 3"}
    )
    return project.write({"pkg/bound.cl": kernel("N > 1000 ? N / 7 : N")}).table("""
        files = ["pkg/k.cl"]
        programs.bound = { sources = ["pkg/bound.cl"], dynamic-defines = ["N"] }
    """)


@pytest.mark.slow
def test_a_tree_of_headers_and_a_dynamic_define_get_cubins(project, env):
    site = with_a_tree_and_a_dynamic_define(project).as_installed(
        env=env | {"CLKERNELS_TARGETS": "sm_86"}
    )
    assert "warning" not in site.built.stderr
    assert len(list(site.bundle.glob("binaries/*.cubin"))) == 2


@pytest.mark.parametrize("built", ["on the card", "for a target"])
def test_on_a_card_a_tree_of_headers_and_a_dynamic_define_are_right(project, on_a_card, built):
    gpu, env = on_a_card
    env = gpu if built == "on the card" else env | {"CLKERNELS_TARGETS": "nvidia"}
    site = with_a_tree_and_a_dynamic_define(project).as_installed(env=env)
    code = """
        bound = [kernels.program("bound", ctx, defines={"N": n}) for n in (-5, 0, 7007)]
        programs = [kernels.program("k", ctx), *bound]
        show([(answer(one), kernels.origin(one).tier) for one in programs])
    """
    assert site.python(code, env=gpu).value == [(n, "cubin") for n in (3, -5, 0, 1001)]


@pytest.mark.slow
def test_no_array_lies_at_address_0(project, env):
    project.write({"pkg/k.cl": (DATA / "edges.cl").read_text()})
    for cubin in project.as_installed(env=env | {"CLKERNELS_TARGETS": "sm_61,sm_90"}).bundle.glob(
        "binaries/*.cubin"
    ):
        (line,) = [
            line
            for line in run("readelf", "-sW", cubin).stdout.splitlines()
            if line.endswith(" TABLE")
        ]
        assert int(line.split()[1], 16) > 0


@pytest.mark.parametrize(
    ("command", "name"), [("build", "helper"), ("check", "helper"), ("check", "__popc")]
)
def test_a_function_that_is_never_defined_is_an_error(project, env, command, name):
    project.write({"pkg/k.cl": f"int {name}(int);\n" + kernel(f"{name}(out[1])")})
    message = project.cli(command, env=env | {"CLKERNELS_TARGETS": "sm_80"}, status=1).stderr
    assert f"the function {name} is called but never defined" in message


EDGES = """
queue, program, found = cl.CommandQueue(ctx), kernels.program("k", ctx), {}
for name in "null_constant", "null_local":
    out = np.array([0, 1, 0], np.int32)
    buffer = cl.Buffer(ctx, cl.mem_flags.COPY_HOST_PTR, hostbuf=out)
    cl.Kernel(program, name)(queue, (1,), (1,), buffer)
    cl.enqueue_copy(queue, out, buffer)
    assert out[0] == 1
values = np.random.default_rng(0).random(1024, np.float32)
given = cl.Buffer(ctx, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
for kind in "FLOAT", "HALF_FLOAT", "UNORM_INT8", "UNORM_INT16", "SNORM_INT8":
    pixels = cl.ImageFormat(cl.channel_order.RGBA, getattr(cl.channel_type, kind))
    image = cl.create_image(ctx, cl.mem_flags.WRITE_ONLY, pixels, (16, 16))
    out = np.zeros(4096, np.uint8)
    cl.Kernel(program, "paint")(queue, (16, 16), None, given, image)
    cl.enqueue_copy(queue, out, image, origin=(0, 0), region=(16, 16))
    assert out.any()
    found[kind] = out.tobytes()
show(kernels.origin(program).tier, found)
"""


def test_on_a_card_null_pointers_and_image_writes_are_as_from_source(project, on_a_card):
    gpu, env = on_a_card
    project.write({"pkg/k.cl": (DATA / "edges.cl").read_text()})
    site = project.as_installed(env=env | {"CLKERNELS_TARGETS": "nvidia"})
    _, expected = site.python(EDGES, env=gpu | {"CLKERNELS_LOAD": "source"}).value
    assert site.python(EDGES, env=gpu).value == ("cubin", expected)
