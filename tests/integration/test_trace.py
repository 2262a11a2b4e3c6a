"""`clkernels trace`."""

import json
import re
import shutil
import sys
import textwrap

import installed
import pytest
from support import DATA, KERNEL, PRELUDE, kernel
from test_old_releases import as_the_builders_cpu

from setuptools_clkernels import api
from setuptools_clkernels.cli import main
from setuptools_clkernels.runtime.wording import kernel_names

IMPORT = "from pkg._clkernels import kernels\n"


def trace(site, code, *options, **keywords):
    site.write({"app.py": PRELUDE + textwrap.dedent(code)})
    done = site.cli(
        "trace", "--json", "trace.json", *options, "--", sys.executable, "app.py", **keywords
    )
    vars(done).update(json.loads((site.root / "trace.json").read_text()))
    return done


def line_of(site, text):
    lines = (site.root / "app.py").read_text().splitlines()
    return f"app.py:{next(number for number, line in enumerate(lines, 1) if text in line)}"


def test_it_shows_each_program_and_each_launch_that_compiled(bundled):
    site = bundled
    code = f"""{IMPORT}
hit = kernels.program("k", ctx)
answer(hit), answer(hit, size=(6,), local=(3,)), answer(hit, size=(6,), local=(3,))
kernels.program("k", ctx, {{"UNLISTED": 1}})
with kernels.intercept():
    cl.Program(ctx, kernels.source("k")).build()
    cl.Program(ctx, {kernel(1, "fresh")!r}).build()
"""
    done = trace(site, code, "--require-hits", status=1)
    assert [(one["kernels"], one["hit"]) for one in done.programs] == [
        (["k"], True),
        (["k"], False),
        (["k"], True),
        (["fresh"], False),
    ]
    for program, mark in zip(
        done.programs, ["hit = ", "UNLISTED", "kernels.source", "fresh"], strict=True
    ):
        assert program.keys() == {"kernels", "hit", "code", "reason", "caller", "seconds"}
        assert program["caller"].endswith(line_of(site, mark))
        assert program["seconds"] > 0
        assert program["reason"] in " ".join(done.stdout.split())
    assert "no variant k [UNLISTED=1]" in done.programs[1]["reason"]
    assert "no program with this text" in done.programs[3]["reason"]
    assert [one["code"] for one in done.programs] == ["hit", "no-variant", "hit", "no-program"]
    ((launch),) = done.launches
    assert launch.pop("seconds") > 0
    assert launch == {"kernel": "k", "shape": "3-1-1-goffs0-smallgrid"}
    assert "2 hits, 2 misses, and 1 launch that compiled. Time lost:" in done.stdout
    assert "INFO" not in done.stderr
    assert "jit = false" in done.stdout
    assert done.stdout.splitlines()[-1] == '    record = ["python app.py"]'
    assert max(map(len, done.stdout.splitlines())) <= 150


def test_hits_alone_pass_and_the_applications_log_is_as_before(bundled):
    code = (
        IMPORT
        + "import logging; logging.basicConfig(level='INFO'); answer(kernels.program('k', ctx))"
    )
    done = trace(bundled, code, "--require-hits")
    assert done.stdout.splitlines()[-1] == "1 hit, 0 misses. Nothing compiled, so no time was lost."
    assert "clkernels" not in done.stderr


@pytest.mark.slow
def test_without_a_bundle_in_a_child_process_of_a_command_that_fails(project):
    env = installed.find("pocl-7.1").env
    child = (
        PRELUDE + f"answer(cl.Program(ctx, {KERNEL!r}).build(), size=np.array([64]), local=None)"
    )
    code = f"import subprocess; subprocess.run([sys.executable, '-c', {child!r}], check=True)"
    code += "; sys.exit(3)"
    done = trace(project, code, env=env, status=3)
    assert [(one["kernels"], one["hit"]) for one in done.programs] == [(["k"], False)]
    assert [one["kernel"] for one in done.launches] == ["k"]
    assert "clkernels pack" in done.stdout.splitlines()[-1]


def test_it_says_that_a_program_depends_on_the_data_and_shows_the_callers_own_line(bundled):
    loopy = (
        "__kernel void __attribute__ ((reqd_work_group_size(1, 1, 1))) made(__global int *out) {}"
    )
    macro = "#define KERNEL_NAME real\n" + kernel("get_local_id(0)", "KERNEL_NAME")
    library = "import pyopencl as cl\ndef build(*args): cl.Program(*args).build()"
    bundled.write({"site-packages/library.py": library})
    code = f"""{IMPORT}sys.path.append("site-packages"); import library; kernels.intercept()
library.build(ctx, {kernel(43)!r})
library.build(ctx, {loopy!r})
library.build(ctx, {macro!r})
"""
    done = trace(bundled, code)
    assert [one["code"] for one in done.programs] == ["other-number", "no-program", "no-program"]
    assert done.programs[0]["caller"].endswith(line_of(bundled, "= 43"))
    assert "(kernel made)" in done.programs[1]["reason"]
    assert done.programs[2]["kernels"] == ["real"]
    assert "(kernel real)" in done.programs[2]["reason"]
    assert "depends on the data" in done.stdout


def test_kernels_are_named_through_pyopencls_macros():
    assert kernel_names(
        "WITHIN_KERNEL void helper() {}\nKERNEL\nREQD_WG_SIZE(N, 1, 1)\nvoid scan() {}"
    ) == ["scan"]


