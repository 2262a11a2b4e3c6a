"""What the command that a build runs can see and change, and what it leaves behind."""

import os
import sqlite3
import sys
import tempfile
from pathlib import Path

import pytest
from support import KERNEL, PRELUDE, Project, is_running, run, snapshot

from setuptools_clkernels import api
from setuptools_clkernels.errors import BuildError
from setuptools_clkernels.observe import landlock, scratch_copy
from setuptools_clkernels.observe.command import Command, observation
from setuptools_clkernels.observe.scratch_copy import ScratchCopy

needs_landlock = pytest.mark.skipif(not landlock.is_available(), reason="this has no Landlock")
BUILDS = f"{PRELUDE}cl.Program(ctx, {KERNEL!r}).build()\n"
# This tries each way to change each folder that it is given, and prints how many were refused.
VANDAL = """
import os, pathlib, shutil, sqlite3, subprocess, sys
refused = 0
for folder in map(pathlib.Path, sys.argv[1:]):
    file = folder / "result.txt"
    assert file.read_text() == "right"
    for change in [
        lambda: file.resolve().write_text("wrong"),
        lambda: os.truncate(file, 0),
        lambda: os.close(os.open(file, os.O_RDONLY | os.O_TRUNC)),
        lambda: subprocess.run(["sh", "-c", "echo >>result.txt"], cwd=folder, check=True),
        lambda: sqlite3.connect(folder / "runs.db", isolation_level=None).execute("drop table t"),
        lambda: (os.link(file, "linked"), open("linked", "w"), os.remove("linked")),
        lambda: (folder / "new").mkdir(),
        lambda: (folder / "pointer").symlink_to("x"),
        lambda: file.rename("taken"),
        lambda: (folder / "runs.db").unlink(),
    ]:
        try:
            change()
        except (OSError, sqlite3.Error, subprocess.CalledProcessError):
            refused += 1
print(refused)
"""


def data_folder(folder, size=0):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "result.txt").write_text("right")
    (folder / "large").write_bytes(bytes(size))
    database = sqlite3.connect(folder / "runs.db")
    database.execute("create table t (x)")
    database.close()
    return folder


def in_copy(folder, code, *arguments, copies=1):
    """Run code in a scratch copy, or in a copy of that. No path within the code is redirected."""
    script = Path(f"{folder}/script.py")
    script.write_text(f"import sys; sys.argv += {list(map(str, arguments))}\n{code}")
    with observation() as observed:
        command = Command([sys.executable, "script.py"], folder, capture=True)
        for number in range(copies):
            command = ScratchCopy(command, observed.folder / str(number)).redirected(command)
        ending = observed.run(command, "recorder", observed.empty_user_cache())
    script.unlink()
    assert ending.status == 0, ending.output
    return ending.output.splitlines()[-1] if ending.output else ""


@needs_landlock
@pytest.mark.parametrize("copies", [1, 2], ids=["in a build", "as a GPU in a build"])
def test_nothing_changes_the_real_folder_or_data_that_was_not_copied(tmp_path, monkeypatch, copies):
    monkeypatch.setattr(scratch_copy, "MAX_BYTES", 100_000)
    work = data_folder(tmp_path / "lab/run 10:30")
    data_folder(tmp_path / "lab/beside", 10_000)
    (work / "data").symlink_to(data_folder(tmp_path / "disk/store", 10_000))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    at_home = data_folder(tmp_path / "home/data")
    before = snapshot(tmp_path)
    assert in_copy(work, VANDAL, work, "data", "../beside", at_home, copies=copies) == "40"
    assert snapshot(tmp_path) == before
    Path(work, "ours").touch()  # only the command was restricted


