"""`clkernels record`, and replaying what it wrote."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import SoftFileLock
from support import (
    CLKERNELS,
    DATA,
    KERNEL,
    NO_LINKER,
    PRELUDE,
    eventually,
    is_running,
    kernel,
    run,
    snapshot,
)
from test_pack_startup import LAZY_IMPORT

from setuptools_clkernels import api
from setuptools_clkernels.cli import main
from setuptools_clkernels.compiler.drivers.pocl import archive as pocl_archive
from setuptools_clkernels.errors import Error

TABLE = 'recordings = ["*.recording"]'
ONE = f"answer(cl.Program(ctx, {KERNEL!r}).build())"
ARRAYS = """
    import pyopencl.array as cla
    x = cla.to_device(cl.CommandQueue(ctx), np.arange(1000, dtype=np.int32))
    found = int(cla.sum(2 * x + 1).get()), int(cla.cumsum(x).get()[-1])
"""


def recorded(project, name="kernels.recording"):
    return json.loads((project.root / name).read_text())["programs"]


@pytest.fixture(scope="module")
def one_program(tmp_path_factory):
    """The path of a recording of ONE."""
    path = tmp_path_factory.mktemp("one") / "kernels.recording"
    assert api.record([sys.executable, "-c", PRELUDE + ONE], path).status == 0
    return path


@pytest.fixture
def record(project, one_program, monkeypatch, capfd):
    """Runs `clkernels record` in this process, beside that recording, and returns its messages."""
    shutil.copy(one_program, project.root)
    monkeypatch.chdir(project.root)

    def call(*arguments, code=None, status=0):
        command = [] if code is None else ["--", sys.executable, "-c", code]
        assert main(["record", *arguments, *command]) == status
        return capfd.readouterr().err

    return call


@pytest.mark.slow
def test_pyopencls_arrays_run_without_compiling(project):
    project.record(ARRAYS)
    site = project.table(TABLE).wheel()
    assert site.python(
        f"\n    kernels.intercept(){ARRAYS}    show(found)", env=NO_LINKER
    ).value == (10**6, 499500)


@pytest.mark.slow
def test_a_recording_is_the_same_for_the_same_run_and_names_no_path(project):
    code = """
        here = os.getcwd()
        text = f'#line 1 "{here}/made.cl"\\n#include "{here}/inc/a.h"\\n'
        text += '#include <pyopencl-complex.h>\\n'
        text += '#include <b.h>\\n__kernel void k(__global int *out) { *out = A + B; }'
        program = cl.Program(ctx, text).build(["-I", f"{here}/inc"])
        for size in {1, 2, 4}:
            answer(program, size=(8,), local=(size,))
    """
    project.write({"inc/a.h": "#define A 1", "inc/b.h": "#define B 2"})
    twin = project.copy()
    texts = []
    for one in (project, twin):
        one.record(code)
        texts.append((one.root / "kernels.recording").read_text())
    assert texts[0] == texts[1]
    assert "#define B 2" in texts[0]
    assert str(project.root.parent) not in texts[0]
    assert "site-packages" not in texts[0]

    shutil.rmtree(project.root / "inc")  # replay needs nothing of the recording machine
    site = project.table(TABLE).as_installed()
    use = f"\n        os.chdir({str(twin.root)!r}); kernels.intercept(){code}"
    use += "        show(outcome(program))"
    assert site.python(use, env=NO_LINKER).value == (3, "binary")
    twin.write({"inc/b.h": "#define B 5"})
    assert site.python(use).value == (6, "source")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_child_processes_are_recorded(project, method):
    child = PRELUDE + f"answer(cl.Program(ctx, {kernel('N')!r}).build(f'-DN={{number}}'))"
    code = f"""
        import multiprocessing
        def work(number):
            exec({child!r}, {{"number": number}})
        if __name__ == "__main__":
            with multiprocessing.get_context({method!r}).Pool(2) as pool:
                pool.map(work, [1, 2])
    """
    project.record(code, prelude="")
    assert sorted(one["options"] for one in recorded(project)) == [["-DN=1"], ["-DN=2"]]
    assert all(one["launches"] == {"k": ["local 1x1x1"]} for one in recorded(project))


@pytest.mark.slow
def test_pytest_xdist_is_recorded(project):
    tests = "".join(
        f"def test_{n}(): assert answer(cl.Program(ctx, {kernel(n)!r}).build()) == {n}\n"
        for n in (1, 2)
    )
    project.write({"test_it.py": PRELUDE + tests})
    own_folder = (
        f"--basetemp={project.scratch()}"  # or it would first delete the folders of earlier runs
    )
    project.cli("record", "--", sys.executable, "-m", "pytest", "-n", "2", own_folder)
    assert len(recorded(project)) == 2


@pytest.mark.slow
def test_hits_are_recorded_and_their_launches_join_the_declared_program(project):
    project.cli("build")
    code = """
        from pkg._clkernels import kernels
        assert outcome(kernels.program("k", ctx), size=(4,), local=(2,)) == (42, "binary")
        with kernels.intercept():
            program = cl.Program(ctx, open("pkg/k.cl").read()).build()
        assert outcome(program, size=(4,), local=(4,)) == (42, "binary")
    """
    project.record(code)
    site = project.table(f'files = ["pkg/k.cl"]\n{TABLE}').as_installed()
    assert len(site.binaries()) == 1
    use = "show([answer(kernels.program('k'), size=(4,), local=(size,)) for size in (2, 4)])"
    assert site.python(use, env=NO_LINKER).value == [42, 42]


@pytest.mark.slow
def test_launches_add_up_and_only_launched_kernels_are_specialised(project):
    build = f"program = cl.Program(ctx, {KERNEL + kernel(1, 'idle')!r}).build()\n"
    project.record(
        build + "answer(program, size=(4,), local=(2,), global_offset=(3,))", "-o", "a.recording"
    )
    enqueue = """
