"""A build and a pack run their command once more, against the finished bundle."""

import re
import sys

import pytest
from support import KERNEL, NO_DEVICES, PRELUDE, Environment, kernel, run

pytestmark = pytest.mark.slow
STEADY = f"{PRELUDE}assert answer(cl.Program(ctx, {KERNEL!r}).build()) == 42\n"
SHUFFLED = "''.join(f'int {name}(void);' for name in set('abcdefghijkl'))"
FROM_SET = f"cl.Program(ctx, {SHUFFLED} + {kernel(1, 'from_set')!r}).build()\n"
WITH_PATH = f"cl.Program(ctx, {kernel(1, 'with_path')!r}).build('-DROOT=' + pkg.__path__[0])\n"
WITH_PID = f"cl.Program(ctx, {kernel('%d', 'with_pid')!r} % os.getpid()).build()\n"
TABLE = 'record = "python use.py"\nautoload = true\n'
PACK = ["pack", "--name", "app-kernels"]
COMMAND = ["--", sys.executable, "use.py"]


def test_the_build_ends_with_what_hit_and_the_seconds(project):
    code = f"{STEADY}assert os.environ['PYTHONHASHSEED'] == '7'\n{FROM_SET}"
    done = project.table(TABLE).write({"use.py": code}).cli("build", env={"PYTHONHASHSEED": 7})
    before, after = re.fullmatch(
        r"Verified: 2 of 2 programs hit, and no launch compiled. "
        r"Compiling took ([\d.]+) s without the wheel, and ([\d.]+) s with it.",
        done.stdout.splitlines()[-1],
    ).groups()
    assert float(before) > 0 and float(after) >= 0
    assert "warning" not in done.stderr


def test_each_unsteady_program_is_a_warning_or_an_error(project):
    project.table(TABLE).write({"use.py": f"import pkg\n{STEADY}{FROM_SET}{WITH_PATH}{WITH_PID}"})
    env = {"PYTHONHASHSEED": None}
    done = project.cli("build", env=env)
    assert "Verified: 1 of 4 programs hit" in done.stdout
    from_set, with_path, with_pid = done.stderr.split("warning: the program with ")[1:]
    line = f"import pkg\n{STEADY}{FROM_SET}".count("\n")
    assert f"from_set missed the finished wheel.\n  caller: use.py:{line}\n" in from_set
    assert "remedy: sort where the text is made, or set PYTHONHASHSEED=0" in from_set
    assert "this has -DROOT=" in with_path
    assert "Keep paths, process ids" in with_pid
    assert max(map(len, done.text.splitlines())) <= 240

    project.write({"use.py": STEADY + WITH_PID}).table(f"{TABLE}require-binaries = true")
    assert "with_pid missed" in project.backend(status=None).stderr
    assert not list(project.root.glob("dist/*.whl"))


def test_a_wheel_that_nothing_switches_on_is_told_so(project):
    done = project.table('record = "python use.py"').write({"use.py": STEADY}).cli("build")
    assert "remedy: set `autoload = true`" in done.stderr
    assert "Verified: 1 of 1 program hit" in project.table(TABLE).cli("build").stdout


@pytest.mark.parametrize("arguments", [["build"], PACK + COMMAND], ids=["build", "pack"])
def test_a_command_that_fails_only_against_the_bundle_fails_the_build(project, arguments):
    code = f"""{PRELUDE}origin = vars(cl.Program(ctx, {KERNEL!r}).build()).get("_clkernels_origin")
if origin and origin.tier: sys.exit("a wrong answer")"""
    done = project.table(TABLE).write({"use.py": code}).cli(*arguments, status=1)
    assert re.search(r"the bundle is at fault: .* passed from source", done.stderr)
    assert "| a wrong answer" in done.stderr
    assert not project.bundle.exists() and not (project.root / "dist").exists()


def test_a_pack_is_verified_in_a_copy_unless_that_is_turned_off(project):
    project.write({"use.py": f"{STEADY}print('ran', file=open('log', 'a'))"})
    done = project.cli(*PACK, *COMMAND)
    assert done.stdout.splitlines()[-1].startswith("Verified: 1 of 1 program hit, and no launch")
    assert (project.root / "log").read_text() == "ran\n"
    assert "erif" not in project.cli(*PACK, "--no-verify", *COMMAND).text
    assert "erif" not in project.table(f"{TABLE}verify = false").cli("build").stdout


def test_a_launch_that_compiles_is_counted_and_the_option_is_named(project):
    sized = "size = 3 if 'CLKERNELS_COPY' in os.environ else 1"
    launch = f"answer(cl.Program(ctx, {KERNEL!r}).build(), size=(size,), local=(size,))"
    done = project.write({"use.py": f"{PRELUDE}{sized}; {launch}"}).cli(*PACK, *COMMAND)
    assert "1 of 1 program hit, and 1 launch compiled" in done.stdout
    assert "so use `--no-jit`" in done.stderr
    assert "no launch compiled" in project.cli(*PACK, "--no-jit", *COMMAND).stdout


@pytest.mark.parametrize(
    ("more", "arguments", "env", "why"),
    [
        ("assert not os.getenv('CLKERNELS_COPY')", PACK + COMMAND, {}, "from source too: Assert"),
        ("", PACK + COMMAND, NO_DEVICES, "the pack has no binary for the device"),
        ("", ["build"], NO_DEVICES, "no program was recorded on a device here"),
    ],
)
def test_it_says_why_nothing_was_verified(project, more, arguments, env, why):
    done = project.table(TABLE).write({"use.py": STEADY + more}).cli(*arguments, env=env)
    assert done.stdout.splitlines()[-1].startswith("Nothing was verified, as ")
    assert why in done.stdout.splitlines()[-1]


def test_an_earlier_version_that_is_installed_does_not_answer_for_the_new_one(project, tmp_path):
    environment = Environment(tmp_path / "venv")
    environment.uv("install", project.table(TABLE).write({"use.py": STEADY}).wheel().file)
    build = [environment.python, "-m", "setuptools_clkernels", "build"]
    project.write({"use.py": STEADY.replace("42", "43")})
    assert "Verified: 1 of 1 program hit" in run(*build, cwd=project.root).stdout
    project.write({"use.py": STEADY}).table('record = "python use.py"')
    assert "Verified: 0 of 1 program hit" in run(*build, cwd=project.root).stdout


def test_a_pack_is_verified_without_the_results_of_its_first_run(project):
    project.write({"use.py": f"{STEADY}if not os.path.exists('done'): {WITH_PID}os.mkdir('done')"})
    assert "Verified: 1 of 2 programs hit" in project.cli(*PACK, *COMMAND).stdout
