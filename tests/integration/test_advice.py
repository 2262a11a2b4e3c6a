"""Each piece of `trace`'s advice ends the misses when it is followed."""

import json
import os
import shlex
import sys
from pathlib import Path

import installed
import pytest
from support import DATA, KERNEL, NO_DEVICES, PRELUDE, Environment, kernel, run

from setuptools_clkernels import api
from setuptools_clkernels.observe.command import Ending

APP = f"""{PRELUDE}
text, define, size = sys.argv[1:4]
if text == "set":
    text = " + ".join(f"'{{letter}}'" for letter in set("abcdefghijkl"))
program = cl.Program(ctx, {kernel("%s + N")!r} % text).build(f"-DN={{define}}")
answer(program, size=(int(size),), local=(int(size),))
"""
AWKWARD = 'it\'s "$HOME"; a `b` \N{DEGREE SIGN}'
ON_PATH = {"PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])}


@pytest.fixture
def environment(tmp_path):
    made = Environment(tmp_path / "venv")
    made.user.write({"my app.py": APP})
    return made


def advice(environment, *arguments, status=1, **options):
    """Trace the application. Return the output, and the last step's lines to paste."""
    command = ["--", environment.python, "my app.py", *arguments]
    done = environment.user.cli("trace", "--require-hits", *command, status=status, **options)
    lines = done.stdout.rpartition("To win back")[2].splitlines()
    return " ".join(done.stdout.split()), [line[4:] for line in lines if line.startswith("    ")]


def paste_and_install(environment, line, env=()):
    done = run("sh", "-c", line, cwd=environment.user.root, env={**ON_PATH, **dict(env)})
    environment.uv("install", environment.user.root / shlex.split(done.stderr.splitlines()[-1])[-1])


@pytest.mark.slow
def test_a_pack_is_made_and_then_grows_by_pasting(environment):
    inputs = {
        (1, 1, 1, AWKWARD): "clkernels pack --name app-kernels -- ",
        (1, 1, 2): "clkernels pack --update app-kernels -- ",  # a launch
        (1, 2, 2): "clkernels pack --update app-kernels --dynamic-define N -- ",
        ("get_local_id(0)", 1, 1): "clkernels pack --update app-kernels -- ",
    }
    for arguments, start in inputs.items():
        said, (line,) = advice(environment, *arguments)
        assert line.startswith(start)
        assert shlex.split(line)[-len(arguments) :] == list(map(str, arguments))
        assert ("can differ by one" in said) == ("--dynamic-define" in line)
        paste_and_install(environment, line)
    for arguments in [*inputs, (1, 99, 1)]:
        advice(environment, *arguments, status=0)


@pytest.mark.slow
def test_the_update_finds_a_pack_although_a_wrapper_hides_the_commands_python(environment):
    paste_and_install(environment, *advice(environment, 1, 1, 1)[1])
    wrapped = ["--", "env", "A=1", environment.python, "my app.py", "get_local_id(0)", 1, 1]
    line = environment.user.cli("trace", *wrapped).stdout.splitlines()[-1]
    paste_and_install(environment, line)
    environment.user.cli("trace", "--require-hits", *wrapped)


@pytest.mark.slow
def test_a_pack_that_is_made_anew_gets_a_higher_version(environment):
    paste_and_install(environment, *advice(environment, 1, 1, 1)[1])
    (environment.packages / "_clkernels_pack_app_kernels/pack.json").unlink()  # as before 0.5
    (line,) = advice(environment, 1, 1, 2)[1]
    assert line.startswith("clkernels pack --name app-kernels --version 1.1 -- ")
    paste_and_install(environment, line)
    advice(environment, 1, 1, 2, status=0)


@pytest.mark.slow
def test_a_define_that_cannot_be_dynamic_is_not_advised_twice(environment):
    arguments = ["sizeof(int[N])", 1, 1]
    command = ["--dynamic-define", "N", "--", environment.python, "my app.py", *arguments]
    done = environment.user.cli("pack", "--name", "app-kernels", "--no-verify", *command)
    assert "gets no dynamic binary for N" in done.stderr
    environment.uv("install", *environment.user.root.glob("dist/*.whl"))
    said, (line,) = advice(environment, "sizeof(int[N])", 2, 1)
    assert "dynamic" not in said
    assert "Each value needs its own recording" in said
    paste_and_install(environment, line)
    advice(environment, "sizeof(int[N])", 2, 1, status=0)


@pytest.mark.slow
def test_a_fixed_seed_ends_the_misses_of_a_text_that_follows_a_set(environment):
    unfixed, fixed = {"PYTHONHASHSEED": None}, {"PYTHONHASHSEED": 0}
    paste_and_install(environment, *advice(environment, "set", 1, 1, env=unfixed)[1], unfixed)
    said, (line,) = advice(environment, "set", 1, 1, env=unfixed)
    assert "Set PYTHONHASHSEED=0 for this step and for every run" in said
    paste_and_install(environment, line, fixed)
    advice(environment, "set", 1, 1, env=fixed, status=0)


@pytest.mark.slow
@pytest.mark.parametrize("release", ["0.2", "0.3", "0.4"])
def test_an_old_pack_is_traced_and_gets_a_second_one_beside_it(environment, release):
    environment.uv("install", *DATA.glob(f"release-{release}/*.whl"))
    said, (line,) = advice(environment, 1, 1, 1)
    number = APP[: APP.index("program = cl.Program(ctx")].count("\n") + 1
    assert f"my app.py:{number} the bundle has no program" in said
    assert "can't be updated" in said
    paste_and_install(environment, line)
    advice(environment, 1, 1, 1, status=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "env", "line"),
    [
        ("2 1 1", {}, "record"),
        ("1 1 2", {}, "record"),
        ("1 2 1", {}, 'dynamic-defines = ["N"]'),
        ("1 1 1", NO_DEVICES, 'targets = ["x86-64-v3"]'),
    ],
    ids=["text", "launch", "define", "device"],
)
def test_for_a_wheel_the_lines_go_into_the_table(project, environment, first, env, line):
    def install(table, env=()):
        site = project.table(f"autoload = true\nverify = false\n{table}").wheel(env=env)
        environment.uv("install", "--reinstall", site.file)

    project.write({"my app.py": APP})
    project.cli("record", "--", sys.executable, "my app.py", *first.split())
    install('recordings = "kernels.recording"', env)
    said, lines = advice(environment, 1, 1, 1, AWKWARD)
    assert "add this to [tool.clkernels] of pkg" in said
    assert lines[0].startswith(line)
    # Where there are two lines, the first must do its part alone.
    only_targets = {"CLKERNELS_TARGETS": None} if env else {}
    install(f'recordings = "kernels.recording"\n{lines[0]}', only_targets)
    advice(environment, 1, 1, 1, AWKWARD, status=0)


