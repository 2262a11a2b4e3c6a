import hashlib
import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import CLKERNELS, NO_DEVICES, Project, kernel, run, snapshot

from setuptools_clkernels import cli
from setuptools_clkernels.compiler.devices import Device


@pytest.fixture
def clkernels(monkeypatch, capsys):
    """Run a command line in this process, check its status, and return its `out` and `err`."""

    def call(project, *arguments, status=0):
        monkeypatch.chdir(project.root)
        found = cli.main(list(map(str, arguments)))
        output = capsys.readouterr()
        assert found == status, output.err
        return output

    return call


@pytest.mark.parametrize(
    "arguments",
    [[], ["bild"], ["inspect"], ["record"], ["build", "--launcher", "'"], ["record", "app", "-v"]],
)
def test_wrong_usage_is_status_2(arguments, capsys):
    with pytest.raises(SystemExit, match=r"^2$"):
        cli.main(arguments)
    assert "usage: clkernels" in capsys.readouterr().err


def test_the_installed_program_outside_a_project(tmp_path):
    program = Path(sys.executable).with_name("clkernels")
    assert "project's root" in run(program, "build", cwd=tmp_path, status=1).stderr


@pytest.mark.slow
def test_devices():
    env = {"POCL_DEVICES": "pthread pthread basic"}
    found = json.loads(run(*CLKERNELS, "devices", "--json", env=env).stdout)
    assert (len(found), len({device["id"] for device in found})) == (3, 2)
    assert (
        f"CPU target: {found[0]['identity']['CPU target']}"
        in run(*CLKERNELS, "devices", env=env).stdout
    )
    assert (
        json.loads(run(*CLKERNELS, "devices", "--json", env={"POCL_DEVICES": "none"}).stdout) == []
    )


@pytest.mark.parametrize(
    ("patterns", "selected"),
    [
        (["gpu"], True),
        (["cpu", "*h100*"], True),
        (["NVIDIA CUDA"], True),
        (["cpu"], False),
        (["none"], False),
    ],
)
def test_selecting_devices(patterns, selected):
    assert (
        Device("NVIDIA H100 cpu none", "NVIDIA CUDA", {}, [], ["gpu"]).is_selected(patterns)
        == selected
    )


@pytest.mark.slow
def test_check_reports_every_error_and_writes_nothing(project):
    env = {"CLKERNELS_CACHE_DIR": project.scratch()}
    before = snapshot(project.root)
    assert "ok: checked 1 program on" in project.cli("check", env=env).stderr
    assert snapshot(project.root) == before
    assert not snapshot(env["CLKERNELS_CACHE_DIR"])
    message = (
        project.write({"pkg/a.cl": kernel("x"), "pkg/b.cl": "\n" + kernel("y")})
        .cli("check", status=1)
        .stderr
    )
    assert "pkg/a.cl:1:" in message
    assert "pkg/b.cl:2:" in message


@pytest.mark.parametrize("out", ["loop", "loop/inside"])
def test_out_on_a_loop_of_links_is_one_line(project, out, clkernels):
    (project.root / "loop").symlink_to("loop")
    (line,) = clkernels(project, "build", "--out", out, status=1).err.splitlines()
    assert line.startswith(f"error: cannot write the bundle {out}")


def test_inspect_load_fails_on_a_binary_that_does_not_load(bundled, clkernels):
    assert "ok: every binary" in clkernels(bundled, "inspect", "pkg", "--load").err
    rubbish = b"not a binary at all" * 10
    bundled.binaries()[0].write_bytes(rubbish)
    digest = hashlib.sha256(rubbish).hexdigest()
    bundled.rewrite_manifest(
        lambda manifest: next(iter(manifest["binaries"].values()))[0].update(sha256=digest)
    )
    clkernels(bundled, "inspect", "pkg")
    failed = clkernels(bundled, "inspect", "pkg", "--load", status=1)
    assert "do not load:\nthe binary of k" in failed.err


def test_the_build_counts_the_kernels_that_still_compile_at_first_launch(project, clkernels):
    project.write({"pkg/k.cl": kernel(1) + kernel(2, "other")})
    project.edit("pyproject.toml", "[1]", "{ k = [1] }")
    summary = clkernels(project, "build").out
    assert "1 of 2 kernels still compiles at first launch" in summary
    assert all(key in summary for key in ("`record`", "`local-sizes`", "`jit = false`"))
    project.edit("pyproject.toml", "local-sizes", "jit = false\nlocal-sizes")
    assert "first launch" not in clkernels(project, "build").out


@pytest.mark.slow
def test_the_summary_and_inspect_show_dynamic_binaries(project, clkernels):
    project.write({"pkg/k.cl": kernel("N")})
    project.table('files = "pkg/k.cl"\ndefines.N = 1\ndynamic-defines = "N"')
    summary = clkernels(project, "build").out
    assert re.search(r"\[any N\].* dynamic native", summary)
    assert " of 1 program" not in summary
    assert "1 native, 1 dynamic native" in clkernels(project, "inspect", "pkg").out
    (bundle,) = json.loads(clkernels(project, "inspect", "pkg", "--json").out)["bundles"]
    binaries = [binary for program in bundle["programs"] for binary in program["binaries"]]
    assert [binary["dynamic"] for binary in binaries] == [[], ["N"]]


