"""One binary serves any `int` value of a dynamic define, and never computes anything else."""

import json
import random

import installed
import pytest
from support import NO_DEVICES, NO_LINKER, Project, kernel

from setuptools_clkernels import api
from setuptools_clkernels.compiler import dynamic
from setuptools_clkernels.plan import dynamic as planning
from setuptools_clkernels.plan.planner import make_plan
from setuptools_clkernels.runtime.declared import Variant
from setuptools_clkernels.runtime.drivers.base import Target
from setuptools_clkernels.runtime.lookup import content_for, find_choices
from setuptools_clkernels.runtime.reader import Bundle
from setuptools_clkernels.runtime.source.dynamic import MARKER, encoded, int_values

SIZED = "__kernel void k(__global int *out) { int a[M]; a[M - 1] = N; out[0] = a[M - 1] + M; }"
STRING = "#define S(x) #x\n#define XS(x) S(x)\n"
# Gives what a program computes for each of these values, and how it was obtained.
EACH = """
    def each(get, values):
        programs = [get(value) for value in values]  # all are alive at once
        origins = map(kernels.origin, programs)
        return [(answer(one), its.code, its.dynamic) for one, its in zip(programs, origins)]
"""


def warnings_of(project):
    return api.build(api.Project.read(project.root), project.bundle, api.Purpose.WHEEL).warnings


@pytest.mark.parametrize("text", ["0", "7", "-7", "2147483647", "0x10", "0X7fffffff"])
def test_a_plain_int_is_bound(text):
    assert int_values({"N": text}, ["N"]) == {"N": int(text, 0)}


@pytest.mark.parametrize(
    "text",
    [
        "7u",
        "7L",
        "1.5f",
        "2+3",
        "(7)",
        "010",
        "2147483648",
        "-2147483648",
        "0x80000000",
        "1_0",
        "٣",
    ],
)
def test_no_other_value_is(text):
    assert int_values({"N": text}, ["N"]) == {}


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("#if N > 1\n#endif\n", "a #if needs its value"),
        ("#define TWICE (2 * N)\n#if 0\n#elif TWICE\n#endif\n", "a #elif needs its value"),
        ("#pragma unroll N\n", "a #pragma needs its value"),
        (STRING + "int n = XS(N)[0];", "the # operator"),
        (STRING + "#define NAME XS(\\\n(1 + N))", "the # operator"),
        (STRING + "#define APPLY(f, x) f(x)\nint n = APPLY(XS, N)[0];", "the # operator"),
        ("#define C(x) __builtin_constant_p(x)\nint n = C(N);", "__builtin_constant_p"),
    ],
)
def test_a_use_that_would_mean_something_else_is_named_and_spares_the_others(project, text, why):
    project.write({"pkg/k.cl": f"{text}\n#if defined(M)\n{kernel('M')}#endif"})
    project.table('files = "pkg/k.cl"\ndefines = {N = 1, M = 2}\ndynamic-defines = ["N", "M"]')
    plan = make_plan(api.Project.read(project.root).config)
    (warning,) = plan.warnings
    assert "k gets no dynamic binary for N, as " in warning
    assert why in warning
    assert [template.names for template in plan.templates] == [("M",)]


def test_a_macro_that_would_change_how_the_value_is_read_is_refused(project):
    project.write({"pkg/k.cl": "#define long int\n" + kernel("N")})
    project.table('files = "pkg/k.cl"\ndefines.N = 1\ndynamic-defines = "N"')
    (warning,) = make_plan(api.Project.read(project.root).config).warnings
    assert "as the program has a macro named long" in warning


@pytest.mark.slow
def test_a_dynamic_define_that_the_table_does_not_list_may_be_optional_or_no_macro(project):
    files = {
        "required.cl": '#ifndef N\n#error "give N"\n#endif\n#define size_t uint\n'
        + kernel("N * M"),
        "optional.cl": "#ifndef N\n#define N 4\n#endif\n" + kernel("N + M"),
        "variable.cl": "__constant int N = 3;\n" + kernel("N"),
    }
    table = 'files = "*.cl"\nlocal-sizes = 1\ndynamic-defines = ["N", "M"]\n'
    project.write(files).table(table + "programs.optional.defines.M = 1\nrequire-binaries = true")
    code = """
        calls = [("required", {"M": 2, "N": 5}), ("optional", {"M": 7}), ("variable", {})]
        calls.append(("optional", {"M": 7, "N": 1}))
        show([outcome(kernels.program(name, ctx, defines)) for name, defines in calls])
    """
    assert project.as_installed().python(code).value == [(n, "binary") for n in (10, 11, 3, 8)]
    assert "ok: checked 3 programs" in project.cli("check").stderr
    project.write({"required.cl": "int a[N];"})
    assert "must have its values in defines" in project.cli("build", status=1).stderr


