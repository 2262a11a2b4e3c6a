"""The loader where things are missing, shared or oddly named."""

import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from support import NO_LINKER, Project, kernel, snapshot

from setuptools_clkernels.runtime import installed

HIT, MISS = (42, "binary"), (42, "source")
BOTH_WAYS = """
    from_binary = outcome(kernels.program("k"))
    os.environ["CLKERNELS_LOAD"] = "source"
    show(from_binary, outcome(kernels.program("k")))
"""


def test_without_pyopencl(bundled):
    code = """
        import sys; sys.modules["pyopencl"] = None
        from pkg._clkernels import kernels
        with kernels.intercept():
            assert "__kernel" in kernels.source("k")
        kernels.program("k")
    """
    assert (
        "pip install pyopencl"
        in bundled.python(code, prelude=False, status=1).stderr.splitlines()[-1]
    )


@pytest.mark.parametrize(
    ("env", "remedy"),
    [
        ({"POCL_DEVICES": "none"}, "Install a driver"),
        ({"XDG_CACHE_HOME": "/dev/null/cache"}, "XDG_CACHE_HOME"),
    ],
    ids=["no device", "unwritable cache"],
)
def test_without_a_context(bundled, env, remedy):
    code = "from pkg._clkernels import kernels; kernels.intercept(); kernels.program('k')"
    assert remedy in bundled.python(code, env=env, prelude=False, status=1).stderr.splitlines()[-1]


def test_the_advice_for_a_home_that_cannot_be_written_works(bundled):
    code = "from pkg._clkernels import kernels; print(repr(kernels.program('k').k.function_name))"
    homeless = {"HOME": "/dev/null/home", "XDG_CACHE_HOME": None}
    advice = bundled.python(code, env=homeless, prelude=False, status=1).stderr.splitlines()[-1]
    (variable,) = re.findall(r"set (\w+)", advice)
    assert "POCL_CACHE_DIR" not in advice
    assert (
        bundled.python(code, env=homeless | {variable: bundled.scratch()}, prelude=False).value
        == "k"
    )


def test_kernels_can_be_pickled_for_another_process(bundled):
    code = """
        import pickle, subprocess
        from pkg._clkernels import load
        kernels.context
        assert pickle.loads(pickle.dumps(kernels)) is kernels
        task = "import pickle, sys; both = pickle.load(sys.stdin.buffer)"
        task += "; print([k.origin(k.program('k')).kind for k in both])"
        both = pickle.dumps([kernels, load("pkg")])
        subprocess.run([sys.executable, "-c", task], input=both, check=True)
    """
    assert bundled.python(code).value == ["binary", "binary"]


def test_a_path_with_a_slash_is_no_package_on_any_system(bundled, monkeypatch):
    monkeypatch.chdir(bundled.bundle.parent)
    monkeypatch.setattr(installed, "os", SimpleNamespace(**vars(os) | {"sep": "\\"}))
    assert installed.load("./_clkernels").names == ["k"]


def test_a_read_only_install(bundled):
    for path in [bundled.root, *bundled.root.rglob("*")]:
        path.chmod(0o555)
    before = snapshot(bundled.root)  # as root ignores the mode, also see that nothing is written
    assert bundled.python(BOTH_WAYS, env={"PYTHONDONTWRITEBYTECODE": "1"}).value == (HIT, MISS)
    assert snapshot(bundled.root) == before


@pytest.mark.slow
def test_a_zip_import(project):
    site = project.write(
        {"pkg/k.cl": '#include "v.h"\n' + kernel("V"), "pkg/v.h": "#define V 42"}
    ).wheel()
    env = {"PYTHONPATH": site.file}
    assert site.python(BOTH_WAYS, env=env).value == (HIT, MISS)
    code = """
        from setuptools_clkernels.runtime import load
        show(outcome(load("pkg").program("k")), repr(kernels))
    """
    outcome, description = site.python(code, env=env).value
    assert outcome == HIT
    assert ".whl" in description


def test_a_fork_after_import(bundled):
    code = f"""
        import multiprocessing
        from pkg._clkernels import kernels
        kernels.intercept()
        def work(_):
            scope = {{}}
            exec({bundled.script("found = outcome(kernels.program('k'))")!r}, scope)
            return scope["found"]
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map_async(work, range(2)).get(100))
    """
    assert bundled.python(code, prelude=False).value == [HIT] * 2


def test_eight_processes_on_one_empty_cache(bundled):
    cache, gate = bundled.scratch(), bundled.scratch()
    code = f"""
        import time
        open(os.path.join({str(gate)!r}, str(os.getpid())), "w").close()
        while len(os.listdir({str(gate)!r})) < 8 and time.process_time() < 20:
            time.sleep(0.001)
        show(outcome(kernels.program("k", ctx)))
    """
    with ThreadPoolExecutor(8) as threads:
        runs = threads.map(
            lambda _: bundled.python(code, env={"XDG_CACHE_HOME": cache, **NO_LINKER}), range(8)
        )
        assert [done.value for done in runs] == [HIT] * 8


def test_threads(bundled):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        cl.Kernel(cl.Program(ctx, "__kernel void warm_up() {}").build(), "warm_up")
        with ThreadPoolExecutor(8) as threads:
            programs = list(threads.map(lambda _: kernels.program("k"), range(32)))
        show({outcome(one) for one in programs}, len({one.context for one in programs}))
    """
    assert bundled.python(code, env=NO_LINKER).value == ({HIT}, 1)


@pytest.mark.skipif(
    sys.getfilesystemencoding() != "utf-8", reason="the test itself must be able to make the paths"
)
@pytest.mark.slow
def test_spaces_and_accents_under_the_c_locale(tmp_path):
    project = Project(tmp_path / "dossier été" / "mon projet")
    project.write(
        {"noyaux é/k.cl": "#include <é v.h>\n" + kernel("V"), "en-têtes/é v.h": "#define V 42 // é"}
    )
    project.table('files = ["noyaux é/*.cl"]\ninclude-dirs = ["en-têtes"]\nrequire-binaries = true')
    env = {"LC_ALL": "C", "TMPDIR": project.scratch(), "CLKERNELS_CACHE_DIR": project.scratch()}
    site = project.wheel(env=env)
    assert os.fspath(site.root).count("été") == 1
    assert site.python(BOTH_WAYS, env=env).value == (HIT, MISS)
    assert "hit" in project.cli("inspect", site.file, env=env).stdout