@pytest.mark.slow
def test_on_a_card_a_wheel_is_sent_to_record_there(project):
    miss = api.Build(["k"], "no-binary", "", "", 1, ["nvidia"], [str(project.bundle)])
    traced = api.Trace([miss], [], Ending(0, False, 1, ""), [])
    (step,) = api.steps(traced, [sys.executable, "my app.py", "1", "1", "1"])
    record = next(note for note in step.notes if "clkernels record" in note).partition(": ")[2]
    run("sh", "-c", record, cwd=project.write({"my app.py": APP}).root, env=ON_PATH)
    env = NO_DEVICES | installed.nvidia_compiler() | {"CLKERNELS_TARGETS": "sm_86"}
    assert step.lines[0] == 'targets = ["nvidia"]'
    assert project.table("\n".join(step.lines)).as_installed(env=env).binaries()


def traced(site, code, status, env=()):
    site.write({"app.py": f"{PRELUDE}from pkg._clkernels import kernels\n{code}"})
    command = ["trace", "--require-hits", "--json", "t.json", "--", sys.executable, "app.py"]
    done = site.cli(*command, status=status, env=env)
    done.programs = json.loads(Path(site.root, "t.json").read_text())["programs"]
    return done


BUILD = f"kernels.intercept(); program = cl.Program(ctx, {KERNEL!r}); "
USE = "kernels.program('k', ctx)"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "env", "step", "mended"),
    [
        (USE, {"CLKERNELS_LOAD": "source"}, "unset CLKERNELS_LOAD", USE),
        (USE, {"PYOPENCL_BUILD_OPTIONS": "-w"}, "unset PYOPENCL_BUILD_OPTIONS", USE),
        (USE, {"POCL_EXTRA_BUILD_FLAGS": "-w"}, "unset the variable that the reason names", USE),
        (
            BUILD + "program.devices; program.build()",
            {},
            "after `build`",
            BUILD + "program.build().devices",
        ),
        (
            BUILD + "program.build('-w'); program.build()",
            {},
            "a new Program",
            f"{BUILD}program.build()\n" * 2,
        ),
        (BUILD + "program.compile()", {}, "call `build` once", BUILD + "program.build()"),
        (
            f"ctx = cl.Context(devices()); {BUILD}program.build(devices=devices()[:1])",
            {"POCL_DEVICES": "pthread pthread"},
            "a context that has just those devices",
            BUILD + "program.build(devices=devices()[:1])",
        ),
    ],
    ids=["forced", "options", "variable", "queried", "rebuilt", "linked", "devices"],
)
def test_a_change_to_the_code_or_the_variables_ends_the_miss(bundled, code, env, step, mended):
    assert step in traced(bundled, code, 1, env).stdout
    traced(bundled, mended, 0)


@pytest.mark.slow
def test_a_stale_or_damaged_bundle_is_made_again(project):
    project.cli("build")
    project.edit("pkg/k.cl", "42", "43")
    assert "run `clkernels build`" in traced(project, USE, 1).stdout.splitlines()[-1]
    project.cli("build")
    whole = {path: path.read_bytes() for path in project.binaries()}
    for path in whole:
        path.write_bytes(b"damaged")
    assert "reinstall the package" in traced(project, USE, 1).stdout.splitlines()[-1]
    for path, content in whole.items():
        path.write_bytes(content)
    traced(project, USE, 0)


def test_another_record_of_the_runtimes_log_is_no_miss(bundled):
    code = "import logging; logging.getLogger('clkernels').info('repaired PoCL')\n"
    done = traced(bundled, f"{code}cl.Program(ctx, {KERNEL!r}).build()", 1)
    assert [one["reason"] for one in done.programs] == ["no bundle was asked for it"]