def test_a_name_that_no_program_has_is_pointed_out(project):
    project.table('files = "pkg/k.cl"\ndynamic-defines = ["NIMAGES"]')
    (warning,) = make_plan(api.Project.read(project.root).config).warnings
    assert "NIMAGES is a dynamic define, but no program gives it an int value" in warning


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """`k` has N as a dynamic define, and M as an array's size. `open` lists no value of N."""
    project = Project(tmp_path_factory.mktemp("dynamic") / "project")
    project.write({"k.cl": SIZED, "open.cl": kernel("N")})
    table = """
        files = "*.cl"
        local-sizes = 1
        dynamic-defines = ["N", "M"]
        require-binaries = true
        programs.k.defines = { N = [10, 20], M = 2 }
    """
    installed = project.table(table).as_installed()
    installed.project = project
    return installed


@pytest.mark.slow
def test_listed_values_keep_exact_binaries_and_other_ints_are_bound(site):
    assert "k gets no dynamic binary for M, as it is used where a constant" in site.built.stderr
    assert "dynamic native" in site.built.stdout
    assert len(site.binaries()) == 4
    code = f"""{EACH}
    declared = each(lambda n: kernels.program("k", ctx, {{"N": n}}), [10, 0, -5, 2**31 - 3, "0x10"])
    as_text = each(lambda n: kernels.build(ctx, {SIZED!r}, f"-D N={{n}} -DM=2"), [20, 77])
    show(declared, as_text, each(lambda n: kernels.program("open", ctx, {{"N": n}}), [5]))
    """
    declared, as_text, unlisted = site.python(code, env=NO_LINKER).value
    assert declared[0] == (12, "hit", {})
    assert declared[1:] == [(n + 2, "hit", {"N": n}) for n in (0, -5, 2**31 - 3, 16)]
    assert as_text == [(22, "hit", {}), (79, "hit", {"N": 77})]
    assert unlisted == [(5, "hit", {"N": 5})]


@pytest.mark.slow
def test_other_values_miss_and_are_right(site):
    code = f"""{EACH}
    found = each(lambda n: kernels.program("k", ctx, {{"N": n}}), ["7u", "010", "2+3"])
    other_m = kernels.origin(kernels.build(ctx, {SIZED!r}, "-DN=10 -DM=3"))
    twice = kernels.origin(kernels.build(ctx, {SIZED!r}, "-w -DN=5 -DN=6 -DM=2"))
    show([one[:2] for one in found], other_m.code, other_m.defines, twice.kind)
    """
    found, *others = site.python(code).value
    assert found == [(9, "no-variant"), (10, "no-variant"), (7, "no-variant")]
    assert others == ["other-number", ("M",), "source"]


@pytest.mark.slow
def test_inspect_shows_them_and_a_merge_keeps_them(site):
    (bundle,) = json.loads(site.cli("inspect", site.bundle, "--json", "--load").stdout)["bundles"]
    listed = {
        one["program"]: two["dynamic"] for one in bundle["programs"] for two in one["binaries"]
    }
    assert listed == {"k [N=10]": [], "k [N=20]": [], "k [any N]": ["N"], "open [any N]": ["N"]}
    project = site.project.copy().edit(
        "pyproject.toml", "files", f"prebuilt = '{site.bundle}'\nfiles"
    )
    merged = project.as_installed(env=NO_DEVICES)
    assert merged.outcome("'k', ctx, {'N': 5}", env=NO_LINKER) == (7, "binary")


@pytest.mark.slow
def test_a_wrong_position_in_the_manifest_is_a_miss(site):
    def shift(manifest):
        for key in manifest["dynamic"]:
            manifest["binaries"][key][0]["metadata"]["markers"][0] += 8

    copy = site.copy()
    copy.rewrite_manifest(shift)
    assert copy.outcome("'k', ctx, {'N': 5}") == (7, "source")


@pytest.mark.slow
def test_a_compiler_that_folds_the_value_gets_no_dynamic_binary(project, monkeypatch):
    """This program has the same code for both values of the proof, so only the canary can tell."""
    monkeypatch.setattr(dynamic, "_ZERO_ON_CPU", "0")
    project.write({"pkg/k.cl": kernel("N == 77")})
    project.table('files = "pkg/k.cl"\ndefines.N = 1\ndynamic-defines = "N"')
    (warning,) = [one for one in warnings_of(project) if "dynamic" in one]
    assert "k gets no dynamic binary for N, as the code of" in warning
    assert not project.manifest()["dynamic"]