def test_tables_stay_short_with_many_programs(project):
    project.table(f"files = ['pkg/k.cl']\ndefines = {{ N = {list(range(50))} }}")
    assert len(project.cli("build", env=NO_DEVICES).stdout.splitlines()) < 8
    assert len(project.cli("inspect", "pkg").stdout.splitlines()) < 12


@pytest.mark.parametrize(
    ("package", "settings"),
    [
        ("python/pkg", 'packages.find.where = ["python"]'),
        ("src/acme/gpu", ""),
        ("pkg", 'packages = ["pkg", "pkg.deep.er"]'),
    ],
)
@pytest.mark.slow
def test_build_picks_the_package_that_a_wheel_build_picks(tmp_path, package, settings):
    project = Project(tmp_path / "project", package).write(
        {"k.cl": kernel(1), "tests/__init__.py": ""}
    )
    project.write({f"{package}/deep/er/__init__.py": ""}).table(
        'files = ["k.cl"]', f"[tool.setuptools]\n{settings}"
    )
    project.cli("build", env=NO_DEVICES)
    assert list(project.root.rglob("_clkernels")) == [project.bundle]
    (manifest,) = [
        name for name in project.wheel(env=NO_DEVICES).names if name.endswith("manifest.json")
    ]
    assert (project.bundle / "manifest.json").as_posix().endswith(manifest)


def test_build_needs_no_setuptools_project(tmp_path):
    project = Project(tmp_path / "project", "python/pkg")
    project.write(
        {"k.cl": kernel(1), "pyproject.toml": '[tool.clkernels]\npackage = "pkg"\nfiles = ["k.cl"]'}
    )
    table = project.cli("build").stdout.splitlines()
    assert table[0].split()[:4] == ["program", "device", "size", "time"]
    assert table[1].startswith("k ")
    assert project.binaries()


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_a_log_gets_lines(project):
    env = {**os.environ, "CLKERNELS_CACHE_DIR": project.scratch(), "TERM": "xterm"}
    ours, theirs = pty.openpty()
    with (
        subprocess.Popen([*CLKERNELS, "check"], cwd=project.root, env=env, stderr=theirs),
        open(ours, "rb", 0) as screen,
    ):
        os.close(theirs)
        shown = b""
        while b"ok:" not in shown:
            shown += screen.read(4096)
    assert b"\x1b[" in shown
    assert b"0/1" in shown
    assert project.cli("check").stderr.startswith("[1/1] checking k on ")


@pytest.mark.slow
def test_inspect_a_wheel_a_folder_and_a_package(project):
    site = project.write(
        {"pkg/k.cl": kernel("0; volatile __local int l[8]; l[get_local_id(0)] = 1; *out = l[1]")}
    ).wheel()
    for target in (site.file, site.bundle, site.root / "pkg", "pkg"):
        done = run(
            *CLKERNELS,
            "inspect",
            target,
            "--json",
            cwd=project.scratch(),
            env={"PYTHONPATH": site.root},
        )
        ((program,),) = (bundle["programs"] for bundle in json.loads(done.stdout)["bundles"])
        assert [here["hit"] for here in program["here"]] == [True]
        ((facts,),) = program["kernels"].values()
        assert (facts["name"], facts["local_memory"]) == ("k", 32)
    assert "1x1x1; others compile at first use" in project.cli("inspect", site.file).stdout


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        ({"POCL_DEVICES": "basic"}, 'CPU target is "basic'),
        ({"CLKERNELS_LOAD": "source"}, "CLKERNELS_LOAD is source"),
        ({"PYOPENCL_BUILD_OPTIONS": "-w"}, "PYOPENCL_BUILD_OPTIONS"),
    ],
)
def test_inspect_says_why_a_program_misses(bundled, env, reason):
    unwrapped = " ".join(bundled.cli("inspect", "pkg", env=env).stdout.split())
    _, why = unwrapped.split(" miss ")
    assert reason in why


@pytest.mark.parametrize(
    "target", ["pyproject.toml", "no_such_package", "no/such/folder", "pytest"]
)
def test_inspect_of_something_else_is_one_line(project, target, clkernels):
    assert len(clkernels(project, "inspect", target, status=1).err.splitlines()) == 1


@pytest.mark.parametrize("arguments", [["-v", "check"], ["check", "--verbose"]])
def test_verbose_shows_each_workers_command_time_and_output(project, arguments):
    message = project.write({"pkg/k.cl": "#warning look\n" + kernel(1)}).cli(*arguments).stderr
    assert message.count(f"$ {sys.executable} -c ") == 2
    assert re.search(r"\ncheck took [\d.]+ s\n1 warning generated", message)