k = program.k
k.set_args(buffer := cl.Buffer(ctx, cl.mem_flags.READ_WRITE, 4))
cl.enqueue_nd_range_kernel(cl.CommandQueue(ctx), k, (2,), (4,), g_times_l=True).wait()
"""
    project.record(build + enqueue, "-o", "b.recording")
    archive = pocl_archive.parse(project.table(TABLE).as_installed().binaries()[0].read_bytes())
    assert archive.shapes("k") == {
        "2-1-1",
        "2-1-1-smallgrid",
        "4-1-1-goffs0",
        "4-1-1-goffs0-smallgrid",
    }
    assert archive.shapes("idle") == set()


@pytest.mark.slow
def test_a_local_size_left_to_the_driver_hits_on_other_core_counts(project):
    launches = (
        "[answer(program, size=size, local=None) for size in [(4096,), (100, 60), (1 << 20,)]]"
    )
    project.record(f"program = cl.Program(ctx, {KERNEL!r}).build(); {launches}")
    site = project.table(TABLE).as_installed()
    for cores in (2, 8, 64):
        code = f"program = kernels.build(ctx, {KERNEL!r}); show({launches})"
        assert (
            site.python(code, env={"POCL_MAX_PTHREAD_COUNT": cores, **NO_LINKER}).value == [42] * 3
        )


@pytest.mark.parametrize(
    "name", ["fifo.recording", "null.recording", "link.recording", "notes.md", "loop.recording"]
)
def test_record_replaces_nothing_but_a_recording(project, record, name):
    project.write({"notes.md": 'A file starts with "kind": "setuptools-clkernels recording".'})
    os.mkfifo(project.root / "fifo.recording")
    for link, target in {
        "null": os.devnull,
        "link": "pyproject.toml",
        "loop": "loop.recording",
    }.items():
        (project.root / f"{link}.recording").symlink_to(target)
    before = snapshot(project.root)
    assert "is not a recording" in record("-o", name, code="", status=1)
    assert snapshot(project.root) == before


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGQUIT])
@pytest.mark.slow
def test_a_signal_leaves_no_process_and_no_folder_and_keeps_the_programs(project, how):
    code = f"""{PRELUDE}cl.Program(ctx, {KERNEL!r}).build()
