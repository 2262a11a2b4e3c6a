"""The table's `record`: the build runs a command, and compiles what that built."""

import shutil
import sys
import tarfile

import installed
import pytest
from support import NO_DEVICES, NO_LINKER, PRELUDE, ROOT, Project, kernel, run, snapshot

from setuptools_clkernels import api, cli
from setuptools_clkernels.errors import BuildError, ConfigError

# The kernel's text is made at run time, so no table could declare it.
LIBRARY = f"""{PRELUDE}
from importlib.metadata import version
from ._clkernels import kernels
from .value import VALUE

__version__ = version("pkg")

def use():
    text = {kernel("%d")!r} % VALUE
    return outcome(cl.Program(ctx, text).build(), size=(12,), local=None)
"""
USE = "import pkg; show(pkg.use())"
TABLE = 'record = "python use.py"\nautoload = true'
EXTENSION = """
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "value"};
PyMODINIT_FUNC PyInit_value(void) {
    PyObject *made = PyModule_Create(&module);
    PyModule_AddIntConstant(made, "VALUE", 7);
    return made;
}
"""


@pytest.fixture
def library(tmp_path):
    files = {
        "pkg/__init__.py": LIBRARY,
        "pkg/value.py": "VALUE = 42",
        "use.py": "import pkg; pkg.use(); open('result.txt', 'w')",
    }
    return Project(tmp_path / "project").table(TABLE).write(files)


def used(site):
    code = f"from pkg._clkernels import kernels; kernels.intercept(); {USE}"
    return site.python(code, env=NO_LINKER).value


def build(project):
    return api.build(api.Project.read(project.root), project.bundle, api.Purpose.IN_PLACE)


@pytest.mark.slow
def test_the_sample_compiles_nothing_once_it_is_installed(tmp_path):
    project = Project(tmp_path / "project", "smoother")
    shutil.copytree(ROOT / "samples/record", project.root, dirs_exist_ok=True)
    site = project.wheel()
    demo = (project.root / "demo.py").read_text()
    code = f"import site; site.addsitedir({str(site.root)!r}); exec({demo!r})"
    assert site.python(code, prelude=False, env=NO_LINKER).value == [1, 3, 4, 4]


@pytest.mark.slow
def test_the_command_imports_the_built_package_and_the_sdist_has_its_scripts(library):
    """The source tree's package and an installed one come first on sys.path, and give others."""
    older = Project(library.scratch()).write({"pkg/__init__.py": "raise SystemExit('older')"})
    setup = "from setuptools import *\nsetup(packages=['pkg', 'pkg/sub'], ext_modules=[%s])"
    library.write(
        {
            "value.c": EXTENSION,
            "pkg/sub/__init__.py": "",
            "setup.py": setup % "Extension('pkg.value', ['value.c'])",
            "tools/use.py": "import sys; sys.path.insert(0, '.'); import helper",
            "tools/helper.py": "import pkg; pkg.use()",
            "tools/unrelated.py": "",
        }
    ).table('record = "python tools/use.py"')
    env = {"PYTHONPATH": older.root}
    run(sys.executable, "-m", "build", "--no-isolation", cwd=library.root, env=env)
    with tarfile.open(*library.root.glob("dist/*.tar.gz")) as sdist:
        assert "pkg-1/tools/unrelated.py" not in sdist.getnames()
    site = library.unpack(*library.root.glob("dist/*.whl"))
    assert used(site) == (7, "binary")
    assert not [name for name in site.names if "__pycache__" in name]


@pytest.mark.slow
def test_hatchling_records_from_an_sdist_but_not_for_an_editable_install(library):
    hatch = (
        '[tool.hatch.build.hooks.clkernels]\n[tool.hatch.build.targets.sdist]\ninclude = ["pkg"]'
    )
    library.table(TABLE, hatch).edit("pyproject.toml", "setuptools.build_meta", "hatchling.build")
    library.edit("pyproject.toml", "setuptools>=70.1", "hatchling")
    run(sys.executable, "-m", "build", "--no-isolation", cwd=library.root)
    assert used(library.unpack(*library.root.glob("dist/*.whl"))) == (42, "binary")

    library.write({"use.py": "raise SystemExit('it ran')"})
    code = "from hatchling import build; build.build_editable('dist')"
    assert "warning" not in run(sys.executable, "-c", code, cwd=library.root).text
    assert library.manifest()["recorded"] == {}


