"""What PoCL has machine code for."""

import pytest
from support import NO_LINKER, kernel

from setuptools_clkernels.compiler.drivers import pocl_archive
from setuptools_clkernels.runtime.pocl_header import UnknownFormat

TWO = kernel(1, "a") + kernel(2, "b") + "__attribute__((reqd_work_group_size(2, 2, 1))) " + kernel(3, "fixed")


def shapes(site):
    archive = pocl_archive.parse(site.binaries()[0].read_bytes())
    return {name: archive.shapes(name) for name in archive.kernels}


def both_grids(*sizes):
    return {f"{size}-goffs0{grid}" for size in sizes for grid in ("", "-smallgrid")}


def test_a_launch_is_made_only_for_the_kernel_that_lists_it(project):
    project.write({"pkg/k.cl": TWO}).table('files = ["pkg/k.cl"]\nlocal-sizes = { a = [4, [2, 3]] }')
    site = project.as_installed()
    assert shapes(site) == {"a": both_grids("4-1-1", "2-3-1"), "b": set(), "fixed": both_grids("2-2-1")}
    assert site.python("show(outcome(kernels.program('k'), 'b'))").value == (2, "binary")
    site.python("answer(kernels.program('k'), 'b')", env=NO_LINKER, status=None)  # so the test of `ld` is a real one


def test_a_plain_list_serves_every_kernel_that_can_take_it(project):
    site = project.write({"pkg/k.cl": TWO}).table('files = ["pkg/k.cl"]\nlocal-sizes = [4, 1000000]').as_installed()
    assert shapes(site) == {"a": both_grids("4-1-1"), "b": both_grids("4-1-1"), "fixed": both_grids("2-2-1")}
    assert "local size [1000000, 1, 1], which is over the limit" in site.built.stderr


def test_a_kernel_that_only_the_compiler_knows_to_be_missing_is_a_mistake(project):
    project.write({"pkg/k.cl": f"#if 0\n{kernel(1, 'kk')}#endif\n{kernel(2)}"})
    project.table('files = ["pkg/k.cl"]\nlocal-sizes = { kk = [4] }')
    for command in ("build", "check"):
        assert 'local-sizes.kk: no kernel is named "kk" (did you mean "k"?)' in project.cli(command, status=1).stderr


def test_a_kernel_may_exist_in_some_variants_only(project):
    project.write({"pkg/k.cl": "#define JOIN(a, b) a##b\n#define NAME(n) JOIN(k, n)\n" + kernel("N", "NAME(N)")})
    project.table('files = ["pkg/k.cl"]\ndefines = { N = [1, 2] }\nlocal-sizes = { k2 = [1] }')
    code = "show(outcome(kernels.program('k', ctx, {'N': 2}), 'k2'))"
    assert project.as_installed().python(code, env=NO_LINKER).value == (2, "binary")


def test_without_jit_nothing_compiles_even_if_the_cache_has_the_source(project):
    site = project.table('files = ["pkg/k.cl"]\njit = false').as_installed()
    cache = {"XDG_CACHE_HOME": site.scratch()}
    site.python("cl.Program(ctx, kernels.source('k')).build()", env=cache)
    code = "show(outcome(kernels.program('k'), size=(35, 3), local=(7, 3), global_offset=(1, 1)))"
    assert site.python(code, env=cache | NO_LINKER).value == (42, "binary")


def test_an_archive_of_an_unknown_format_ships_unchanged_with_a_warning(project):
    project.write({"pkg/k.cl": TWO}).table('files = ["pkg/k.cl"]\njit = false\nlocal-sizes = { a = [1] }')
    code = f"""
        import os
        from setuptools_clkernels import cli
        from setuptools_clkernels.runtime import pocl_header
        pocl_header.FOLDER_NAME_AT.clear()
        os.chdir({str(project.root)!r})
        assert cli.main(["build"]) == 0
        print(None)
    """
    built = project.python(code, prelude=False, env={"CLKERNELS_CACHE_DIR": project.scratch()})
    assert "jit = false has no effect" in built.stderr
    assert b"/program.bc" in project.binaries()[0].read_bytes()
    assert shapes(project)["b"] == {"0-0-0"}
    assert project.python("show(outcome(kernels.program('k'), 'a'))", env=NO_LINKER).value == (1, "binary")


def test_a_cut_archive_is_not_edited(bundled):
    binary = bundled.binaries()[0].read_bytes()
    assert pocl_archive.parse(binary).to_bytes() == binary
    for length in (0, 10, 50, 100, len(binary) - 1):
        with pytest.raises(UnknownFormat):
            pocl_archive.parse(binary[:length])


def test_a_program_whose_ir_pocl_cannot_read_back_does_not_crash_its_user(project):
    """PoCL 3.0 writes such IR for this kernel on some CPUs, and would crash at any unlisted launch from it."""
    wide = "__kernel void wide(__global float16 *x) { x[0] = fmax(x[1], x[2]); }\n"
    site = project.write({"pkg/k.cl": wide + kernel(42)}).table('files = ["pkg/k.cl"]').as_installed()
    refused = "can't reload its own binary" in site.built.stderr
    assert site.outcome() == (42, "source" if refused else "binary")
