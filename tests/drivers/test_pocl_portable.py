"""A target's binary serves every build of its release of PoCL, where it means the same there."""

import re
from pathlib import Path

import installed
import pytest
from support import DATA, NO_DEVICES, NO_LINKER, kernel

from setuptools_clkernels.compiler.drivers.pocl import portable
from setuptools_clkernels.runtime.drivers import rules_for
from setuptools_clkernels.runtime.drivers.base import Target


def asks(condition):
    return f"#if {condition}\n{kernel(1)}#else\n{kernel(2)}#endif\n"


PASTE = "#define JOIN(a, b) a ## b\n"
PROGRAMS = {
    "plain": "// cl_khr_subgroups and __clang_major__\n" + asks("defined(cl_khr_fp64)"),
    "prints": kernel('printf("") + 5'),
    "subgroups": asks("defined(cl_khr_subgroups)"),
    "feature": asks("defined(__opencl_c_read_write_images)"),
    "pasted": PASTE + asks("JOIN(cl_khr_, subgroups)"),
    "uses_subgroups": kernel("get_sub_group_id() + 3"),
    "has_a_global": "__global int counter = 6;\n" + kernel("++counter"),
    "version": kernel("__clang_major__"),
    "pasted_version": PASTE + kernel("JOIN(__clang_, major__)"),
    "calls_libm": kernel("1000 * __builtin_sinf(out[0] + 1.0f)"),
}
ONE_BUILD = {"version", "pasted_version", "calls_libm"}
EXTENSIONS = {
    "subgroups": "cl_khr_subgroups",
    "feature": "__opencl_c_read_write_images",
    "pasted": "cl_khr_subgroups",
    "uses_subgroups": "cl_khr_subgroups",
    "has_a_global": "__opencl_c_program_scope_global_variables",
}
BOTH_WAYS = f"""
def attempt(name):
    try:
        program = kernels.program(name, ctx)
    except cl.Error:
        return "does not compile", "source"
    return outcome(program)

found = {{name: attempt(name) for name in {list(PROGRAMS)}}}
os.environ["CLKERNELS_LOAD"] = "source"
show(found, {{name: attempt(name)[0] for name in found}})
"""


@pytest.fixture(scope="module")
def fetched(tmp_path_factory):
    """Return a function that gives the variables to build with some fetched PoCLs."""

    def variables(*releases):
        folder = tmp_path_factory.mktemp("compilers")
        for release in releases:
            (folder / f"pocl-{release}").symlink_to(installed.compilers() / f"pocl-{release}")
        return NO_DEVICES | {"CLKERNELS_COMPILERS_DIR": folder, "CLKERNELS_TARGETS": "x86-64-v3"}

    return variables


@pytest.mark.slow
def test_another_build_gives_sources_answers_and_hits_where_it_may(project, fetched):
    release, other = "7.1", "sid"  # which differ the most
    driver = installed.find(other)
    project.write({f"pkg/{name}.cl": text for name, text in PROGRAMS.items()})
    project.table('files = ["pkg/*.cl"]\nexclude = ["pkg/k.cl"]')
    site = project.as_installed(env=fetched(release))
    skipped = "uses_subgroups on x86-64-v3 (PoCL 3.0-rc2): no binary, as only other releases"
    assert skipped in site.built.stderr
    found, from_source = site.python(BOTH_WAYS, env=driver.env, python=driver.python).value
    assert {name: answer for name, (answer, _) in found.items()} == from_source

    (device,) = [one for one in installed.listed(other) if one["identity"] == driver.identity]
    lacking = {name for name, needs in EXTENSIONS.items() if needs not in device["abilities"]}
    assert {name for name, (_, kind) in found.items() if kind == "source"} == ONE_BUILD | lacking
    reason = site.reason("'version', ctx", env=driver.env, python=driver.python)
    assert "the very build of PoCL that compiled it, as the program tests __clang_major__" in reason
    assert re.search(rf"PoCL {release} \(Debian .*conda-forge\).* for 7 of 10", site.built.stdout)
    assert re.search(r"with LLVM \S+ \(conda-forge\).* for 3 of 10", site.built.stdout)


@pytest.mark.slow
def test_a_program_that_no_release_compiles_fails_the_build(project, fetched):
    project.write({"pkg/k.cl": kernel("undeclared")})
    for command in ("check", "build"):
        assert "k does not compile on" in project.cli(command, env=fetched("7.1"), status=1).stderr


