"""What PoCL has machine code for."""

import os
import shlex
import sys
from shutil import which

import installed
import pytest
from support import KERNEL, NO_LINKER, kernel, run

from setuptools_clkernels import api
from setuptools_clkernels.compiler.drivers.pocl import archive as pocl_archive
from setuptools_clkernels.compiler.drivers.pocl import compiler as pocl
from setuptools_clkernels.compiler.drivers.pocl import shapes as pocl_shapes
from setuptools_clkernels.runtime.errors import Refused

TWO = (
    kernel(1, "a")
    + kernel(2, "b")
    + "__attribute__((reqd_work_group_size(2, 2, 1))) "
    + kernel(3, "fixed")
)


def shapes(site):
    archive = pocl_archive.parse(site.binaries()[0].read_bytes())
    return {name: archive.shapes(name) for name in archive.kernels}


def both_grids(*sizes):
    return {f"{size}-goffs0{grid}" for size in sizes for grid in ("", "-smallgrid")}


@pytest.mark.slow
def test_a_launch_is_made_only_for_the_kernel_that_lists_it(project):
    project.write({"pkg/k.cl": TWO}).table(
        'files = ["pkg/k.cl"]\nlocal-sizes = { a = [4, [2, 3]] }'
    )
    site = project.as_installed()
    assert shapes(site) == {
        "a": both_grids("4-1-1", "2-3-1"),
        "b": set(),
        "fixed": both_grids("2-2-1"),
    }
    assert site.python("show(outcome(kernels.program('k'), 'b'))").value == (2, "binary")
    # This shows that a launch which compiles does fail without `ld`.
    site.python("answer(kernels.program('k'), 'b')", env=NO_LINKER, status=None)


@pytest.mark.slow
def test_a_plain_list_serves_every_kernel_that_can_take_it(project):
    site = (
        project.write({"pkg/k.cl": TWO})
        .table('files = ["pkg/k.cl"]\nlocal-sizes = [4, 1000000]')
        .as_installed()
    )
    assert shapes(site) == {
        "a": both_grids("4-1-1"),
        "b": both_grids("4-1-1"),
        "fixed": both_grids("2-2-1"),
    }
    assert "local size [1000000, 1, 1], which is over the limit" in site.built.stderr


@pytest.mark.slow
def test_a_kernel_that_only_the_compiler_knows_to_be_missing_is_a_mistake(project):
    project.write({"pkg/k.cl": f"#if 0\n{kernel(1, 'kk')}#endif\n{kernel(2)}"})
    project.table('files = ["pkg/k.cl"]\nlocal-sizes = { kk = [4] }')
    for command in ("build", "check"):
        assert (
            'local-sizes.kk: no kernel is named "kk" (did you mean "k"?)'
            in project.cli(command, status=1).stderr
        )


@pytest.mark.slow
def test_a_kernel_may_exist_in_some_variants_only(project):
    project.write(
        {
            "pkg/k.cl": "#define JOIN(a, b) a##b\n#define NAME(n) JOIN(k, n)\n"
            + kernel("N", "NAME(N)")
        }
    )
    project.table('files = ["pkg/k.cl"]\ndefines = { N = [1, 2] }\nlocal-sizes = { k2 = [1] }')
    code = "show(outcome(kernels.program('k', ctx, {'N': 2}), 'k2'))"
    assert project.as_installed().python(code, env=NO_LINKER).value == (2, "binary")


def test_without_jit_nothing_compiles_even_if_the_cache_has_the_source(project):
    site = project.table('files = ["pkg/k.cl"]\njit = false').as_installed()
    cache = {"XDG_CACHE_HOME": site.scratch()}
    site.python("cl.Program(ctx, kernels.source('k')).build()", env=cache)
    code = "show(outcome(kernels.program('k'), size=(35, 3), local=(7, 3), global_offset=(1, 1)))"
    assert site.python(code, env=cache | NO_LINKER).value == (42, "binary")


@pytest.mark.slow
@pytest.mark.parametrize("unknown", ["FOLDER_AT.clear()", "TESTED_RELEASES = ()"])
def test_an_unknown_format_or_an_untested_release_ships_unchanged_with_a_warning(project, unknown):
    project.write({"pkg/k.cl": TWO}).table(
        'files = ["pkg/k.cl"]\njit = false\nlocal-sizes = { a = [1] }'
    )
    code = f"""
        import os
        from setuptools_clkernels import cli
        from setuptools_clkernels.runtime.drivers.pocl import archive as pocl_archive
        pocl_archive.{unknown}
        os.chdir({str(project.root)!r})
        assert cli.main(["build"]) == 0
        print(None)
    """
    built = project.python(code, prelude=False, env={"CLKERNELS_CACHE_DIR": project.scratch()})
    assert "jit = false has no effect" in built.stderr
    assert b"/program.bc" in project.binaries()[0].read_bytes()
    assert shapes(project)["b"] == {"0-0-0"}
    assert project.python("show(outcome(kernels.program('k'), 'a'))", env=NO_LINKER).value == (
        1,
        "binary",
    )


