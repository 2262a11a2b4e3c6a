"""Ways in which a hit could differ from a build from source."""

import json

import installed
import pytest
from support import NO_DEVICES, Project, kernel

from setuptools_clkernels.compiler.process.job import clean_environment

POCLS_VARIABLES = """
    BITCODE_FINALIZER EXTRA_BUILD_FLAGS FORCE_PARALLEL_OUTER_LOOP IGNORE_CL_STD WORK_GROUP_METHOD
    FULL_REPLICATION_THRESHOLD LLVM_ALWAYS_INLINE PREGION_VALUE_REMAT WILOOPS_MAX_UNROLL_COUNT
    VECTORIZER_FORCE_VECTOR_WIDTH VECTORIZER_PREFER_VECTOR_WIDTH
"""
CODE_VARIABLES = [f"POCL_{name}" for name in POCLS_VARIABLES.split()]
OTHERS_VARIABLES = ["OCLGRIND_BUILD_OPTIONS", "GPU_ENABLE_WAVE32_MODE", "AMD_OCL_BUILD_OPTIONS"]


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
    assert (
        'package: name the package that gets the bundle. "org" is a namespace'
        in project.backend(status=1).text
    )
    assert "tool.clkernels.package" in project.cli("build", status=1).stderr


def test_a_table_on_the_first_line_after_a_bom_still_follows_the_live_files(project):
    project.write(
        {"pyproject.toml": '\ufeff[tool.clkernels]\nfiles = ["pkg/k.cl"]\nlocal-sizes = [1]\n'}
    ).cli("build")
    done = project.edit("pkg/k.cl", "42", "2").python("show(outcome(kernels.program('k', ctx)))")
    assert (done.value, done.stderr) == ((2, "source"), "")


@pytest.mark.parametrize(
    "table", ['tool.clkernels.files = ["pkg/k.cl"]', '[tool]\n"clkernels" = { files = "pkg/k.cl" }']
)
def test_any_spelling_of_the_table_follows_the_live_files(project, table):
    project.write({"pyproject.toml": table}).cli("build", env=NO_DEVICES)
    code = "from pkg._clkernels import kernels; print(repr(kernels.source('k')))"
    assert "= 2;" in project.edit("pkg/k.cl", "42", "2").python(code, prelude=False).value