# Each is a statement that mixes the defines A and B into `h`, for the work-item `i`.
USES = [
    "if (i < A) h += 3;",
    "h += A / (i + 1) + B % 7;",
    "h += (i + 100) / (A | 1);",
    "for (int j = 0; j < (A & 15); j++) h = h * 3 + j;",
    "h += A == 77 ? 5 : 9;",
    "h += sizeof(A) + (A < 1u) + (A >> 31);",
    "h += (uint)(((long)A * B) >> 20);",
    "h += min(A, B) + abs(B);",
    "h += as_uint((float)A);",
    "h += ((int4)(A, B, 1, 2) + A % 8).y;",
    "h += helper(i);",
    "switch (B & 3) { case 0: h++; case 1: h *= 7; }",
    "h -= -A % 5;",
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("embedded", []),
        ("embedded", ["--target", "x86-64-v3"]),
        ("pocl-7.1", []),
        ("pocl-3.1", ["--no-jit"]),
        ("nvidia", []),
    ],
)
def test_random_uses_and_values_give_what_source_gives(project, name, flags):
    driver, rng = installed.find(name), random.Random(f"{name}{flags}")
    statements = rng.sample(USES * 2, 16)
    text = (
        "uint helper(int i) { return (uint)B + i; }\n"
        "__kernel void k(__global uint *out) { int i = get_global_id(0); uint h = 1;\n"
        + "".join(f"h *= 31; {statement}\n" for statement in statements)
        + "out[i] = h; }"
    )
    values = [(77, 0), (-1, 2**30), *((rng.randint(-99, 99), rng.randint(0, 2**30)) for _ in "ab")]
    run = f"""
        def run(build, a, b, local=4):
            program, queue = build(f"-DB={{b}} -DA={{a}}"), cl.CommandQueue(ctx)
            out = cl.Buffer(ctx, cl.mem_flags.READ_WRITE, 32)
            cl.Kernel(program, "k")(queue, (8,), (local,), out).wait()
            cl.enqueue_copy(queue, found := np.zeros(8, np.uint32), out)
            return found.tolist()
        plain = lambda options: cl.Program(ctx, {text!r}).build(options)
    """
    project.record(f"{run}\n        run(plain, 1, 2)", env=driver.env)
    options = ["--name", "p", "--dynamic-define", "A", "--dynamic-define", "B", *flags]
    project.cli("pack", "kernels.recording", *options, env=driver.env)
    site = project.unpack(*project.root.glob("dist/*.whl"))
    site.bundle.parent.rename(site.root / "unused")
    (site.root / "_clkernels_pack_p").rename(site.bundle.parent)
    if "--target" in flags:
        site.with_only_targets()
    code = f"""{run}
        os.environ["CLKERNELS_LOAD"] = "binary"
        ours = lambda options: kernels.build(ctx, {text!r}, options)
        # The second local size was not recorded, so it runs generic code or compiles the IR.
        found = [run(ours, *pair) for pair in {values}] + [run(ours, *{values[0]}, local=2)]
        show(found, [run(plain, *pair) for pair in {values}])
    """
    ours, theirs = site.python(code, env=driver.env).value
    assert ours == [*theirs, theirs[0]]
    assert len(set(map(tuple, theirs))) == len(values)


@pytest.mark.slow
def test_a_cubin_is_bound_and_its_ptx_is_left_out(project):
    project.write({"pkg/k.cl": kernel("N")})
    project.table('files = "pkg/k.cl"\ndefines.N = 1\ndynamic-defines = "N"\ntargets = "sm_86"')
    bundle = Bundle(str(project.as_installed(env=NO_DEVICES | installed.nvidia_compiler()).bundle))
    card = {"driver": "NVIDIA", "driver version": "580.1", "compute capability": "8.6"}
    devices = [Target("card", "", {**card, "system": "linux"}, [])]
    (choice,) = find_choices(Variant(bundle, "k", {"N": 77}), devices)
    assert MARKER + encoded([77]) in content_for(bundle, *choice.binaries, *devices, choice.values)
    (key,) = bundle.manifest.dynamic
    assert [binary.tier for binary in bundle.manifest.binaries[key]] == ["cubin"]