FEATURES = """
queue, flags = cl.CommandQueue(ctx), cl.mem_flags
values = np.random.default_rng(0).random(256, np.float32)
given = cl.Buffer(ctx, flags.COPY_HOST_PTR, hostbuf=values)
settings = np.array((3, 1.5, 1000), np.dtype("i1,f4,i8", align=True))[()]
floats = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
image = cl.create_image(ctx, flags.READ_ONLY | flags.COPY_HOST_PTR, floats, (8, 8), hostbuf=values)
extras = dict(locals=[cl.LocalMemory(256)], constants=[given], structs=[settings], images=[image])

program, answers = kernels.program("features", ctx), {}
for one in program.all_kernels():
    result = np.zeros_like(values)
    out = cl.Buffer(ctx, flags.COPY_HOST_PTR, hostbuf=result)
    one(queue, (256,), (64,), given, out, *extras.get(one.function_name, [])).wait()
    cl.enqueue_copy(queue, result, out)
    answers[one.function_name] = result.tobytes()
show(kernels.origin(program).kind, answers)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release", "other"), [("3.1", "conda-pocl-3.1"), ("6.0", "trixie"), ("7.1", "sid")]
)
def test_the_feature_kernels_are_bit_equal_on_another_build(project, fetched, release, other):
    driver = installed.find(other)
    project.write({"features.cl": (DATA / "features.cl").read_bytes()})
    site = project.table('files = ["features.cl"]').as_installed(env=fetched(release))
    kind, ours = site.python(FEATURES, env=driver.env | NO_LINKER, python=driver.python).value
    # Source must be compiled for the same class of CPU, which only Debian's 3.1 can be told.
    driver = installed.find("pocl-3.1") if release == "3.1" else driver
    env = driver.env | {"CLKERNELS_LOAD": "source", "POCL_KERNELLIB_NAME": "avx2"}
    _, from_source = site.python(FEATURES, env=env, python=driver.python).value
    assert kind == "binary"
    assert len(ours) == 8
    assert ours == from_source


@pytest.mark.slow
def test_dynamic_and_prebuilt_binaries_serve_another_build_too(project, fetched):
    driver = installed.find("trixie")
    project.write({"pkg/k.cl": kernel("N"), "pkg/v.cl": kernel("N + __clang_major__")})
    table = 'files = ["pkg/*.cl"]\ndefines = { N = 1 }\ndynamic-defines = ["N"]\n'
    project.table(table).cli("build", "--out", "prebuilt/cpu", env=fetched("6.0"))
    site = project.table(f'{table}prebuilt = ["prebuilt/*"]').as_installed(env=NO_DEVICES)
    code = "show(*(outcome(kernels.program(name, ctx, defines={'N': 7})) for name in 'kv'))"
    dynamic, with_version = site.python(code, env=driver.env, python=driver.python).value
    assert dynamic == (7, "binary")
    assert with_version == (7 + int(driver.identity["LLVM version"].split(".")[0]), "source")


@pytest.mark.slow
def test_a_release_is_built_once_and_the_builders_same_code_is_left_out(project, fetched):
    def names(env):
        site = project.as_installed(env=env)
        assert "warning" not in site.built.stderr
        return sorted(target["name"] for target in site.manifest()["devices"].values())

    targets = ["x86-64-v3 (PoCL 3.0-rc2)", "x86-64-v3 (PoCL 7.1)"]
    env = fetched("7.1") | installed.find("pocl-7.1").env | {"CLKERNELS_DEVICES": "cpu-"}
    assert names(env | {"POCL_KERNELLIB_NAME": "avx2"}) == targets
    native, *others = names(env | {"POCL_KERNELLIB_NAME": "sse2"})
    assert native.startswith("cpu-")
    assert others == targets


@pytest.mark.slow
def test_a_pocl_that_cannot_build_a_target_is_no_gap_beside_one_that_can(project, fetched):
    env = installed.find("conda-pocl-3.1").env | fetched() | {"CLKERNELS_REQUIRE_BINARIES": "1"}
    installed.skip_on_a_haswell("conda-pocl-3.1")
    built = project.as_installed(env=env).built
    assert "warning: cannot build for x86-64-v3: PoCL 3.1 compiles only for" in built.stderr
    assert "(PyPI), any x86-64 CPU with AVX2" in built.stdout


MACROS = """
text = "#define QUOTE(...) #__VA_ARGS__\\n#define VALUE(...) QUOTE(__VA_ARGS__)\\n"
for name in open(os.environ["NAMES"]).read().split():
    value = '""' if name.startswith(("__has_", "__is_", "__building")) else f"VALUE({name})"
    text += f'#ifdef {name}\\n#pragma message("@{name}=" {value})\\n#endif\\n'