@pytest.mark.parametrize("backend", ["setuptools", "hatchling"])
def test_the_sdist_lacks_what_the_command_names_but_the_project_ignores(library, backend):
    table, sections = 'record = "python use.py data.txt --key=private.json tools"', ""
    if backend == "hatchling":
        sections = "[tool.hatch.build.hooks.clkernels]\n[tool.hatch.build]\nexclude = ['tools']"
    library.table(table, sections).write({"data.txt": "", "private.json": "", "tools/a.py": ""})
    if backend == "hatchling":
        library.edit("pyproject.toml", "setuptools.build_meta", "hatchling.build")
        library.write({".gitignore": "private.json"})
    else:
        library.write({".gitignore": "private.json\ntools/"})
        run("git", "init", cwd=library.root)
    done = run(sys.executable, "-m", "build", "-nxs", cwd=library.root)
    assert "the sdist lacks private.json, tools/a.py, which `record` names" in done.text
    with tarfile.open(*library.root.glob("dist/*.tar.gz")) as sdist:
        names = {name.removeprefix("pkg-1/") for name in sdist.getnames()}
    assert names & {"use.py", "data.txt", "private.json", "tools/a.py"} == {"use.py", "data.txt"}


@pytest.mark.parametrize(
    "command", ["python a.py && python b.py", "python a.py >log", "cd x; ls", "N=3 python a.py"]
)
def test_a_command_that_needs_a_shell_is_refused(library, command):
    with pytest.raises(ConfigError, match="no shell runs"):
        api.Project.read(library.table(f"record = '{command}'").root)


def test_quoted_signs_of_a_shell_are_text(library):
    config = api.Project.read(library.table("record = \"python -c 'a; b > c' x=1\"").root).config
    assert config.record == (("python", "-c", "a; b > c", "x=1"),)


@pytest.mark.slow
def test_an_isolated_build_names_the_missing_module_and_then_records(library, wheelhouse):
    library.table(
        TABLE, 'dependencies = ["pyopencl", "absent-one>=2", "old; python_version<\'3\'"]'
    )
    library.edit("pyproject.toml", '70.1"', '70.1", "setuptools-clkernels[pocl]"')
    library.write({"use.py": "import absent_one", "good.py": "import pkg; pkg.use()"})
    library.edit("pyproject.toml", '"python use.py"', '["python use.py", "python good.py"]')
    command = [sys.executable, "-m", "pip", "wheel", "-v", "--no-deps", "-w", "dist", "."]
    output = run(*command, cwd=library.root, env=wheelhouse).text
    line = 'requires = ["setuptools>=70.1", "setuptools-clkernels[pocl]", "absent-one>=2"]'
    assert line in output
    assert used(library.unpack(*library.root.glob("dist/*.whl"))) == (42, "binary")


@pytest.mark.slow
def test_the_project_stays_as_it_was_and_an_edit_compiles_only_its_program(library):
    other = f"from pkg import *; open('result.txt'); answer(cl.Program(ctx, {kernel(1)!r}).build())"
    library.write({"other.py": other}).table('record = ["python use.py", "python -m other"]')
    before, env = snapshot(library.root), {"CLKERNELS_CACHE_DIR": library.scratch()}
    assert library.as_installed(env=env).built.stderr.count("compiling") == 2
    assert snapshot(library.root) == before

    library.write({"pkg/value.py": "VALUE = 43"})
    done = library.cli("build", env=env)
    assert done.stderr.count("compiling") == 1
    assert "first launch" not in done.stdout
    assert len(library.manifest()["recorded"]) == 2
    library.write({"pkg-1.dist-info/METADATA": "Name: pkg\nVersion: 1"})
    assert used(library) == (43, "binary")


@pytest.mark.slow
def test_a_pack_of_the_table_is_recorded_again_while_it_is_installed(library):
    env = {"CLKERNELS_REQUIRE_BINARIES": "1"}
    library.cli("pack", "--name", "extra", env=env)
    first = library.unpack(*library.root.glob("dist/*.whl"))
    first.write({"sitecustomize.py": f"import site; site.addsitedir({str(first.root)!r})"})
    library.cli("pack", "--name", "extra", env={**env, "PYTHONPATH": first.root})
    second = library.unpack(*library.root.glob("dist/*.whl"))
    assert [name for name in second.names if name.endswith(".bin")]
    assert second.names == first.names


