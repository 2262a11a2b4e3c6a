"""`autoload`, and `clkernels pack`."""

import shutil
import sys

import pytest
from support import NO_DEVICES, NO_LINKER, PRELUDE, Environment, Project, kernel, run, snapshot

from setuptools_clkernels.cli import main

USE = (
    PRELUDE
    + "def kind(program): return getattr(vars(program).get('_clkernels_origin'), 'kind', None)\n"
)


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path / "venv")


@pytest.fixture(scope="module")
def packs(tmp_path_factory):
    """Two packs, made with no project. They have the kernels that write 1 and 2."""
    folder = Project(tmp_path_factory.mktemp("packs") / "application")
    for number in (1, 2):
        folder.record(
            f"answer(cl.Program(ctx, {kernel(number)!r}).build())", "-o", f"my [{number}].recording"
        )
        folder.cli(
            "pack",
            f"my [{number}].recording",
            "--name",
            f"App.Kernels-{number}",
            "--no-jit",
            "-w",
            "out",
        )
    return sorted((folder.root / "out").iterdir())


def test_installing_is_enough_and_uninstalling_leaves_nothing(packs, environment):
    assert [pack.name for pack in packs] == [
        f"app_kernels_{number}-1.0-py3-none-any.whl" for number in (1, 2)
    ]
    before = snapshot(environment.packages)
    modules = "import sys; print(set(sys.modules))"
    usual = environment.run(modules).value
    environment.uv("install", *packs)
    assert environment.run(modules).value == usual

    code = f"""{USE}
programs = [cl.Program(ctx, text).build() for text in {[kernel(1), kernel(2)]}]
outcomes = [(answer(one, size=(6,), local=(3,)), kind(one)) for one in programs]
show(outcomes, len(cl._clkernels_providers))"""
    assert environment.run(code, env=NO_LINKER).value == ([(1, "binary"), (2, "binary")], 2)
    environment.user.write({"app.py": code}).cli(
        "trace", "--require-hits", "--", environment.python, "app.py"
    )
    environment.user.cli("record", "--", environment.python, "app.py")
    assert (environment.user.root / "kernels.recording").read_text().count("local 3x1x1") == 2

    environment.uv("uninstall", "app-kernels-1", "app-kernels-2")
    assert snapshot(environment.packages) == before


@pytest.mark.parametrize("harm", ["manifest.json", "source/keys.py", "__init__.py"])
def test_a_damaged_pack_warns_once_and_stops_nothing(packs, environment, harm):
    environment.uv("install", *packs)
    damaged = environment.packages / "_clkernels_pack_app_kernels_1/_clkernels" / harm
    damaged.unlink()  # uv may have installed the two packs' equal files as hard links to one
    damaged.write_text("{ not what it was")
    assert environment.run("pass").stderr == ""
    code = f"{USE}show([kind(cl.Program(ctx, {kernel(2)!r}).build()) for _ in 'ab'])"
    done = environment.run(code, *(["-Werror::UserWarning"] if harm == "manifest.json" else []))
    assert done.value == ["binary", "binary"]
    assert done.stderr.count("Warning") == 1
    assert "app_kernels_1" in done.stderr


@pytest.mark.slow
def test_a_companion_serves_the_main_wheel_and_a_stale_one_is_only_a_miss(project, environment):
    project.write(
        {"pkg/k.cl": "#define WHERE __FILE__\n" + kernel(42)}
    )  # which text built at run time may not have
    project.cli("pack", "--name", "pkg-cpu")
    (companion,) = project.root.glob("dist/pkg_cpu-1-*.whl")
    environment.uv("install", companion)
    strict = {"python": [environment.python], "env": NO_LINKER | {"CLKERNELS_LOAD": "binary"}}
    assert project.as_installed(env=NO_DEVICES).outcome(**strict) == (42, "binary")
    newer = project.edit("pkg/k.cl", "42", "43").as_installed(env=NO_DEVICES)
    assert newer.outcome(python=[environment.python]) == (43, "source")

    # Nor may an installed pack answer for the compiler in a build.
    env = {"CLKERNELS_CACHE_DIR": project.scratch()}
    project.edit("pkg/k.cl", "43", "42").edit("pyproject.toml", "[1]", "[2]")
    run(
        environment.python,
        "-c",
        "from setuptools_clkernels.cli import main; main(['build'])",
        cwd=project.root,
        env=env,
    )
    assert (
        project.python("show(outcome(kernels.program('k'), 'k', (2,), (2,)))", env=NO_LINKER).value[
            1
        ]
        == "binary"
    )