@pytest.mark.slow
def test_a_define_with_quotes_is_not_taken_for_an_option(project):
    text = kernel("sizeof(S)")
    site = (
        project.write({"pkg/k.cl": text})
        .table("files = ['pkg/k.cl']\ndefines = { S = '\"12\"' }")
        .as_installed()
    )
    code = f"""
        options = ['-DS="12"']
        plain = answer(cl.Program(ctx, {text!r}).build(options))
        built = kernels.build(ctx, {text!r}, options)
        show(outcome(kernels.program("k", ctx)), outcome(built), plain)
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
@pytest.mark.slow
def test_a_hit_answers_every_query_as_source_does(project, name):
    env = installed.find(name).env
    project.write({"pkg/k.cl": QUERIES}).table(
        'files = ["pkg/k.cl"]\noptions = ["-cl-kernel-arg-info"]'
    )
    site = project.as_installed(env=env)
    code = """
        from setuptools_clkernels.compiler.drivers.opencl_worker import kernels_of
        hit, options = kernels.program("k", ctx), ["-cl-kernel-arg-info"]
        plain = cl.Program(ctx, kernels.source("k")).build(options)
        show(kernels.origin(hit).kind, *(kernels_of(one, options)[0] for one in (hit, plain)))
    """
    kind, ours, plain = site.python(code, env=env).value
    assert (kind, ours["preferred_multiple"]) == ("binary", 8)
    # OpenCL gives the attributes only from source.
    assert ours | {"attributes": ""} == plain | {"attributes": ""}
    assert "warning" not in site.built.stderr


def test_a_variable_that_changes_the_drivers_code_is_a_miss(bundled):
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
    needed = {
        "POCL_ARGS_CLANG",
        "POCL_CUDA_TOOLKIT_PATH",
        "POCL_LLVM_CPU_NAME",
    }
    for name in (*CODE_VARIABLES, *OTHERS_VARIABLES, *needed):
        monkeypatch.setenv(name, "1")
    assert clean_environment().keys() & {*CODE_VARIABLES, *OTHERS_VARIABLES, *needed} == needed


@pytest.mark.slow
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


OPTIONAL = "#ifndef V\n#define V 42\n#endif\n" + kernel("V")


@pytest.mark.slow
def test_a_change_to_pyopencls_own_lists_of_options_is_a_miss(project):
    code = f"""
        def both():
            programs = kernels.program("k", ctx), kernels.build(ctx, {OPTIONAL!r})
            return {{(answer(one), kernels.origin(one).code) for one in programs}}
        cl._PLAT_BUILD_OPTIONS["Another platform"] = ["-DV=1"]
        found = [both()]
        cl._PLAT_BUILD_OPTIONS[ctx.devices[0].platform.name] = ["-DV=2"]
        found.append(both())
        cl._PLAT_BUILD_OPTIONS.clear()
        cl._DEFAULT_INCLUDE_OPTIONS.append("-DV=3")
        show(found + [both()])
    """
    found = project.write({"pkg/k.cl": OPTIONAL}).as_installed().python(code).value
    assert found == [{(42, "hit")}, {(2, "added-options")}, {(3, "added-options")}]


def test_a_kernels_program_cannot_be_built_again_and_a_hit_gives_its_bytes(project, driver):
    site = (
        project.write({"pkg/k.cl": OPTIONAL})
        .table('files = ["pkg/k.cl"]\njit = false')
        .as_installed(env=driver.env)
    )
    code = f"""
        import gc
        from pkg._clkernels import UsageError
        kernels.intercept()
        text = {OPTIONAL!r}
        for make in lambda: kernels.program("k", ctx), lambda: cl.Program(ctx, text).build():
            hit = make()
            assert kernels.origin(hit).tier
            assert hit.binary_sizes == list(map(len, hit.binaries)) != [0]
            assert answer(cl.Program(ctx, ctx.devices, hit.binaries).build()) == 42
            for borrowed in cl.Program.from_int_ptr(hit.int_ptr), cl.Kernel(hit, "k").program:
                sizes = borrowed.get_info(cl.program_info.BINARY_SIZES)
                assert sizes == list(map(len, borrowed.binaries)) != [0]
            del hit
            assert borrowed.get_info(cl.program_info.BINARIES)[0]
            try:
                assert answer(borrowed.build("-DV=2")) == 2
            except UsageError as error:
                assert "not kernel.program" in str(error) and answer(borrowed) == 42

        # The driver gives the handles of hits that are gone to programs that aren't ours.
        own = cl.Program(ctx, {kernel(7)!r}).build().binaries
        outliving = [make().k for _ in range(10)] + [make() for _ in range(10)]
        del outliving
        gc.collect()
        kept = [cl.Program(ctx, ctx.devices, own).build() for _ in range(20)]
        show({{type(one.k.program) is cl.Program and bool(one.k.program.binaries) for one in kept}})
    """
    assert site.python(code, env=driver.env).value == {True}


def test_intels_variables_that_change_its_code_are_a_miss_there(project):
    env = installed.find("intel").env
    code = """
        found = []
        for name in "CPU_TBB_NUM_WORKERS", "USE_FAST_RELAXED_MATH", "CPU_TARGET_ARCH", "LATER":
            os.environ[f"CL_CONFIG_{name}"] = "1"
            found.append(kernels.origin(kernels.program("k", ctx)).code)
            del os.environ[f"CL_CONFIG_{name}"]
        show(found)
    """
    assert (
        project.as_installed(env=env).python(code, env=env).value
        == ["hit"] + ["driver-variable"] * 3
    )


@pytest.mark.parametrize("name", ["embedded", "oclgrind", "rusticl"])
@pytest.mark.slow
def test_a_header_that_is_only_in_the_working_directory_is_as_the_driver_has_it(project, name):
    ask = "#if __has_include({})\n#define V 1\n#else\n#define V 2\n#endif\n"
    texts = [
        head + kernel("V")
        for head in (ask.format('"x.h"'), ask.format("<x.h>"), "#include <ask.h>\n")
    ]
    project.write({"x.h": "", "inc/ask.h": ask.format('"x.h"')})
    env = installed.find(name).env | {"PYOPENCL_NO_CACHE": "1"}
    builds = f"[cl.Program(ctx, text).build(['-I', 'inc']) for text in {texts}]"
    project.record(builds, env=env)
    site = project.table('recordings = ["kernels.recording"]').as_installed(env=env)
    code = f"""
        os.chdir({str(project.root)!r})
        plain = list(map(answer, {builds}))
        kernels.intercept()
        show(plain, *zip(*map(outcome, {builds})))
    """
    plain, ours, kinds = site.python(code, env=env).value
    assert list(ours) == plain
    assert kinds == ("binary",) + ("binary" if name == "embedded" else "source",) * 2


def test_a_header_in_a_folder_with_quotes_is_a_miss(project):
    text = "#if __has_include(<x.h>)\n#define V 1\n#else\n#define V 2\n#endif\n" + kernel("V")
    project.write({"pkg/k.cl": text, "my dir/x.h": ""}).table(
        'files = ["pkg/k.cl"]\ninclude-dirs = ["my dir"]'
    )
    code = f"""
        options = ["-I", '"{project.root}/my dir"']
        ours = kernels.build(ctx, {text!r}, options)
        plain = cl.Program(ctx, {text!r}).build(options)
        show(answer(ours) == answer(plain), kernels.origin(ours).reason)
    """
    is_same, reason = project.as_installed().python(code).value
    assert is_same
    assert "quotes around an -I folder" in reason


def test_an_unlisted_define_may_name_a_guard_but_not_bring_in_what_depends_on_files(project):
    project.write(
        {
            "pkg/k.cl": '#include "g.h"\n' + OPTIONAL,
            "pkg/g.h": "#ifndef G\n#define G\n#define V 7\n#endif",
        }
    )
    site = project.as_installed(env=NO_DEVICES)
    assert (
        site.outcome("'k', ctx, {'G': 1}")
        == site.outcome(env={"PYOPENCL_BUILD_OPTIONS": "-DG"})
        == (42, "source")
    )
    failed = site.python("kernels.program('k', ctx, {'G': 1, 'V': '__INCLUDE_LEVEL__'})", status=1)
    assert "too few arguments" in failed.stderr
