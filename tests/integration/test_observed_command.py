"""How `record`, `trace` and `pack` run a command: its surroundings, and its end."""

import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import CLKERNELS, ROOT, eventually, is_running, run, snapshot

from setuptools_clkernels.compiler.process import cleanup
from setuptools_clkernels.errors import BuildError
from setuptools_clkernels.observe.command import Command, observation
from setuptools_clkernels.observe.scratch_copy import ScratchCopy

STUBBORN = """
import os, signal, subprocess, sys, time
for number in signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT:
    signal.signal(number, signal.SIG_IGN)
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
print(os.getpid(), child.pid, flush=True)
child.wait()
"""


def python(code, *arguments, **options):
    with observation() as observed:
        command = Command([sys.executable, "-c", code, *arguments], **options)
        return observed.run(command, "recorder", {})


def test_in_a_copy_nothing_that_it_is_given_leads_to_the_users_files(project, tmp_path):
    writer = "import pathlib; pathlib.Path(__file__).with_name('result').write_text('wrong')"
    root = project.write({"lib/on_path.py": writer, "src/editable.py": writer}).root
    site = project.scratch()  # an editable install, as a .pth file makes it
    (site / "lib/python{}.{}/site-packages".format(*sys.version_info)).mkdir(parents=True)
    next(site.rglob("site-packages")).joinpath("editable.pth").write_text(str(root / "src"))
    run(sys.executable, "-m", "venv", "--without-pip", site)
    code = """
import os, sys, on_path, editable
for path in "result", sys.argv[1], os.environ["PWD"] + "/result", os.environ["OUT"]:
    open(path, "w").write("wrong")
print(*sorted(os.listdir("src")))"""
    variables = {"PYTHONPATH": str(root / "lib"), "OUT": str(root / "out")}
    arguments = [str(site / "bin/python"), "-B", "-c", code, str(root / "argument")]
    before = snapshot(root)
    with observation() as observed:
        command = Command(arguments, root, variables, capture=True)
        command = ScratchCopy(command, observed.folder / "copy").redirected(command)
        ending = observed.run(command, "recorder", {})
    assert (ending.status, ending.output) == (0, "editable.py result")
    assert snapshot(root) == before
    assert not observed.folder.exists()


@pytest.mark.parametrize("capture", [False, True])
def test_another_thread_may_run_it_and_gets_its_status(capture):
    with ThreadPoolExecutor() as pool:
        code = "print(*range(1000), sep='\\n'); exit(7)"
        ending = pool.submit(python, code, capture=capture).result()
    assert (ending.status, ending.timed_out) == (7, False)
    assert ending.output.split() == [str(number) for number in range(970, 1000) if capture]


@pytest.mark.parametrize("capture", [False, True])
def test_it_is_stopped_at_its_time_limit(capture):
    ending = python("import time; time.sleep(600)", timeout=0.2, capture=capture)
    assert ending.timed_out
    assert ending.status


def test_processes_that_ignore_a_signal_are_killed(monkeypatch):
    monkeypatch.setattr(cleanup, "GRACE_SECONDS", 0.2)
    with subprocess.Popen([sys.executable, "-c", STUBBORN], stdout=subprocess.PIPE) as child:
        pids = child.stdout.readline().decode().split()
        cleanup.stop_command("no such mark", signal.SIGHUP, [child.pid])
    eventually(lambda: not any(map(is_running, pids)))
    assert len(pids) == 2


@pytest.mark.slow
def test_the_command_does_not_outlive_a_killed_record(project):
    cache = project.scratch()
    command = [*CLKERNELS, "record", "--", sys.executable, "-c", STUBBORN]
    env = {**os.environ, "CLKERNELS_CACHE_DIR": cache}
    with subprocess.Popen(command, cwd=project.root, env=env, stdout=subprocess.PIPE) as record:
        pids = record.stdout.readline().decode().split()
        record.kill()
    eventually(lambda: not any(map(is_running, pids)) and not list(cache.iterdir()))
    assert len(pids) == 2


def test_a_read_only_installation_leaves_nothing_behind(project):
    store, cache = project.scratch(), project.scratch()
    shutil.copytree(ROOT / "setuptools_clkernels", store / "setuptools_clkernels")
    run("chmod", "-R", "a-w", store)
    # Root could delete a read-only folder, so the command looks at the modes itself.
    code = """import os, pathlib
folder = pathlib.Path(os.environ["CLKERNELS_NOTES"]).parent
assert all(path.stat().st_mode & 0o200 for path in folder.rglob("*"))"""
    env = {"PYTHONPATH": store, "CLKERNELS_CACHE_DIR": cache}
    project.cli("trace", "--", sys.executable, "-c", code, env=env)
    run("chmod", "-R", "u+w", store)
    assert not list(cache.iterdir())


@pytest.mark.parametrize("name", ["a:b", "a'b", 'a"b'])
def test_a_folder_with_a_colon_or_a_quote_is_avoided_or_named(tmp_path, monkeypatch, name):
    (tmp_path / name).mkdir()
    is_observed = "import sys; assert '_clkernels_recorder' in sys.modules"
    with monkeypatch.context() as patch:
        patch.setenv("CLKERNELS_CACHE_DIR", str(tmp_path / name))
        assert python(is_observed).status == 0
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / name))
    assert python(is_observed).status == 0
    monkeypatch.setenv("CLKERNELS_CACHE_DIR", "/dev/null/cache")
    with pytest.raises(BuildError, match=r"or TMPDIR to a writable folder whose path has no quote"):
        python(is_observed)


def test_a_job_on_several_nodes_is_told_what_they_must_share(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_NUM_NODES", "2")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("CLKERNELS_CACHE_DIR", str(tmp_path / "local"))
    (warning,) = python("").warnings
    assert f"seen only if they share {tmp_path / 'local'}" in warning
    monkeypatch.setenv("CLKERNELS_CACHE_DIR", str(tmp_path / "home/.cache"))
    assert python("").warnings == []