@needs_landlock
@pytest.mark.parametrize(
    ("project", "way"), [("work", "../results"), ("a/b/work", "../../results"), ("../work", "tmp")]
)
def test_no_link_leads_to_writable_data_in_a_temporary_folder(tmp_path, monkeypatch, project, way):
    scratch = data_folder(tmp_path / "scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    work = data_folder(Path(os.path.normpath(scratch / project)))
    (work / "tmp").symlink_to(scratch)
    if way != "tmp":
        data_folder(work / way)
    before = snapshot(tmp_path)
    assert in_copy(work, VANDAL, way) == "10"
    assert snapshot(tmp_path) == before


@needs_landlock
def test_it_can_write_where_programs_usually_do(tmp_path, monkeypatch):
    files = {"lab/work/a": "", "lab/out/a": "", "home/data.txt": "1", "home/.config/app/a": "2"}
    Project(tmp_path).write({**files, "home/.library/saved.bin": ""})
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    before = snapshot(tmp_path)
    code = """
import multiprocessing, os, pathlib, tempfile
home = pathlib.Path.home()
(home / ".library").mkdir()
for folder in ".", "../out", tempfile.mkdtemp(), os.environ["XDG_CACHE_HOME"], home / ".config":
    pathlib.Path(folder, "new").write_text("")
    os.rename(pathlib.Path(folder, "new"), "moved")
open(os.devnull, "w").close()
with multiprocessing.get_context("fork").Manager(), multiprocessing.Lock():
    print((home / "data.txt").read_text() + (home / ".config/app/a").read_text())"""
    assert in_copy(tmp_path / "lab/work", code) == "12"
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("answer", [2, OSError()], ids=["Linux 6.1", "none"])
def test_without_landlock_linked_data_is_copied_or_refused(tmp_path, monkeypatch, answer):
    def system_call(*arguments):
        if isinstance(answer, OSError):
            raise answer
        return answer

    monkeypatch.setattr(landlock, "_call", system_call)
    monkeypatch.setattr(scratch_copy, "MAX_BYTES", 100_000)
    work, store = data_folder(tmp_path / "lab/work"), data_folder(tmp_path / "store", 10_000)
    data_folder(tmp_path / "lab/beside", 10_000)
    (work / "data").symlink_to(store)
    (work / "dangling").symlink_to(store / "not-yet")
    (store / "further").symlink_to(data_folder(tmp_path / "disk"))
    (store / "back").symlink_to(store)
    before = snapshot(tmp_path)
    check = "import os; assert not any(map(os.path.exists, ['../beside', '../../store']))\n"
    in_copy(work, f"{check}open('dangling', 'w')\n{VANDAL}", "data", "data/further")
    assert snapshot(tmp_path) == before

    (store / "large").write_bytes(bytes(200_000))
    with pytest.raises(BuildError, match=r"with what .*data leads to.* Remove the link"):
        in_copy(work, "")


@pytest.mark.parametrize("variable", ["CLKERNELS_CACHE_DIR", "XDG_CACHE_HOME", "PIP_CACHE_DIR"])
def test_a_cache_in_the_project_does_not_count_against_the_copy(project, monkeypatch, variable):
    monkeypatch.setattr(scratch_copy, "MAX_BYTES", 10_000)
    monkeypatch.setenv(variable, str(project.root / ".cache/it"))
    project.write({".cache/it/filler": bytes(20_000)})
    assert in_copy(project.root, "print('ran')") == "ran"


def test_a_socket_can_be_made_with_tmpdir_in_the_project(project, monkeypatch):
    temporary = project.root / "tmp"
    temporary.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr("tempfile.tempdir", None)
    code = "import tempfile; print(tempfile.gettempdir())"
    assert in_copy(project.root, code, copies=2) == str(temporary)  # so its path is no longer


def test_endless_output_is_not_kept():
    sizes = []
    with observation() as observed:

        def measure():
            sizes.append(sum(path.stat().st_size for path in observed.folder.glob("*")))

        command = Command(["yes", "Choose a device:"], timeout=0.5, capture=True)
        ending = observed.run(command, "recorder", {}, measure)
    assert ending.timed_out
    assert ending.output.count("Choose a device:") in (29, 30)
    assert max(sizes) < 1 << 20


CHILDREN = """
import subprocess, sys, time
ways = [{}, {"start_new_session": True}, {"start_new_session": True, "env": {}}]
children = [subprocess.Popen(["sleep", "600"], stdout=-3, stderr=-3, **way) for way in ways]
print("children:", *(child.pid for child in children), flush=True)
time.sleep(int(sys.argv[1]))
"""


@pytest.mark.parametrize("how", ["record", pytest.param("timeout", marks=pytest.mark.slow)])
def test_no_child_outlives_the_command(project, how):
    project.write({"use.py": CHILDREN}).table('record = "python use.py 600"\ntimeout = 2')
    command = ["record", "--", sys.executable, "use.py", "0"] if how == "record" else ["build"]
    pids = project.cli(*command).text.partition("children:")[2].splitlines()[0].split()
    assert len(pids) == 3
    assert not any(map(is_running, pids))


@pytest.mark.slow
def test_a_command_that_builds_the_project_is_not_recorded_again(project):
    """Like tox, it passes few variables on. Only its own brake would end the recursion."""
    code = f"""{BUILDS}import subprocess
if "INNER" not in os.environ:
    env = {{name: os.environ[name] for name in os.environ if "CLKERNELS" not in name}}
    build = [sys.executable, "-m", "setuptools_clkernels", "build"]
    done = subprocess.run(build, env={{**env, "INNER": "1"}}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "its own command started this build" in done.stderr, done.stderr"""
    project.table('record = "python use.py"\nrequire-binaries = true\nverify = false')
    project.write({"use.py": code}).cli("build")
    assert len(project.manifest()["recorded"]) == 1


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["setup.py", "hatchling", "none"])
def test_it_sees_the_projects_entry_points_and_scripts(project, backend):
    code = """from importlib.metadata import entry_points
def main(): next(iter(entry_points(group="pkg.backends"))).load()()"""
    project.write({"pkg/tool.py": code, "pkg/cl.py": f"def build(): exec({BUILDS!r}, {{}})"})
    above = '[project.scripts]\npkg-tool = "pkg.tool:main"\n'
    above += '[project.entry-points."pkg.backends"]\nopencl = "pkg.cl:build"\n'
    above += "[tool.hatch.build.hooks.clkernels]"
    if backend == "setup.py":
        points = {"console_scripts": ["pkg-tool=pkg.tool:main"], "pkg.backends": "a=pkg.cl:build"}
        project.write({"setup.py": f"import setuptools; setuptools.setup(entry_points={points})"})
        above = 'dynamic = ["scripts", "entry-points"]'
    project.table('record = "pkg-tool"\nautoload = true\nrequire-binaries = true', above)
    if backend == "hatchling":
        code = "from hatchling import build; build.build_wheel('dist')"
        done = run(sys.executable, "-c", code, cwd=project.root)
    else:
        done = project.cli("build") if backend == "none" else project.backend()
    assert "Verified: 1 of 1 program hit" in done.stdout


SAVES = f"""{PRELUDE}import pathlib
saved = pathlib.Path(os.path.expandvars(sys.argv[1]), "saved.bin")
if saved.exists():
    cl.Program(ctx, ctx.devices, [saved.read_bytes()]).build()
else:
    saved.parent.mkdir(exist_ok=True, parents=True)
    saved.write_bytes(cl.Program(ctx, {KERNEL!r}).build().binaries[0])
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "folder", ["$XDG_CACHE_HOME/pkg", pytest.param("$HOME/.pkg", marks=needs_landlock), "build"]
)
def test_binaries_that_a_package_has_saved_are_not_seen_or_else_named(project, monkeypatch, folder):
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(project.scratch()))
    project.write({"use.py": SAVES}).table(f'record = "python use.py {folder}"\nverify = false')
    run(sys.executable, "use.py", folder, cwd=project.root)
    assert Path(project.root, os.path.expandvars(folder), "saved.bin").exists()
    built = api.build(api.Project.read(project.root), project.bundle, api.Purpose.FOLDER)
    if folder == "build":
        assert "loaded k from binaries of its own" in "".join(built.warnings)
    else:
        assert len(built.plan.recorded) == 1
