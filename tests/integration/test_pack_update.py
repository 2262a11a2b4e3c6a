"""`clkernels pack --update`."""

import json
import re
import shutil
import sys
import zipfile

import installed
import pytest
from support import DATA, NO_LINKER, PRELUDE, Environment, Project, kernel

from setuptools_clkernels.cli import main

# Its arguments are a number in the text, the value of a define, and a local size.
APP = f"""{PRELUDE}
text, define, size = map(int, sys.argv[1:])
program = cl.Program(ctx, {kernel("%d + N")!r} % text).build(f"-DN={{define}}")
kind = getattr(vars(program).get("_clkernels_origin"), "kind", None)
show(answer(program, size=(size,), local=(size,)), kind)
"""
NO_COMPILER = {"CLKERNELS_NVIDIA_COMPILER": "absent"}


def app(*arguments, python=sys.executable):
    return ["--", python, "app.py", *arguments]


def stored(wheel):
    """Return a pack's settings, and its binaries by their names."""
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if "/binaries/" in name]
        settings = json.loads(archive.read("_clkernels_pack_app_kernels/pack.json"))["table"]
        return settings, {name: archive.read(name) for name in names}


@pytest.mark.slow
def test_a_pack_keeps_all_that_it_had_and_only_what_is_new_compiles(project, tmp_path):
    project.write({"app.py": APP})
    options = ["--dynamic-define", "N", "--timeout", "99", "--no-verify"]
    project.cli("pack", "--name", "App.Kernels", *options, *app(10, 1, 2))
    first = project.root / "dist/app_kernels-1.0-py3-none-any.whl"
    environment = Environment(tmp_path / "venv")
    environment.uv("install", first)

    # It is installed only where the command runs, and the build cache has nothing of it.
    command, env = app(20, 1, 3, python=environment.python), {"CLKERNELS_CACHE_DIR": tmp_path / "c"}
    done = project.cli("pack", "--update", "app-kernels", *command, env=env)
    (old_label,) = set(re.findall(r"(k \(recorded \w+\)).*\(prebuilt\)", done.stdout))
    assert f"compiling {old_label}" not in done.stderr
    assert "warning" not in done.stderr
    assert "Verified: 1 of 1 program hit" in done.stdout
    second = done.stderr.splitlines()[-1].removeprefix("pip install ")
    assert second == "dist/app_kernels-1.1-py3-none-any.whl"
    (old_settings, old), (settings, new) = stored(first), stored(project.root / second)
    assert (settings, settings["timeout"]) == (old_settings, 99)
    assert old.items() < new.items()

    project.cli("pack", "--update", second, "--no-verify", *app(10, 1, 4))  # only a new launch
    environment.uv("install", project.root / "dist/app_kernels-1.2-py3-none-any.whl")
    for text, define, size in [(10, 1, 2), (10, 77, 4), (20, 5, 3)]:
        code = f"import sys; sys.argv[1:] = {text, define, size}\n{APP}"
        assert environment.run(code, env=NO_LINKER).value == (text + define, "binary")


@pytest.mark.slow
def test_a_target_whose_compiler_is_missing_keeps_its_binaries(project):
    project.write({"app.py": APP})
    options = ["--target", "sm_86", "--dynamic-define", "N", "--no-jit", "--no-verify"]
    env = {"TEST_DRIVER": ""}
    project.cli(
        "pack",
        "--name",
        "app-kernels",
        *options,
        *app(10, 1, 1),
        env=env | installed.nvidia_compiler(),
    )
    (first,) = project.root.glob("dist/*.whl")
    done = project.cli("pack", "--update", first, *app(20, 1, 1), env=env | NO_COMPILER)
    assert "nothing here compiles for sm_86. The pack keeps its binaries" in done.stderr
    assert "cannot build for sm_86" in done.stderr
    assert "prebuilt" not in done.stderr and "--as" not in done.stderr
    second = project.root / "dist/app_kernels-1.1-py3-none-any.whl"
    (_, old), (settings, new) = stored(first), stored(second)
    assert sum(name.endswith(".cubin") for name in old) == 2  # one of them is dynamic
    assert old.items() < new.items()
    assert (settings["targets"], settings["jit"]) == (["sm_86"], False)

    project.cli("pack", "--update", second, env=installed.nvidia_compiler())
    _, whole = stored(project.root / "dist/app_kernels-1.2-py3-none-any.whl")
    assert sum(name.endswith(".cubin") for name in whole) == 4


@pytest.fixture(scope="module")
def small_pack(tmp_path_factory):
    folder = Project(tmp_path_factory.mktemp("small") / "application")
    recording = DATA / "release-0.4/project/kernels.recording"
    options = ["--name", "app-kernels", "--version", "2.4rc1", "--no-jit"]
    folder.cli("pack", recording, *options, env={"CLKERNELS_DEVICES": "none"})
    return next(folder.root.glob("dist/*.whl"))


def test_options_replace_settings_and_no_version_is_written_twice(
    small_pack, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CLKERNELS_DEVICES", "none")
    assert main(["pack", "--update", str(small_pack), "--jit", "--timeout", "5"]) == 0
    settings, _ = stored("dist/app_kernels-2.5-py3-none-any.whl")
    assert (settings["jit"], settings["timeout"]) == (True, 5)
    assert main(["pack", "--update", str(small_pack)]) == 0
    assert "lacks whatever 2.5 has added" in capsys.readouterr().err
    assert stored("dist/app_kernels-2.6-py3-none-any.whl")[0]["jit"] is False


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *(
            ([str(wheel)], "can't be updated, as it holds no recording")
            for wheel in sorted(DATA.glob("release-*/*.whl"))
        ),
        (["pytest"], 'no pack named "pytest" is installed'),
        ([""], 'no pack named "" is installed'),
        (["absent.whl"], "cannot read the wheel absent.whl"),
        (["other.whl"], "other.whl is not a pack"),
        (["damaged.whl"], "pack.json of damaged.whl is damaged"),
        (["pack.whl", "--version", "2.3"], "expected a version above 2.4rc1"),
    ],
)
def test_what_cannot_be_updated_is_named_before_the_command_runs(
    small_pack, tmp_path, monkeypatch, capsys, arguments, message
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(small_pack, "pack.whl")
    with zipfile.ZipFile("other.whl", "w") as other:
        other.writestr("other-1.dist-info/METADATA", "Name: other")
    with zipfile.ZipFile(small_pack) as whole, zipfile.ZipFile("damaged.whl", "w") as damaged:
        for name in whole.namelist():
            damaged.writestr(name, "[]" if name.endswith("pack.json") else whole.read(name))
    assert main(["pack", "--update", *arguments, "--", "touch", "ran"]) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("ran")) and not list(tmp_path.glob("dist"))
