"""Ways in which a hit could differ from a build from source."""

import json
from concurrent.futures import ThreadPoolExecutor

import drivers
import pytest
from support import NO_DEVICES, Project, kernel

from setuptools_clkernels.compiler.process.job import clean_environment
from setuptools_clkernels.runtime.environment import CODE_VARIABLES


@pytest.mark.parametrize("name", ["embedded", "pocl-7.1"])
def test_with_pocls_cache_off_a_program_outlives_its_twin(project, name):
    env = drivers.find(name).env
    site = project.table('files = ["pkg/k.cl"]\njit = false').as_installed(env=env)
    code = "first, second = (kernels.program('k', ctx) for _ in 'ab'); del first; show(outcome(second))"
    assert site.python(code, env=env | {"POCL_KERNEL_CACHE": "0"}).value == (42, "binary")


def test_with_pocls_cache_off_processes_do_not_delete_each_others_code(project):
    env = drivers.find("pocl-3.1").env
    site = project.as_installed(env=env)
    env = env | {"POCL_KERNEL_CACHE": "0", "POCL_CACHE_DIR": site.scratch()}
    code = "show({outcome(kernels.program('k', ctx)) for _ in range(12)})"
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda _: site.python(code, env=env).value, range(4))) == [{(42, "binary")}] * 4


@pytest.mark.parametrize(
    "marker",
    [
        {"org/__init__.py": "__path__ = __import__('pkgutil').extend_path(__path__, __name__)"},
        {"org/__init__.py": "__import__('pkg_resources').declare_namespace(__name__)"},
        {},
    ],
    ids=["pkgutil", "pkg_resources", "native"],
)
def test_a_namespace_gets_the_bundle_only_if_the_table_says_so(tmp_path, marker):
    project = Project(tmp_path / "project", "org")
    (project.root / "org/__init__.py").unlink()
    project.write({**marker, "org/a.py": "", "k.cl": kernel(1)}).table('files = ["k.cl"]')
    assert 'package: name the package that gets the bundle. "org" is a namespace' in project.backend(status=1).text
    assert "tool.clkernels.package" in project.cli("build", status=1).stderr


def test_a_table_on_the_first_line_after_a_bom_still_follows_the_live_files(project):
    project.write({"pyproject.toml": '\ufeff[tool.clkernels]\nfiles = ["pkg/k.cl"]\nlocal-sizes = [1]\n'}).cli("build")
    done = project.edit("pkg/k.cl", "42", "2").python("show(outcome(kernels.program('k', ctx)))")
    assert (done.value, done.stderr) == ((2, "source"), "")


@pytest.mark.parametrize(
    "table", ['tool.clkernels.files = ["pkg/k.cl"]', '[tool]\n"clkernels" = { files = "pkg/k.cl" }']
)
def test_any_spelling_of_the_table_follows_the_live_files(project, table):
    project.write({"pyproject.toml": table}).cli("build", env=NO_DEVICES)
    code = "from pkg._clkernels import kernels; print(repr(kernels.source('k')))"
    assert "= 2;" in project.edit("pkg/k.cl", "42", "2").python(code, prelude=False).value


def test_a_define_with_quotes_is_not_taken_for_an_option(project):
    text = kernel("sizeof(S)")
    site = project.write({"pkg/k.cl": text}).table("files = ['pkg/k.cl']\ndefines = { S = '\"12\"' }").as_installed()
    code = f"""
        options = ['-DS="12"']
        plain = answer(cl.Program(ctx, {text!r}).build(options))
        show(outcome(kernels.program("k", ctx)), outcome(kernels.build(ctx, {text!r}, options)), plain)
    """
    assert site.python(code).value == ((3, "binary"), (4, "source"), 4)


QUERIES = """
__kernel __attribute__((vec_type_hint(float4)))
void k(__global const int *restrict in, __global int *out, __local int *given) {
    __local int own[8];
    own[get_local_id(0)] = given[0] = in[0];
    barrier(CLK_LOCAL_MEM_FENCE);
    out[0] = own[1];
}
"""


@pytest.mark.parametrize("name", ["embedded", "pocl-7.1"])
def test_a_hit_answers_every_query_as_source_does(project, name):
    env = drivers.find(name).env
    project.write({"pkg/k.cl": QUERIES}).table('files = ["pkg/k.cl"]\noptions = ["-cl-kernel-arg-info"]')
    site = project.as_installed(env=env)
    code = """
        from setuptools_clkernels.compiler.drivers.opencl_worker import kernels_of
        hit, options = kernels.program("k", ctx), ["-cl-kernel-arg-info"]
        plain = cl.Program(ctx, kernels.source("k")).build(options)
        show(kernels.origin(hit).kind, *(kernels_of(one, options)[0] for one in (hit, plain)))
    """
    kind, ours, plain = site.python(code, env=env).value
    assert (kind, ours["preferred_multiple"]) == ("binary", 8)
    assert ours | {"attributes": ""} == plain | {"attributes": ""}  # which OpenCL gives only from source
    assert "warning" not in site.built.stderr


def test_a_variable_that_changes_the_drivers_code_is_a_miss(bundled):
    assert {"POCL_WORK_GROUP_METHOD", "GPU_ENABLE_WAVE32_MODE", "GPU_ENABLE_WGP_MODE"} <= set(CODE_VARIABLES)
    code = f"""
        from pkg._clkernels import MissError
        os.environ["CLKERNELS_LOAD"], missed = "binary", []
        for name in {CODE_VARIABLES}:
            os.environ[name] = "1"
            try:
                kernels.program("k", ctx)
            except MissError as error:
                missed.append(name in str(error))
            del os.environ[name]
        show(missed, outcome(kernels.program("k", ctx)))
    """
    assert bundled.python(code).value == ([True] * len(CODE_VARIABLES), (42, "binary"))
    assert bundled.outcome(env={"POCL_WORK_GROUP_METHOD": "loops"}) == (42, "source")


def test_workers_lose_those_variables_and_keep_what_a_driver_needs(monkeypatch):
    needed = {"IGC_EnableDPEmulation", "POCL_ARGS_CLANG", "POCL_CUDA_TOOLKIT_PATH", "POCL_LLVM_CPU_NAME"}
    for name in (*CODE_VARIABLES, *needed):
        monkeypatch.setenv(name, "1")
    assert clean_environment().keys() & {*CODE_VARIABLES, *needed} == needed


def test_inspect_and_the_loader_agree_on_a_recorded_program(project):
    ask = f"""
        from pkg._clkernels import MissError
        try:
            show(kernels.origin(kernels.build(ctx, {kernel(5)!r}, '-DA=1')).reason)
        except MissError as miss:
            show(str(miss).partition("is binary: ")[2])
    """
    forced = {"PYOPENCL_BUILD_OPTIONS": "-w"}
    for recorded_with in ({}, forced):
        project.record(f"cl.Program(ctx, {kernel(5)!r}).build('-DA=1')", env=recorded_with)
        site = project.table('recordings = ["kernels.recording"]').as_installed()
        for env in ({}, forced):
            (bundle,) = json.loads(site.cli("inspect", "pkg", "--json", env=env).stdout)["bundles"]
            ((here,),) = (program["here"] for program in bundle["programs"])
            assert here["hit"] == (env == recorded_with)
            assert here["reason"] == site.python(ask, env=env | {"CLKERNELS_LOAD": "binary"}).value