import subprocess
grandchild = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
print(os.getpid(), grandchild.pid, flush=True)
grandchild.wait()"""
    command, temporary = [*CLKERNELS, "record", "--", sys.executable, "-c", code], project.scratch()
    with subprocess.Popen(
        command,
        cwd=project.root,
        env={**os.environ, "TMPDIR": temporary, "CLKERNELS_CACHE_DIR": temporary},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(how, signal.SIG_DFL),
    ) as record:
        pids = record.stdout.readline().decode().split()
        if how == signal.SIGTERM:
            while b"recording: 1 program and 0 launches so far" not in (
                line := record.stderr.readline()
            ):
                assert line
        record.send_signal(how)
        assert record.wait() == 128 + how
    eventually(lambda: not any(map(is_running, pids)))
    assert (len(pids), list(temporary.iterdir())) == (2, [])
    assert len(recorded(project, "kernels.recording.partial")) == 1
    assert not (project.root / "kernels.recording").exists()


def test_a_command_that_ends_well_on_ctrl_c_does_not_replace_the_recording(project):
    code = f"cl.Program(ctx, {KERNEL!r}).build(); os.kill(os.getppid(), signal.SIGINT); os._exit(0)"
    command = [*CLKERNELS, "record", "--", sys.executable, "-c", f"{PRELUDE}import signal; {code}"]

    def default_handler():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job ignores it

    assert subprocess.run(command, cwd=project.root, preexec_fn=default_handler).returncode == 130
    assert [path.name for path in project.root.glob("kernels.*")] == ["kernels.recording.partial"]


def test_a_program_that_only_an_earlier_release_took_is_kept_but_not_built(project):
    shutil.copy(DATA / "format-1/project/kernels.recording", project.root)
    project.edit("kernels.recording", '"#define V 40"', '"#define V __has_include(HEADER)"').write(
        {"more.recording": ""}
    )
    project.cli("record", "--add", "kernels.recording", "-o", "more.recording")
    assert recorded(project, "more.recording") == recorded(project)
    built = project.table('recordings = ["kernels.recording"]').cli(
        "build", env={"CLKERNELS_DEVICES": "none"}
    )
    assert "is left out, and will build from source" in built.stderr


@pytest.mark.slow
def test_text_that_changes_from_run_to_run_is_pointed_out(project):
    shuffled = "''.join(f'int {name}(void);' for name in set('abcdefgh'))"
    code = f"cl.Program(ctx, {shuffled} + {KERNEL!r}).build()"
    assert "PYTHONHASHSEED" not in project.record(code, env={"PYTHONHASHSEED": 1}).stderr
    message = project.record(code, "--check", env={"PYTHONHASHSEED": 2}, status=1).stderr
    assert "PYTHONHASHSEED" in message
    assert "Record it again" not in message
    assert "PYTHONHASHSEED" in project.record(code, "--append", env={"PYTHONHASHSEED": 2}).stderr


def test_what_no_key_can_be_sure_of_is_not_recorded(project):
    computed = '#define H "v.h"\n#include H\n' + kernel("V")
    done = project.write({"v.h": "#define V 1"}).record(
        f"{ONE}; cl.Program(ctx, {computed!r}).build('-I .')"
    )
    assert "only the compiler can tell" in done.stderr
    assert len(recorded(project)) == 1


@pytest.mark.slow
def test_a_recorded_program_that_does_not_compile_here_is_skipped(project):
    project.record(f"{ONE}; cl.Program(ctx, {kernel('1234')!r}).build()")
    site = project.edit("kernels.recording", "1234", "only_on_a_gpu()").table(TABLE).as_installed()
    assert "warning: k (recorded" in site.built.stderr
    assert len(site.binaries()) == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "Upgrade setuptools-clkernels"),
        (' "programs"', '<<<<<<< HEAD\n "programs"', "merge conflict"),
        ("local 1x1x1", "local 1,2", "is not a launch"),
    ],
)
def test_a_damaged_recording_is_one_clear_error(project, record, old, new, message):
    project.edit("kernels.recording", old, new)
    assert message in record("--append", code="open('ran', 'w')", status=1)
    assert not (project.root / "ran").exists()
    with pytest.raises(Error, match=message):
        api.check(api.Project.read(project.table(TABLE).root))


@pytest.mark.slow
def test_replay_finds_the_headers_that_the_driver_found(project):
    project.write({"a/x.h": "#pragma once\n#include_next <x.h>", "b/x.h": "#define V 7"})
    project.write({"forced/pyopencl-complex.h": "#error pyopencl's own comes first"})
    text = "#include <x.h>\n#include <pyopencl-complex.h>\n" + kernel("V")
    code = f"program = cl.Program(ctx, {text!r}).build('-Ia -Ia -Ib'); answer(program)"
    env = {"PYOPENCL_BUILD_OPTIONS": "-I forced"}
    project.record(code, env=env)
    use = f"os.chdir({str(project.root)!r}); kernels.intercept(); {code}; show(outcome(program))"
    assert project.table(TABLE).as_installed().python(use, env=env).value == (7, "binary")


def test_no_spelling_of_a_path_is_recorded(project):
    here = project.write({"v.h": "#define V 1"}).root
    heads = [f'# 1 "{here}/a.cl" 3\n', f' #line 1 "{here}/a.cl" \n', f'#  include "{here}/v.h"\n']
    texts = [head + KERNEL for head in heads] + [heads[1] + kernel("sizeof(__FILE__)")]
    project.record(f"for text in {texts!r}: answer(cl.Program(ctx, text).build(), local=(0,))")
    assert [one["launches"] for one in recorded(project)] == [{"k": ["global 1"]}] * 4
    assert str(here) not in (here / "kernels.recording").read_text()


def test_a_recorded_command_may_itself_record(project):
    project.write({"workload.py": PRELUDE + ONE})
    project.cli(
        "record",
        "-o",
        "outer.recording",
        "--",
        *CLKERNELS,
        "record",
        "--",
        sys.executable,
        "workload.py",
    )
    assert len(recorded(project)) == 1


def test_an_editable_install_needs_no_recording(project):
    project.table('recordings = ["kernels.recording"]')
    assert "clkernels record" in project.cli("build", status=1).stderr
    run(
        sys.executable,
        "-c",
        "from setuptools import build_meta as b; b.build_editable('dist')",
        cwd=project.root,
    )
    project.record(f"from pkg._clkernels import kernels; kernels.intercept(); {ONE}")
    assert len(recorded(project)) == 1


@pytest.mark.slow
def test_a_warm_cache_of_pyopencls_hides_no_build(project):
    code = "import pyopencl.scan; pyopencl.scan.InclusiveScanKernel(ctx, np.int32, 'a + b', '0')"
    env = {"XDG_CACHE_HOME": project.scratch()}
    project.record(code, "-o", "cold.recording", env=env)
    counted = f"""{PRELUDE}