def test_a_build_that_no_bundle_is_asked_for_is_not_sent_to_pack_again(bundled):
    code = f"""{IMPORT}kernels.intercept()
program = cl.Program(ctx, {KERNEL!r})
program.devices
program.build()
program.build("-w")
"""
    done = trace(bundled, code)
    queried, rebuilt = (one["reason"] for one in done.programs)
    assert re.search(f"queried before its build, at .*{line_of(bundled, 'program.dev')}", queried)
    assert "built or compiled before" in rebuilt
    assert "after `build`" in done.stdout
    assert "clkernels pack" not in done.stdout


# This builds a program as a library in C does, with the functions of pyopencl's own ICD loader.
FROM_C = f"""
import ctypes
library, text = ctypes.CDLL(cl._cl.__file__), ctypes.c_char_p({kernel(7, "from_c").encode()!r})
library.clCreateProgramWithSource.restype = ctypes.c_void_p
context = ctypes.c_void_p(ctx.int_ptr)
made = library.clCreateProgramWithSource(context, 1, ctypes.byref(text), None, None)
assert library.clBuildProgram(ctypes.c_void_p(made), 0, None, None, None, None) == 0
"""


@pytest.mark.parametrize("pocl", ["embedded", pytest.param("pocl-7.1", marks=pytest.mark.slow)])
def test_programs_that_pocl_compiled_but_not_through_pyopencl_are_reported(project, pocl):
    env = installed.find(pocl).env
    code = f"""{FROM_C}
cl.Program(ctx, {KERNEL.encode()!r}).build()
cl.link_program(ctx, [cl.Program(ctx, {kernel(1)!r} + "// \\N{{DEGREE SIGN}}").compile()])"""
    done = trace(project, code, "--require-hits", env=env, status=1)
    assert [one["code"] for one in done.programs] == ["no-bundle", "no-key", "not-pyopencl"]
    assert done.programs[2]["kernels"] == ["from_c"]
    assert done.programs[2]["seconds"] > 0
    assert "calls OpenCL from C or C++" in done.stdout
    if pocl == "embedded":
        said = project.cli("record", "--", sys.executable, "app.py", env=env).stderr
        assert "compiled 1 program that pyopencl did not build, with the kernels from_c" in said
        assert "calls OpenCL from C or C++" in said


def test_each_drivers_cache_is_empty_or_off(capfd, monkeypatch):
    monkeypatch.delenv("CUDA_CACHE_DISABLE", raising=False)
    code = """import os
assert not os.path.exists(os.environ["CUDA_CACHE_PATH"]) and "CUDA_CACHE_DISABLE" not in os.environ
names = "MESA_SHADER_CACHE_DISABLE", "AMD_COMGR_CACHE", "NEO_CACHE_PERSISTENT"
print(*map(os.environ.get, names))"""
    assert api.trace(api.Command([sys.executable, "-c", code])).ending.status == 0
    assert capfd.readouterr().out == "true 0 0\n"


def test_a_command_without_opencl_and_a_json_file_that_cannot_be_written(capsys):
    assert main(["trace", "--", "true"]) == 0
    assert "built no OpenCL program" in capsys.readouterr().err
    assert main(["trace", "--require-hits", "--", "true"]) == 1
    assert main(["trace", "--json", "no/such/file", "--", "true"]) == 1
    assert "cannot write" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["devices", "trace -- true", "record -- true"])
def test_a_home_that_cannot_be_written_is_named_with_its_remedy(
    tmp_path, monkeypatch, capsys, command
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/dev/null/home")
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.delenv("CLKERNELS_CACHE_DIR")
    assert main(command.split()) == 0
    message = capsys.readouterr().err
    assert "can't write its cache folder /dev/null/home/.cache/pocl" in message
    assert "Set XDG_CACHE_HOME" in message


@pytest.mark.slow
def test_installed_packs_of_earlier_releases_report_their_hits_at_the_users_line(project):
    pytest.importorskip("pocl_binary_distribution")
    for path in DATA.glob("release-*/*.whl"):
        shutil.unpack_archive(path, project.root / "packs", "zip")
    code = f"""import site; site.addsitedir("packs")
{PRELUDE}{as_the_builders_cpu("release-0.3", "_clkernels_pack_pack_of_0_3._clkernels")}
(simulator,) = [cl.Context(one.get_devices()) for one in cl.get_platforms() if "grind" in one.name]
cl.Program(ctx, {kernel(7)!r}).build()  # of 0.2
cl.Program(simulator, {kernel(3)!r}).build()  # of 0.3
cl.Program(ctx, {kernel("N")!r}).build("-DN=4")  # of 0.4
cl.Program(ctx, {kernel(1, "new")!r}).build()  # of none
"""
    command = ["trace", "--json", "trace.json", "--", sys.executable, "app.py"]
    project.write({"app.py": code}).cli(*command, env=installed.variables("oclgrind"))
    programs = json.loads((project.root / "trace.json").read_text())["programs"]
    assert [one["hit"] for one in programs] == [True, True, True, False]
    for program, mark in zip(programs, ["of 0.2", "of 0.3", "of 0.4", "of none"], strict=True):
        assert program["caller"].endswith(line_of(project, mark))