@pytest.mark.slow
def test_launches_serve_a_declared_program(project):
    use = f"{PRELUDE}from pkg._clkernels import kernels\n"
    use += "answer(kernels.program('k', ctx), size=(12,), local=None)"
    project.table('files = "pkg/k.cl"\nrecord = "python use.py"').write({"use.py": use})
    site = project.as_installed()
    assert site.manifest()["recorded"] == {}
    code = "show(outcome(kernels.program('k', ctx), size=(12,), local=None))"
    assert site.python(code, env=NO_LINKER).value == (42, "binary")


@pytest.mark.slow
def test_the_command_also_runs_as_a_targets_gpu(library):
    library.write({"pkg/value.py": "from . import ctx\nVALUE = ctx.devices[0].type"})
    env = {**installed.nvidia_compiler(), "CLKERNELS_TARGETS": "sm_86", "TEST_DRIVER": ""}
    manifest = library.as_installed(env=env).manifest()
    platforms = [
        {manifest["devices"][binary["device"]]["platform"] for binary in binaries}
        for binaries in manifest["binaries"].values()
    ]
    assert len(platforms) == 2
    assert {"NVIDIA CUDA"} in platforms


BUILDS_ONE = f"{PRELUDE}cl.Program(ctx, {kernel(1)!r}).build()\n"


@pytest.mark.parametrize(
    ("command", "script", "messages"),
    [
        ("python use.py", BUILDS_ONE + "sys.exit('oh no')", ["failed with status 1", "| oh no"]),
        ("python use.py", "input()", ["EOFError", 'File "use.py"']),
        ("python use.py", "print('idle')", ["built no OpenCL program", "| idle"]),
        ("python use.py", "import PIL.absent", ['"PIL" is missing', '70.1", "pillow"]']),
        ("python -m absent", "", ['"absent" is missing']),
        ("python use.py", "import pkg.fast", ['this build has it lacks "pkg.fast"']),
        ("no-such-program use.py", "", ["cannot run no-such-program"]),
    ],
    ids=["fails", "asks", "idle", "import", "-m", "own module", "no program"],
)
def test_after_a_failure_the_rest_ships(project, command, script, messages):
    project.write({"use.py": script}).edit(
        "pyproject.toml", "files", f'record = "{command}"\nfiles'
    )
    (warning,) = [one for one in build(project).warnings if "tool.clkernels.record" in one]
    assert [message for message in messages if message not in warning] == []
    assert (project.manifest()["recorded"], len(project.binaries())) == ({}, 1)


@pytest.mark.slow
def test_a_hang_fails_a_build_that_requires_binaries_and_leaves_no_stale_program(library):
    assert build(library).plan.recorded
    before = snapshot(library.bundle)
    library.write({"use.py": "import time; print('waiting'); time.sleep(600)"})
    library.table(f"{TABLE}\ntimeout = 2\nrequire-binaries = true")
    with pytest.raises(BuildError, match=r"(?s)timed out.*\| waiting.*It had 2 seconds"):
        build(library)
    assert snapshot(library.bundle) == before

    library.table(TABLE).write({"use.py": "raise SystemExit(3)"})
    build(library)
    assert (library.manifest()["recorded"], library.binaries()) == ({}, [])


@pytest.mark.parametrize("env", [NO_DEVICES, {"POCL_DEVICES": "none"}])
def test_without_a_device_the_command_is_not_run(library, env, monkeypatch, capsys):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    assert cli.main(["build", "-C", str(library.root)]) == 0
    assert "warning: `record` was not run" in capsys.readouterr().err
    monkeypatch.setenv("CLKERNELS_REQUIRE_BINARIES", "1")
    assert cli.main(["build", "-C", str(library.root)]) == 1


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("python -m tools.use", ["tools/__init__.py", "tools/shared.py", "tools/use.py"]),
        ("python 'my demo.py' --input=data/in.txt .", ["data/in.txt", "my demo.py"]),
        ("python -m pytest tests/test_a.py::test_b", ["tests/conftest.py", "tests/test_a.py"]),
        ("pytest tests", ["tests/conftest.py", "tests/test_a.py"]),
        (f"python -c '{'x' * 300}' /etc/passwd", []),
    ],
)
def test_an_sdist_gets_what_a_command_names_and_imports(project, command, expected):
    names = ["tools/__init__.py", "tools/shared.py", "tools/other.py", "data/in.txt", "my demo.py"]
    project.write(dict.fromkeys([*names, "tests/conftest.py", "tests/test_a.py"], ""))
    project.write({"tools/use.py": "import os\nfrom . import shared"}).table(
        f'record = "{command}"'
    )
    found = api.files_for_record(api.Project.read(project.root), [], lambda path: False)
    assert (found.paths, found.warnings) == (expected, [])