builds, build = [], cl.Program.build
cl.Program.build = lambda self, *args, **more: builds.append(self) or build(self, *args, **more)
{code}
show(len(builds))"""
    cold, warm = (project.python(counted, env=env, prelude=False).value for _ in range(2))
    assert warm < cold
    project.record(code, env=env)
    assert recorded(project) == recorded(project, "cold.recording")


def test_recordings_that_are_added_at_once_are_all_kept(one_program, tmp_path):
    folder, text = tmp_path / "out", one_program.read_text()
    folder.mkdir()
    for number in range(8):
        (tmp_path / str(number)).write_text(text.replace("= 42;", f"= {number};"))
    with ThreadPoolExecutor(8) as pool:
        parts = [tmp_path / str(number) for number in range(8)]
        list(pool.map(lambda part: api.add_recording(folder / "all.recording", part), parts))
    assert len(api.list_recording(folder / "all.recording")) == 8
    assert [path.name for path in folder.iterdir()] == ["all.recording"]


def test_append_waits_for_the_lock_and_keeps_what_was_added_meanwhile(one_program, tmp_path):
    path = tmp_path / "kernels.recording"
    command = [sys.executable, "-c", f"{PRELUDE}cl.Program(ctx, {kernel(1)!r}).build()"]
    runs = []
    with ThreadPoolExecutor() as pool:
        with SoftFileLock(tmp_path / ".kernels.recording.lock"):
            outcome = pool.submit(api.record, command, path, append=True, waiting=runs.append)
            eventually(lambda: runs and not runs[0].events.exists())
            assert not path.exists()
            shutil.copy(one_program, path)
        assert "recorded 2 programs" in outcome.result().message


def test_a_check_that_sees_no_program_fails(one_program):
    with pytest.raises(Error, match="could not be checked, as the run gave no program") as caught:
        api.record(["true"], one_program, check=True)
    assert "not a library in C or C++" in caught.value.warnings[0]


def test_a_rank_that_sees_nothing_of_this_nodes_temporary_folder_is_recorded(project):
    rank = [sys.executable, "-c", PRELUDE + ONE]
    code = f"""import os, subprocess