def test_a_cut_archive_is_not_edited(bundled):
    binary = bundled.binaries()[0].read_bytes()
    assert pocl_archive.parse(binary).to_bytes() == binary
    for length in (0, 10, 50, 100, len(binary) - 1):
        with pytest.raises(Refused):
            pocl_archive.parse(binary[:length])


# Gives PoCL a CPU that doesn't go with its built-in functions.
MISMATCHED_CPU = """
from setuptools_clkernels.runtime.drivers.pocl import library as pocl_library
pocl_library.patch_cpu_name = lambda device: pocl_library.set_cpu(device, "core2")
"""


@pytest.mark.parametrize("launches", ["[]", "[1]"])
def test_a_program_whose_ir_pocl_cannot_read_back_does_not_crash_its_user(project, launches):
    """PoCL 3.0 then writes such IR for this kernel, and would crash at any unlisted launch."""
    pytest.importorskip("pocl_binary_distribution")
    # The fault needs a vector that fills one register: 8 floats with AVX2, or 16 with AVX-512.
    wide = "".join(
        f"__kernel void w{n}(__global float{n} *x) {{ x[0] = fmax(x[1], x[2]); }}\n"
        for n in (8, 16)
    )
    project.write({"pkg/k.cl": wide + kernel(42), "site/sitecustomize.py": MISMATCHED_CPU})
    project.table(f'files = ["pkg/k.cl"]\nlocal-sizes = {launches}')
    site = project.as_installed(
        env={"PYTHONPATH": project.root / "site", "CLKERNELS_CACHE_DIR": project.scratch()}
    )
    assert "warning: k on" in site.built.stderr
    assert "no kernels" not in site.built.stderr
    assert not site.binaries()
    assert site.outcome() == (42, "source")


def test_a_grid_is_large_if_the_square_of_its_local_z_is(project):
    site = project.table(
        'files = ["pkg/k.cl"]\nlocal-sizes = [64, [1, 1, 256], [1, 1, 255]]'
    ).as_installed()
    assert shapes(site) == {"k": both_grids("64-1-1", "1-1-255") | {"1-1-256-goffs0"}}
    sizes = [(64,), (1, 1, 256), (1, 1, 255)]
    code = f"show([outcome(kernels.program('k'), size=size, local=size) for size in {sizes}])"
    assert site.python(code, env=NO_LINKER).value == [(42, "binary")] * 3


@pytest.mark.slow
def test_a_grid_that_is_long_only_in_z_is_small_and_is_not_run_to_learn_that(project):
    project.record(f"answer(cl.Program(ctx, {KERNEL!r}).build(), size=(1, 1, 65537), local=None)")
    project.edit(
        "kernels.recording",
        '"global 1x1x65537"',
        '"global 1x1x65537", "global 16777216x16777216", "global 4096x1x1"',
    )
    site = project.table('recordings = ["kernels.recording"]\ntimeout = 60').as_installed()
    assert "warning" not in site.built.stderr
    code = f"show(outcome(kernels.build(ctx, {KERNEL!r}), size=(1, 1, 65537), local=None))"
    assert site.python(code, env=NO_LINKER).value == (42, "binary")

    # Of the shapes for every count of cores, only this machine's reaches the disk.
    assert (
        len([shape for shape in shapes(site)["k"] if shape.endswith("-1-1-goffs0-smallgrid")]) > 4
    )
    for cores in "2", "64", "5":
        env = {"XDG_CACHE_HOME": site.scratch(), "POCL_MAX_PTHREAD_COUNT": cores} | NO_LINKER
        assert site.python(code.replace("1, 1, 65537", "4096,"), env=env).value == (42, "binary")
        assert len(list(env["XDG_CACHE_HOME"].rglob("*.so"))) == 1 or cores == "5"


@pytest.mark.slow
def test_recorded_shapes_are_bounded_and_the_tables_are_not(project, monkeypatch):
    monkeypatch.setattr(pocl_shapes, "MAX_SHAPES_OF_A_KERNEL", 4)
    project.record(f"answer(cl.Program(ctx, {KERNEL!r}).build())")
    project.edit(
        "kernels.recording",
        '"local 1x1x1"',
        ", ".join(f'"local {size}"' for size in range(1, 5001)),
    )
    project.table(
        'files = ["pkg/k.cl"]\nlocal-sizes = [[9, 9]]\nrecordings = ["kernels.recording"]'
    )
    monkeypatch.setenv("CLKERNELS_CACHE_DIR", str(project.scratch()))
    built = api.build(api.Project.read(project.root), project.bundle, api.Purpose.FOLDER)
    assert len(shapes(project)["k"] - both_grids("9-9-1")) == len(shapes(project)["k"]) - 2 == 4
    assert "pass the bound of 4 shapes" in built.warnings[0]


CRASHES_ON_ONE_SHAPE = """
import os, sys
if "[7, 1, 1]" in open(sys.argv[4] + "/request.json").read():
    os.abort()
os.execv(sys.argv[1], sys.argv[1:])
"""