@pytest.mark.slow
def test_a_thousand_values_leave_no_memory_behind(site):
    code = """
        import gc, tracemalloc
        def load(values):
            assert all(kernels.origin(kernels.program("open", ctx, {"N": n})).tier for n in values)
            gc.collect()
            return tracemalloc.get_traced_memory()[0]
        tracemalloc.start()
        before = load(range(50))
        show(load(range(50, 1000)) - before)
    """
    assert site.python(code).value < 50_000


@pytest.mark.slow
def test_a_listed_define_that_must_be_constant_stays_fixed_beside_an_unlisted_one(project):
    project.write({"pkg/k.cl": SIZED})
    project.table('files = "pkg/k.cl"\ndefines.M = 2\ndynamic-defines = ["M", "N"]')
    site = project.as_installed()
    assert "no dynamic binary for M, as it is used where a constant" in site.built.stderr
    assert site.outcome("'k', ctx, {'N': 5}") == (7, "binary")


def test_a_define_in_the_text_is_not_said_to_lack_a_value(project):
    project.record(f"cl.Program(ctx, {'#define N 4' + chr(10) + kernel('N')!r}).build()")
    project.table('recordings = "kernels.recording"\ndynamic-defines = "N"')
    (warning,) = make_plan(api.Project.read(project.root).config).warnings
    assert "N can't be dynamic, as it is a #define in the text of k" in warning
    assert "Only a -D option, or a value in `defines`" in warning


def test_planning_reads_a_programs_text_once_for_all_its_variants(project, monkeypatch):
    calls, judge = [], planning._why_not_dynamic
    monkeypatch.setattr(planning, "_why_not_dynamic", lambda *a: calls.append(1) or judge(*a))
    project.write({"pkg/k.cl": kernel("A + N")})
    project.table(f'files = "pkg/k.cl"\ndefines.A = {list(range(50))}\ndynamic-defines = "N"')
    assert len(make_plan(api.Project.read(project.root).config).templates) == 50
    assert len(calls) == 1


@pytest.fixture(scope="module", params=["embedded", "pocl-7.1"])
def without_ir(request, tmp_path_factory):
    slow = "__kernel void slow(__global volatile uint *x) {"
    slow += " for (int i = 0; i < 1 << 28; i++) *x *= *x + i; }"
    project = Project(tmp_path_factory.mktemp("without-ir") / "project")
    project.write({"k.cl": kernel("N") + slow})
    project.table('files = "k.cl"\ndynamic-defines = "N"\njit = false')
    env = installed.find(request.param).env
    site = project.as_installed(env=env)
    site.env = env | NO_LINKER
    return site


@pytest.mark.slow
@pytest.mark.parametrize("system", ["linux", "win32"])
def test_each_value_has_its_own_code_also_in_a_program_made_from_its_binaries(without_ir, system):
    code = f"""
        import types
        from pkg._clkernels.drivers import pocl
        pocl.sys = types.SimpleNamespace(platform={system!r})
        hits = [kernels.program("k", ctx, {{"N": n}}) for n in (5, 7, 5)]
        copies = [cl.Program(ctx, ctx.devices, hit.binaries).build() for hit in hits]
        show(list(map(outcome, hits)), list(map(answer, copies)))
    """
    hits, copies = without_ir.python(code, env=without_ir.env).value
    assert hits == [(5, "binary"), (7, "binary"), (5, "binary")]
    assert copies == [5, 7, 5]


@pytest.mark.slow
@pytest.mark.parametrize("cache", ["1", "0"])
def test_a_process_may_exit_while_a_launch_is_queued(without_ir, cache):
    code = """
        import pyopencl.array
        program, queue = kernels.program("k", ctx, {"N": 4}), cl.CommandQueue(ctx)
        x = cl.array.to_device(queue, np.zeros(1, np.uint32))
        program.slow(queue, (1,), (1,), x.data), program.k(queue, (1,), (1,), x.data)
        result, pending = x.get_async()
        show(kernels.origin(program).code)
    """
    done = without_ir.python(code, env=without_ir.env | {"POCL_KERNEL_CACHE": cache})
    assert (done.value, done.stderr) == ("hit", "")


@pytest.mark.slow
def test_processes_that_end_without_cleaning_up_share_one_folder_for_a_value(without_ir):
    cache = without_ir.scratch()
    for _ in range(3):
        code = "program = kernels.program('k', ctx, {'N': 4}); answer(program); os._exit(0)"
        without_ir.python(code, env=without_ir.env | {"POCL_CACHE_DIR": cache})
    assert len(list(cache.rglob("k.so"))) == 1