@pytest.mark.parametrize("hook", ["build_wheel", "build_editable"])
def test_autoload_in_a_projects_own_wheel_does_not_import_the_package(project, environment, hook):
    project.write({"pkg/__init__.py": "raise SystemExit('imported')"})
    project.edit("pyproject.toml", "local-sizes", "autoload = true\nlocal-sizes").backend(hook)
    environment.uv("install", *project.root.glob("dist/*.whl"))
    if hook == "build_editable":
        project.cli("build")
    code = f"{USE}show(kind(cl.Program(ctx, {kernel(42)!r}).build()))"
    assert environment.run(code).value == "binary"


def test_autoload_that_is_switched_off_again_leaves_no_file_in_the_next_wheel(project):
    project.edit("pyproject.toml", "local-sizes", "autoload = true\nlocal-sizes").backend(
        env=NO_DEVICES
    )
    project.edit("pyproject.toml", "autoload = true", "").backend(env=NO_DEVICES)
    assert not [
        name
        for name in project.unpack(*project.root.glob("dist/*.whl")).names
        if name.endswith(".pth")
    ]


def test_it_replaces_no_other_wheel_and_guesses_no_version(project):
    project.edit("pyproject.toml", 'name = "pkg"', 'name = "other"').backend(env=NO_DEVICES)
    project.edit("pyproject.toml", 'name = "other"', 'name = "pkg"')
    shutil.rmtree(project.root / "other.egg-info")
    assert "exists and is not a pack" in project.cli("pack", "--name", "other", status=1).stderr
    project.edit("pyproject.toml", 'version = "1"', 'dynamic = ["version"]')
    assert (
        "--version: the project's version is dynamic"
        in project.cli("pack", "--name", "fine", status=1).stderr
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--name", "../up"], "--name: expected a name"),
        (["--name", "json"], "would hide another"),
        (["--name", "PKG"], "would overwrite the project itself"),
        (["--name", "PKG", "pkg/k.cl"], "would overwrite the project itself"),
        (["--name", "pytest"], "would overwrite the installed package"),
        (["--name", "fine", "--version", "1\nRequires-Dist: x"], "--version: expected a version"),
        (["--name", "fine", "--target", "nvidea"], 'did you mean "nvidia"'),
        (["--name", "fine", "--target", "nvidia,amd"], '"nvidia,amd"'),
        (["--name", "fine", "--dynamic-define", "N=1"], "--dynamic-define: "),
        (["--name", "fine", "--", "true"], "there is nothing to pack"),
        (["--name", "fine", "absent.recording"], "there is no recording absent.recording"),
        (["--name", "fine", "pyproject.toml"], "is not a whole recording"),
        (["--name", "fine", "-C", "pkg"], "there is nothing to pack"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(project, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(project.root)
    assert main(["pack", *arguments]) == 1
    assert message in capsys.readouterr().err
    assert not (project.root / "dist").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("My.App", '"my_app" would overwrite the installed package of that name'),
        ("lab", '"lab" would hide'),
        ("earlier-pack", "there is nothing to pack"),
        ("app", "there is nothing to pack"),
    ],
)
def test_a_name_that_the_commands_environment_has_is_refused(
    project, monkeypatch, capsys, name, message
):
    """The last two names are accepted, and so the command's lack of programs is the error."""
    files = {
        "../site/my_app-1.dist-info/METADATA": "Name: my-app",
        "../site/earlier_pack-1.dist-info/WHEEL": "Generator: setuptools-clkernels (0.2.0)",
        "../site/earlier_pack/__init__.py": "",
        "../site/lab/__init__.py": "",
        "app.py": "import sys; sys.path.append('../site'); import pyopencl; pyopencl.Program",
    }
    monkeypatch.chdir(project.write(files).root)
    assert main(["pack", "--name", name, "--", sys.executable, "app.py"]) == 1
    assert message in capsys.readouterr().err