there = {{name: value.replace("/node0", "/node1") for name, value in os.environ.items()}}
subprocess.run({rank!r}, env=there, check=True)"""
    for node in ("node0", "node1"):
        (project.root / node).mkdir()
    project.record(code, prelude="", env={"TMPDIR": project.root / "node0"})
    assert len(recorded(project)) == 1


def test_each_header_from_outside_the_project_is_named(project):
    project.write({"../private/unused.h": "", "../private/linked.h": "", "own.h": ""})
    (project.root / "link.h").symlink_to("../private/linked.h")
    text = '#ifdef NEVER\n#include <unused.h>\n#endif\n#include "own.h"\n#include "link.h"\n'
    text += "#include <pyopencl-complex.h>\n" + KERNEL
    done = project.record(f"cl.Program(ctx, {text!r}).build('-I . -I ../private')")
    named = re.findall(r"warning: (.*) is outside the project", done.stderr)
    assert sorted(named) == [
        str(project.root.parent.resolve() / "private" / name) for name in ("linked.h", "unused.h")
    ]


def test_a_failing_command_leaves_the_recording_whole_and_is_kept_apart(
    project, record, one_program
):
    failed = record(code=f"{PRELUDE}cl.Program(ctx, {kernel(1)!r}).build(); exit(7)", status=7)
    record(code="import os; os.kill(os.getpid(), 9)", status=137)
    assert "built no OpenCL program" in record(code="")
    assert "cannot run no-such-command" in record("--", "no-such-command", status=1)
    assert (project.root / "kernels.recording").read_bytes() == one_program.read_bytes()
    record(*shlex.split(failed.partition("run: clkernels record ")[2]))
    assert len(recorded(project)) == 2


MORE = f"{PRELUDE}{ONE[:-1]}, 'k', (2,), (2,)); cl.Program(ctx, {kernel(1, 'newer')!r}).build()"


def test_append_adds_programs_and_launches(project, record):
    record("--append", code=MORE)
    launches = sorted(str(one["launches"]) for one in recorded(project))
    assert launches == ["{'k': ['local 1x1x1', 'local 2x1x1']}", "{}"]


@pytest.mark.slow
def test_check_tells_when_the_recording_is_stale(project, record, one_program):
    assert "absent.recording" in record("--check", "-o", "absent.recording", code="", status=1)
    new_launch = record("--check", code=MORE.rpartition("; cl.Program")[0])
    assert "lacks a launch of k: local 2x1x1" in new_launch
    assert "newer (recorded" in record("--check", code=MORE, status=1)
    assert (project.root / "kernels.recording").read_bytes() == one_program.read_bytes()


def test_with_a_lazy_import_and_the_environments_own_sitecustomize(project):
    project.write({"site/sitecustomize.py": "import os; os.environ['MARK'] = NAME = '1'"})
    code = f"from sitecustomize import NAME; assert os.environ['MARK']; {ONE}"
    project.record(code, prelude=LAZY_IMPORT + PRELUDE, env={"PYTHONPATH": project.root / "site"})
    assert len(recorded(project)) == 1
