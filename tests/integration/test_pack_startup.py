"""The runtime and a pack in someone else's Python."""

import compileall
import os
import subprocess
import sys
from pathlib import Path

import installed
import pytest
from support import (
    DATA,
    KERNEL,
    NO_LINKER,
    PRELUDE,
    Environment,
    Project,
    eventually,
    kernel,
    snapshot,
)

from setuptools_clkernels.bundle.autoload import startup_module

HIT = f"""{PRELUDE}program = cl.Program(ctx, {KERNEL!r}).build()
show(answer(program), program._clkernels_origin.kind)
"""
HOOKS = {
    "beartype": "from beartype.claw import beartype_this_package; beartype_this_package()",
    "typeguard": "import typeguard; typeguard.install_import_hook('pkg')",
    "jaxtyping": "import jaxtyping; jaxtyping.install_import_hook('pkg', 'beartype.beartype')",
}


@pytest.mark.parametrize(
    "hook", ["beartype", *(pytest.param(one, marks=pytest.mark.slow) for one in list(HOOKS)[1:])]
)
def test_under_an_import_hook_that_checks_types(project, hook):
    project.write(
        {"pkg/v.h": "#pragma once\n#define V 5", "pkg/chosen.cl": "#include H\n" + kernel("V")}
    )
    project.edit(
        "pyproject.toml", "local-sizes", "programs.chosen.defines = { H = '\"v.h\"' }\nlocal-sizes"
    )
    site = project.as_installed().write({"pkg/__init__.py": HOOKS[hook]})
    code = f"""
        import logging, pickle, pkg._clkernels
        logging.basicConfig(level="DEBUG")
        programs = [kernels.program("k"), kernels.program("k", ctx, {{"N": 1}})]
        programs.append(kernels.build(ctx, {KERNEL!r}, "-w"))
        with kernels.intercept():
            programs += [cl.Program(ctx, text).build() for text in ({KERNEL!r}, {kernel(1)!r})]
        assert "= 42" in pkg._clkernels.load("pkg").source("k")
        assert answer(kernels.program("chosen")) == 5 and kernels.names == ["chosen", "k"]
        assert programs[0].k.program == programs[0] and answer(programs[0]) == 42
        show([pickle.loads(pickle.dumps(kernels.origin(one))).code for one in programs])
    """
    done = site.python(code)
    assert done.value == ["hit", "no-variant", "other-options", "hit", "other-number"]
    assert "Warning" not in done.stderr


def test_without_ctypes(bundled):
    code = bundled.script(
        f"kernels.intercept(); show(outcome(cl.Program(ctx, {KERNEL!r}).build()))"
    )
    # On a CPU that is newer than PyPI's PoCL, that driver must be patched through ctypes.
    if bundled.python("show(ctx.devices[0].version.endswith('-generic'))").value:
        pytest.skip("this CPU needs the repair")
    without = f"import sys; sys.modules['_ctypes'] = None\n{code}"
    assert bundled.python(without, prelude=False, env=NO_LINKER).value == (42, "binary")


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    folder = Project(tmp_path_factory.mktemp("guest") / "application")
    folder.write({"app.py": HIT.partition("show(answer")[0] + "answer(program)"})
    folder.cli("pack", "--name", "guest-kernels", "--", sys.executable, "app.py")
    return next(folder.root.glob("dist/*.whl"))


@pytest.fixture
def environment(tmp_path, pack):
    return Environment(tmp_path / "venv").unpack(pack)


LAZY_IMPORT = """
import importlib.util, sys
spec = importlib.util.find_spec("pyopencl")
spec.loader = importlib.util.LazyLoader(spec.loader)
sys.modules["pyopencl"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["pyopencl"])
import colorsys
"""
FIRST_FINDER = """
import sys, importlib.machinery
class Tracer:
    def find_spec(self, name, path=None, target=None):
        if name.startswith("pyopencl"):
            return importlib.machinery.PathFinder.find_spec(name, path, target)
sys.meta_path.insert(0, Tracer())
"""
UNTOUCHED = """
import pickle, sys, types
finders, hooks = list(sys.meta_path), list(sys.path_hooks)
import pyopencl
assert pickle.loads(pickle.dumps(pyopencl.__spec__)).name == "pyopencl"
assert type(pyopencl) is types.ModuleType
assert (finders, hooks) == (sys.meta_path, sys.path_hooks)  # or another thread might skip one
assert not [name for name in sys.modules if name.endswith("clkernels.reader")]  # nothing is read
"""


@pytest.mark.parametrize(
    "before",
    [
        UNTOUCHED,
        LAZY_IMPORT,
        "from pyopencl import Program\n",
        "import pyopencl.array\n",
    ],
    ids=[
        "nothing is changed or opened",
        "lazy",
        "from-import",
        "submodule",
    ],
)
def test_a_pack_is_on_however_pyopencl_is_imported(environment, before):
    done = environment.run(before + HIT, env=NO_LINKER)
    assert (done.value, done.stderr) == ((42, "binary"), "")


def test_a_finder_that_hides_pyopencl_from_the_hook_costs_only_a_miss(environment):
    done = environment.run(FIRST_FINDER + HIT.replace(", program._clkernels_origin.kind", ""))
    assert (done.value, done.stderr) == (42, "")