warnings.simplefilter("ignore")
program = cl.Program(ctx, text + "kernel void k() {}").build()
log = program.get_build_info(ctx.devices[0], cl.program_build_info.LOG)
show([line.partition("@")[2] for line in log.splitlines() if "@" in line])
"""


@pytest.mark.slow
def test_every_macro_in_which_real_builds_differ_is_known(bundled, tmp_path):
    release, other = "7.1", "sid"  # whose compiler is the newest
    drivers = [installed.find(f"pocl-{release}"), installed.find(other)]
    root, names = Path(installed.FOLDER, other, "root/usr"), set()
    clang = max(root.glob("lib/**/libclang-cpp.so.*"))
    names.update(re.findall(rb"\0((?:__[A-Za-z]|cl_)\w+)(?=\0)", clang.read_bytes()))
    for header in root.glob("share/pocl/include/*.h"):
        names.update(re.findall(rb"#\s*define\s+(\w+)", header.read_bytes()))
    (tmp_path / "names").write_bytes(b" ".join(one for one in names if b"__VA_" not in one))

    ours, theirs = (
        bundled.python(MACROS, env=one.env | {"NAMES": tmp_path / "names"}, python=one.python).value
        for one in drivers
    )
    differing = {macro.partition("=")[0] for macro in set(ours) ^ set(theirs)}
    assert "__clang_major__" in differing
    unknown = {name for name in differing if not portable._COMPILERS_MACRO.fullmatch(name)}
    known_otherwise = "cl_|__opencl_c_|__(BASE_)?FILE|__TIME|__DATE|__COUNTER|__LINE"
    assert [name for name in unknown if not re.match(known_otherwise, name)] == []


def pocl(version, vendor, llvm="18.1.8", cpu="-haswell", **more):
    return {
        "driver": "PoCL",
        "driver version": version,
        "LLVM version": llvm,
        "CPU target": f"cpu-x86_64-{vendor}-linux-gnu{cpu}",
        "CPU features": "AVX2",
        **more,
    }


def fits(metadata, here, extensions=()):
    built = pocl("6.0", "conda", "15.0.7", cpu="", target="x86-64-v3")
    driver, device = rules_for(built, here), Target("cpu", "", here, list(extensions))
    if driver.mismatches(built, here, "native"):
        return False
    return not driver.objection(Target("x86-64-v3", "", built, []), metadata, device)


@pytest.mark.parametrize(
    ("here", "expected"),
    [
        (pocl("6.0+debian", "pc"), True),
        (pocl("6.0", "redhat", cpu="-skylake-avx512"), True),
        (pocl("7.1", "conda", "15.0.7"), False),
        (pocl("6.0-RC1", "conda", "15.0.7"), False),
        (pocl("6.0-pre+debian", "pc"), False),
        (pocl("6.0", "pc") | {"CPU target": "cpu-x86_64-alpine-linux-musl-haswell"}, False),
        (pocl("6.0", "pc") | {"CPU target": "cpu-minimal-x86_64-pc-linux-gnu-haswell"}, False),
        (pocl("6.0", "pc") | {"CPU features": "AVX"}, False),
    ],
)
def test_only_the_same_release_on_the_same_kind_of_machine_fits(here, expected):
    assert fits({"one build": None, "extensions": {}}, here) == expected


def test_a_binary_of_an_earlier_release_of_ours_needs_its_very_build():
    assert fits({}, pocl("6.0", "conda", "15.0.7"))
    assert not fits({}, pocl("6.0", "pc", "15.0.7"))
    assert not fits({}, pocl("6.0", "conda", "18.1.8"))
    assert not fits({}, pocl("6.0+debian", "conda", "15.0.7"))


def test_an_extension_that_only_the_other_build_has_is_a_miss_too():
    metadata, here = {"one build": None, "extensions": {"cl_khr_fp16": False}}, pocl("6.0", "pc")
    assert fits(metadata, here)
    assert not fits(metadata, here, ["cl_khr_fp16"])