@pytest.mark.slow
def test_a_launch_that_crashes_the_driver_costs_only_that_launch(project):
    project.write({"launcher.py": CRASHES_ON_ONE_SHAPE}).table(
        'files = ["pkg/k.cl"]\nlocal-sizes = [1, 7]'
    )
    built = project.cli("build", "--launcher", shlex.join([sys.executable, "launcher.py"]))
    assert "warning: k on" in built.stderr
    assert "no machine code for local size [7, 1, 1]: the worker crashed" in built.stderr
    assert shapes(project) == {"k": both_grids("1-1-1")}
    assert project.outcome(env=NO_LINKER) == (42, "binary")


# Changes what PoCL reads for its shapes: nothing, as in 1.8, or no suffix, as on macOS.
OTHER_POCL = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
char *getenv(const char *name) {
    char *value = ((char *(*)(const char *)) dlsym(RTLD_NEXT, "getenv"))(name);
    return value && !strcmp(name, "POCL_BINARY_SPECIALIZE_WG") ? SHAPES : value;
}
"""


@pytest.mark.parametrize(
    ("pocl", "jit", "warning"),
    [
        ("", "true", "unless you set jit = false"),
        ("", "false", "They run generic code"),
        ("1-1-1", "true", None),
    ],
    ids=["1.8", "1.8 without jit", "macOS"],
)
@pytest.mark.slow
def test_a_pocl_that_cannot_prepare_launches_as_asked_gets_what_it_can_use(
    project, pocl, jit, warning
):
    project.write({"shim.c": OTHER_POCL}).edit(
        "pyproject.toml", "local-sizes", f"jit = {jit}\nlocal-sizes"
    )
    run(
        "cc",
        "-shared",
        "-fPIC",
        f'-DSHAPES="{pocl}"',
        "-o",
        "shim.so",
        "shim.c",
        "-ldl",
        cwd=project.root,
    )
    site = project.as_installed(
        env={"LD_PRELOAD": project.root / "shim.so", "CLKERNELS_CACHE_DIR": project.scratch()}
    )
    if warning:
        assert "PoCL before 3.0" in site.built.stderr
        assert warning in site.built.stderr
    else:
        assert "warning" not in site.built.stderr
    assert site.outcome(env={} if (pocl, jit) == ("", "true") else NO_LINKER) == (42, "binary")


def test_a_path_in_the_archive_may_have_backslashes(bundled):
    archive = pocl_archive.parse(bundled.binaries()[0].read_bytes())
    metadata, files = archive.kernels["k"]
    archive.kernels["k"] = metadata, {path.replace("/", "\\"): files[path] for path in files}
    assert archive.shapes("k") == both_grids("1-1-1")
    edited = pocl_archive.with_shapes(archive, {"k": {"1-1-1": "1-1-1-goffs0"}})
    assert edited.shapes("k") == {"1-1-1"}


@pytest.mark.slow
def test_a_slow_kernel_that_was_never_launched_costs_only_the_generic_code(project, monkeypatch):
    """The linker computes for ever on the kernel `idle`. On `waits`, it only gets no CPU."""
    installed.skip_on_a_haswell()
    text = kernel(2, "waits") + kernel(1, "idle") + KERNEL
    project.record(f"answer(cl.Program(ctx, {text!r}).build())")
    stalls = f"""#!/bin/sh
        links() {{ name=$1; shift; [ -e plan.json ] && cat -- "$@" 2>&- | grep -q "_$name"; }}
        if links waits "$@" && mkdir {project.root}/waited; then sleep 3; fi
        if links idle "$@"; then while :; do :; done; fi
        exec {which("ld")} "$@"
    """
    (project.write({"bin/ld": stalls}).root / "bin/ld").chmod(0o755)
    monkeypatch.setenv("PATH", f"{project.root / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("CLKERNELS_CACHE_DIR", str(project.scratch()))
    monkeypatch.setattr(
        pocl.PoCL, "_kernel_seconds", lambda self, program: None if self.keeps_ir(program) else 2
    )
    shown, progress = set(), api.Progress()
    progress.started = lambda step: setattr(progress, "waiting", lambda: shown.add(str(step)))
    project.table('recordings = ["kernels.recording"]\njit = false\ntargets = ["x86-64-v3"]')
    built = api.build(
        api.Project.read(project.root), project.bundle, api.Purpose.FOLDER, progress=progress
    )
    assert [
        ("idle, which was never launched" in one, "keeps its IR" in one) for one in built.warnings
    ] == [
        (True, True),
        (True, False),
    ]
    assert any(step.endswith("(kernel idle)") for step in shown)
    assert len(project.binaries()) == 1  # none for the target, where `idle` would have no code
    monkeypatch.undo()
    assert (project.root / "waited").exists()
    code = f"it = kernels.build(ctx, {text!r}); show(outcome(it), answer(it, 'idle'))"
    assert project.python(code).value == ((42, "binary"), 1)
