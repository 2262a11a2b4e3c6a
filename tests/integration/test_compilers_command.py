"""`clkernels compilers` installs whole compilers or none, and deletes only its own."""

import json
import os
import platform
import shlex
import shutil
import signal
import socket
import subprocess
import sys

import installed
import pytest
from filelock import FileLock
from support import CLKERNELS, NO_DEVICES, eventually, on_a_small_disk, run

from setuptools_clkernels.compiler.fetched import catalogue, store

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs x86-64 Linux"
)
LOCK = ".clkernels.lock"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CLKERNELS_COMPILERS_DIR", str(tmp_path / "my compilers"))
    return tmp_path / "my compilers"


@pytest.fixture
def port():
    """A port of this machine that refuses connections until the test listens on it."""
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        yield server


def through(server):
    """The variables that send every download to this socket."""
    address = f"http://127.0.0.1:{server.getsockname()[1]}"
    proxies = dict.fromkeys(["https_proxy", "HTTPS_PROXY", "http_proxy"], address)
    return {**proxies, "no_proxy": "", "NO_PROXY": "", "DEBIAN_MIRROR": address}


def compilers(*arguments, **options):
    return run(*CLKERNELS, "compilers", *arguments, **options)


def start(*arguments, env=()):
    command, variables = [*CLKERNELS, "compilers", *arguments], {**os.environ, **dict(env)}
    return subprocess.Popen(
        command,
        env=variables,
        stderr=subprocess.PIPE,
        text=True,
        # A background job ignores Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def pretend(folder, name):
    (folder / name).mkdir(parents=True)
    (folder / name / "library").write_bytes(bytes(2_000_000))
    (folder / name / store.RECORD).write_text(json.dumps({"version": "9.9", "file": "library"}))


def test_pocl_stands_for_its_releases_and_never_for_nvidia():
    names = [source.name for source in catalogue.named(["pocl-7.1", " PoCL"])]
    assert names == ["pocl-7.1", "pocl-3.1", "pocl-5.0", "pocl-6.0"]


@pytest.mark.parametrize("action", ["install", "remove"])
@pytest.mark.parametrize(
    ("name", "remedy"), [("..", "The names are nvidia"), ("pocl-3.0", "setuptools-clkernels[pocl]")]
)
def test_an_unknown_name_changes_nothing(folder, action, name, remedy):
    assert remedy in compilers(action, "amd", name, status=1).stderr
    assert not folder.exists()


def test_list_shows_the_version_the_size_and_whom_it_serves(folder):
    assert f"no compiler in {folder}" in compilers("list").stdout
    assert not folder.exists()
    pretend(folder, "pocl-6.0")
    row = compilers("list").stdout.splitlines()[2]
    assert row.split()[:4] == ["pocl-6.0", "9.9", "2.0", "MB"]
    assert "Debian 13" in row


def test_only_our_own_folders_are_removed_or_replaced(folder, tmp_path):
    pretend(folder, "pocl-5.0")
    pretend(folder, "nvidia")
    pretend(tmp_path, "elsewhere")
    (folder / "pocl-6.0").symlink_to(tmp_path / "elsewhere")
    for name in ("pocl-7.1", "notes", ".clkernels-0123456789ab"):
        (folder / name).mkdir()
        (folder / name / "file").touch()
    assert compilers("remove", "pocl").stdout == "Removed pocl-5.0, pocl-6.0.\n"
    assert "pocl-7.1 is in the way" in compilers("install", "pocl-7.1", status=1).stderr
    assert sorted(os.listdir(folder)) == [LOCK, "notes", "nvidia", "pocl-7.1"]
    assert os.listdir(folder / "pocl-7.1") == ["file"]
    assert (tmp_path / "elsewhere/library").exists()


def test_a_second_command_waits_for_the_first_and_sees_its_work(folder, port):
    folder.mkdir()
    with FileLock(folder / LOCK):
        second = start("install", "nvidia", env=through(port))
        assert "waiting for another" in second.stderr.readline()
        pretend(folder, "nvidia")
    assert "nvidia is installed already" in second.communicate()[1]
    assert second.returncode == 0


@pytest.mark.parametrize(("name", "cause"), [("a:b", "has a ':'"), ("file/a", "cannot write")])
def test_an_unusable_folder_is_explained(tmp_path, name, cause):
    (tmp_path / "file").touch()
    env = {"CLKERNELS_COMPILERS_DIR": tmp_path / name}
    message = compilers("install", "intel", env=env, status=1).stderr
    assert cause in message
    assert "CLKERNELS_COMPILERS_DIR" in message


@pytest.mark.slow
@pytest.mark.parametrize("name", ["nvidia", "intel"])
def test_offline_it_says_why_and_leaves_nothing(folder, port, name):
    installed.program("apt-get")
    message = compilers("install", name, env=through(port), status=1).stderr
    assert f"error: {name} was not installed" in message
    assert "Connection refused" in message
    assert os.listdir(folder) == [LOCK]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_install_leaves_nothing(folder, port, number):
    port.listen()
    port.settimeout(60)
    process = start("install", "pocl-7.1", env=through(port))
    with port.accept()[0]:  # which never answers
        process.send_signal(number)
        message = process.communicate()[1]
        eventually(lambda: os.listdir(folder) == [LOCK])
    assert number == signal.SIGKILL or message.endswith("interrupted\n")


@pytest.mark.slow
def test_a_full_disk_is_explained_and_leaves_nothing(folder, project, tmp_path):
    installed.compilers()  # where those could be fetched, there is a network
    small = tmp_path / "small"
    small.mkdir()
    script = f"! {shlex.join(CLKERNELS)} compilers install nvidia && ls -A {small}"
    done = on_a_small_disk(project, small, "20m", script, env={"CLKERNELS_COMPILERS_DIR": small})
    assert "no space" in done.stderr.lower()
    assert done.stdout.split() == [LOCK]


@pytest.mark.slow
def test_without_apt_the_rest_is_installed_and_works(folder, project, tmp_path):
    installed.compilers()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/ld").symlink_to(shutil.which("ld"))
    env = NO_DEVICES | {"PATH": tmp_path / "bin", "CLKERNELS_TARGETS": "x86-64-v3"}
    message = compilers("install", "amd", "pocl-6.0", env=env, status=1).stderr
    assert "error: amd was not installed: it comes from Debian" in message
    assert "DEBIAN_MIRROR" in message
    assert sorted(os.listdir(folder)) == [LOCK, "pocl-6.0"]
    built = project.as_installed(env=env).built
    assert "warning" not in built.stderr
    assert "PoCL 6.0" in built.stdout


@pytest.mark.slow
def test_fetched_compilers_are_no_devices(project):
    env = {"CLKERNELS_COMPILERS_DIR": installed.compilers()}
    assert project.cli("devices", env=env).stdout == project.cli("devices").stdout
    assert len(project.as_installed(env=env).binaries()) == 1


@pytest.mark.slow
def test_a_variable_comes_before_a_fetched_compiler(project):
    env = NO_DEVICES | {
        "CLKERNELS_COMPILERS_DIR": installed.compilers(),
        "CLKERNELS_TARGETS": "sm_86,intel-dg2",
        "CLKERNELS_NVIDIA_COMPILER": "my-library",
        "CLKERNELS_INTEL_COMPILER": "my-ocloc",
    }
    message = project.cli("check", env=env).stderr
    assert "my-library" in message
    assert "my-ocloc was not found" in message


@pytest.mark.slow
def test_a_damaged_pocl_is_named_with_its_remedy(folder, project):
    pretend(folder, "pocl-7.1")
    env = {"CLKERNELS_TARGETS": "x86-64-v3", "CLKERNELS_REQUIRE_BINARIES": "1"}
    message = project.cli("check", env=env, status=1).stderr
    assert "clkernels compilers remove pocl-7.1" in message


@pytest.mark.parametrize(("glibc", "uses_its_own"), [("2.4", False), ("2.400", True)])
def test_a_worker_gets_the_newer_c_library(tmp_path, monkeypatch, glibc, uses_its_own):
    loader = tmp_path / store.C_LIBRARY / "lib/x86_64-linux-gnu/ld-linux-x86-64.so.2"
    loader.parent.mkdir(parents=True)
    loader.symlink_to("/lib64/ld-linux-x86-64.so.2")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/of/the/user")
    command = store.Fetched(tmp_path, "1", "library", glibc).python()
    assert (command[0] == str(loader)) == uses_its_own
    assert (store.C_LIBRARY in command[2]) == uses_its_own
    assert command[2].endswith(":/of/the/user")
    assert run(*command, "-c", "import sys; print(sys.prefix)").stdout.strip() == sys.prefix