@pytest.mark.parametrize("version", ["3.10", "3.13"])
def test_the_hook_waits_for_the_end_of_a_lazy_import(project, version):
    """LazyLoader changed in Python 3.12.3. These Pythons lack pyopencl, so they get a small one."""
    python = Path(installed.FOLDER or installed.missing("Python"), f"python-{version}/bin/python")
    project.write({"pyopencl/__init__.py": "Program = _cl = 1\nfrom . import part\nlast = 2"})
    project.write({"pyopencl/part.py": "", "startup.py": startup_module("")})
    code = f"""import startup
seen = []
startup.when_imported(lambda module: seen.append(module.last))
{LAZY_IMPORT}
assert not seen
sys.modules["pyopencl"].Program
print((seen, sys.getprofile(), type(sys.modules["pyopencl"]) is type(sys)))"""
    assert project.python(code, prelude=False, python=[python]).value == ([2], None, True)


@pytest.mark.parametrize(
    "mock", ["unittest.mock.MagicMock()", "type(sys)('pyopencl'); stub.Program = None"]
)
def test_a_mocked_pyopencl_is_left_alone(environment, mock):
    code = f"import sys, unittest.mock; stub = {mock}; sys.modules['pyopencl'] = stub"
    code += "; import colorsys; print(1)"
    assert environment.run(code).value == 1


def test_program_keeps_its_signature_and_may_be_given_its_default(environment):
    code = (
        HIT.replace(").build()", ", None).build()")
        + "import inspect; inspect.signature(cl.Program).parameters['arg1']"
    )
    assert environment.run(code).value == (42, "binary")


def test_a_packs_folder_may_be_added_late_and_twice(pack, project):
    folder = project.unpack(pack).root
    code = f"import pyopencl, site\nfor _ in 'ab': site.addsitedir({str(folder)!r})\n{HIT}"
    assert project.python(
        code + "assert len(cl._clkernels_providers) == 1", prelude=False
    ).value == (42, "binary")


def test_the_start_file_alone_switches_it_on(pack, project):
    site = project.unpack(pack)
    (start,), (pth,) = site.root.glob("*.start"), site.root.glob("*.pth")
    assert start.stem == pth.stem
    code = f"import pkgutil; pkgutil.resolve_name({start.read_text().strip()!r})()\n{HIT}"
    assert site.python(code, prelude=False).value == (42, "binary")


def test_an_image_may_keep_only_bytecode(environment):
    compileall.compile_dir(environment.packages, legacy=True, quiet=1)
    for source in list(environment.packages.rglob("*.py")):
        source.unlink()
    done = environment.run(HIT, env=NO_LINKER)
    assert (done.value, done.stderr) == ((42, "binary"), "")


def test_a_pack_may_be_removed_while_a_process_logs(environment):
    code = f"""{HIT}
import logging, shutil
logging.basicConfig(level="INFO")
shutil.rmtree({str(environment.packages / "_clkernels_pack_guest_kernels")!r})
show([answer(cl.Program(ctx, text).build()) for text in {[kernel(1), KERNEL]}])"""
    done = environment.run(code)
    assert done.value == [1, 42]
    assert "Traceback" not in done.stderr


def test_imports_that_worked_with_a_released_pack_still_work(environment):
    code = f"""{PRELUDE}
import guest_kernels, guest_kernels._clkernels as runtime
from guest_kernels._clkernels import MissError, kernels
from guest_kernels._clkernels.errors import MissError as from_its_module
assert from_its_module is MissError
from setuptools_clkernels.runtime import load
bundles = kernels, runtime.kernels, load("Guest-Kernels")
show([one.origin(one.build(ctx, {KERNEL!r})).code for one in bundles])"""
    assert environment.run(code).value == ["hit"] * 3


def test_a_pack_works_beside_one_of_release_0_2(environment):
    environment.unpack(*DATA.glob("release-0.2/*.whl"))
    code = f"""{HIT}old = cl.Program(ctx, {kernel(7)!r}).build()
show(answer(old), old._clkernels_origin.kind, len(cl._clkernels_providers))"""
    assert environment.run(code, env=NO_LINKER).stdout.splitlines() == [
        "(42, 'binary')",
        "(7, 'binary', 2)",
    ]


@pytest.mark.parametrize("is_known", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_pack_touches_no_file_of_a_package_of_its_name(project, tmp_path, is_known):
    other, environment = {"some_tool/__init__.py": "VALUE = 1"}, Environment(tmp_path / "venv")
    Project(environment.packages, "unused").write(other)
    before = snapshot(environment.packages)
    done = project.cli(
        "pack", "--name", "some-tool", env={"PYTHONPATH": environment.packages} if is_known else {}
    )
    assert ("is another package" in done.stderr) == is_known
    environment.uv("install", *project.root.glob("dist/*"))
    assert before.items() <= snapshot(environment.packages).items()
    assert environment.run(f"import some_tool; assert some_tool.VALUE\n{HIT}", "-B").value == (
        42,
        "binary",
    )
    environment.uv("uninstall", "some-tool")
    assert snapshot(environment.packages) == before


@pytest.mark.parametrize("how", ["terminate", "kill"])
def test_a_signal_to_pack_leaves_no_file(project, how):
    """It is stopped while it writes the wheel, which is made to last."""
    stall = "import zipfile, time; zipfile.ZipFile.writestr = lambda *arguments: time.sleep(600)\n"
    code = f"{stall}from setuptools_clkernels.cli import main; main(['pack', '--name', 'cut'])"
    temporary = project.scratch()
    env = {**os.environ, "TMPDIR": temporary, "CLKERNELS_DEVICES": "none"}
    with subprocess.Popen([sys.executable, "-c", code], cwd=project.root, env=env) as process:
        eventually(lambda: list(project.root.glob("dist/.*/*.whl")))
        getattr(process, how)()
    eventually(lambda: not [*temporary.iterdir(), *(project.root / "dist").iterdir()])
