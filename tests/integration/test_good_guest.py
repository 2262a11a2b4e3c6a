"""The runtime changes in a process only what docs/process.md lists, and bears others' changes."""

import re

import pytest
from support import KERNEL, NO_LINKER, PRELUDE, ROOT, Environment, Project, kernel

STATE = """
import gc, inspect, os, signal, sys, threading

def state_of_python():
    state = {f"sys.{name}": value for name, value in vars(sys).items()}
    for name, value in list(state.items()):
        if isinstance(value, list):
            state[name] = list(value)
    state["gc.callbacks"] = list(gc.callbacks)
    state["signals"] = [signal.getsignal(number) for number in signal.valid_signals()]
    state["hooks"] = sys.gettrace(), sys.getprofile(), threading.getprofile()
    state["surroundings"] = os.getcwd(), dict(os.environ), threading.enumerate()
    return state

def state_of_pyopencl():
    state = {}
    for module in sys.modules["pyopencl"], sys.modules["pyopencl._cl"]:
        state[module.__name__] = type(module)
        for name, value in vars(module).items():
            state[f"{module.__name__}.{name}"] = value
            if inspect.isclass(value):
                for member, content in vars(value).items():
                    state[f"pyopencl.{name}.{member}"] = content
    return state

def changes(before, after):
    return [name for name in before | after if before.get(name) != after.get(name)]
"""


def documented():
    """Return the names that each section of the page has in the first column of its table."""
    sections = {}
    for section in (ROOT / "docs/process.md").read_text(encoding="utf-8").split("\n## ")[1:]:
        first_column = " ".join(re.findall(r"(?m)^\| (.*?) \|", section))
        names = re.findall(r"`((?:sys|gc|pyopencl)\.[\w.]+)`", first_column)
        sections[section.partition("\n")[0]] = sorted(names)
    return sections


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("guest") / "project")
    project.table('files = ["k.cl"]').write({"k.cl": KERNEL})
    project.cli("pack", "--name", "guest", "--no-jit")
    return next(project.root.glob("dist/*.whl"))


@pytest.fixture
def environment(tmp_path, pack):
    return Environment(tmp_path / "venv").unpack(pack)


def test_the_manual_lists_what_a_pack_changes_as_python_starts(pack, project):
    code = f"""{STATE}
import site
before = state_of_python()
site.addsitedir({str(project.unpack(pack).root)!r})
sys.path.pop()
print(sorted(changes(before, state_of_python())))"""
    assert project.python(code, prelude=False).value == documented()["When Python starts"]


def test_the_manual_lists_what_interception_and_a_hit_change(bundled):
    code = f"""{STATE}{PRELUDE}
def changed_by(action):
    before = state_of_python() | state_of_pyopencl()
    action()
    return sorted(changes(before, state_of_python() | state_of_pyopencl()))

from pkg._clkernels import drivers
drivers.prepare(ctx.devices[0])
answer(cl.Program(ctx, {kernel(1)!r}).build())  # so that pyopencl has made its own changes
from pkg._clkernels import kernels
started = changed_by(kernels.intercept)
os.environ["CLKERNELS_LOAD"] = "source"
turned_off = changed_by(lambda: answer(kernels.program("k", ctx)))
del os.environ["CLKERNELS_LOAD"]
show(started, turned_off, changed_by(lambda: answer(cl.Program(ctx, {KERNEL!r}).build())))"""
    started, turned_off, hit = bundled.python(code, prelude=False).value
    page = documented()
    assert started == page["When interception starts"]
    assert turned_off == []
    assert hit == sorted(page["At the first hit"] + page["At the first hit on PoCL"])


def test_the_thread_ends_with_the_last_launch_that_waits(environment):
    code = f"""{PRELUDE}
import threading
k, queue = cl.Program(ctx, {KERNEL!r}).build().k, cl.CommandQueue(ctx)
names = []
for size in 1, 2:
    gate = cl.UserEvent(ctx)
    launch = k(queue, (size,), None, buffer := cl.Buffer(ctx, 0, 4), wait_for=[gate])
    (thread,) = set(threading.enumerate()) - {{threading.main_thread()}}
    names.append(thread.name)
    gate.set_status(cl.command_execution_status.COMPLETE)
    launch.wait()
    thread.join(60)
show(names, threading.active_count())"""
    assert environment.run(code, env=NO_LINKER).value == (["clkernels launches"] * 2, 1)


@pytest.mark.parametrize(
    ("around_the_first_build", "calls"),
    [
        ("mock.patch.object(cl.Program, 'build')", 1),
        ("mock.patch.object(cl.Program, 'build', autospec=True)", 1),
        ("mock.patch.object(cl, 'Program')", 1),
        ("mock.patch.dict(sys.modules)", 0),
    ],
)
def test_a_pack_and_other_peoples_mocks_leave_each_other_alone(
    environment, around_the_first_build, calls
):
    code = f"""{PRELUDE}
from unittest import mock
with {around_the_first_build} as fake:
    cl.Program(ctx, {KERNEL!r}).build()
later = cl.Program(ctx, {KERNEL!r}).build()
show(getattr(fake, "call_count", 0), answer(later), later._clkernels_origin.code)"""
    assert environment.run(code, env=NO_LINKER).value == (calls, 42, "hit")


LATER_PYOPENCL = """
seen = []
def with_new_argument(plain):
    def later(*args, new=None, **kwargs):
        if new:
            seen.append(plain.__name__)
        return plain(*args, **kwargs)
    return later
cl._cl.enqueue_nd_range_kernel = with_new_argument(cl._cl.enqueue_nd_range_kernel)
cl.enqueue_nd_range_kernel = cl._cl.enqueue_nd_range_kernel
cl.Program.build = with_new_argument(cl.Program.build)
cl.Program.from_int_ptr = staticmethod(with_new_argument(cl.Program.from_int_ptr))
cl.Kernel.get_info = with_new_argument(cl.Kernel.get_info)
"""


def test_each_patch_passes_on_the_arguments_of_a_later_pyopencl(bundled):
    code = f"""{LATER_PYOPENCL}
kernels.intercept()
hit, other = cl.Program(ctx, {KERNEL!r}).build(), cl.Program(ctx, {KERNEL!r}).build(new=1)
k = hit.k
k.set_args(buffer := cl.Buffer(ctx, 0, 4))
cl.enqueue_nd_range_kernel(cl.CommandQueue(ctx), k, (1,), (1,), new=1).wait()
assert k.get_info(cl.kernel_info.NUM_ARGS, new=1) == 1
assert cl.Program.from_int_ptr(hit.int_ptr, new=1) == hit
show(outcome(hit), outcome(other), len(seen))"""
    assert bundled.python(code).value == ((42, "binary"), (42, "source"), 4)


def test_a_pyopencl_that_has_moved_an_argument_of_launches_gets_a_miss(bundled):
    code = """
        def moved(queue, kernel, new, global_work_size, local_work_size): ...
        cl._cl.enqueue_nd_range_kernel = moved
        origin = kernels.origin(kernels.program("k", ctx))
        show(origin.code, cl._cl.enqueue_nd_range_kernel is moved, origin.reason)
    """
    outcome, is_untouched, reason = bundled.python(code).value
    assert (outcome, is_untouched) == ("refused", True)
    assert "takes global_work_size in another place" in reason


@pytest.mark.parametrize("threads", [1, 2])
def test_a_header_in_the_working_folder_is_the_same_error_with_any_threads(project, threads):
    project.table('files = ["k.cl"]\ninclude-dirs = ["."]\ndefines.H = "<v.h>"')
    project.write({"k.cl": "#include H\n" + kernel("V"), "v.h": "#define V 1"})
    site = project.as_installed(env={"CLKERNELS_DEVICES": "none"})
    code = f"""
        import threading
        for _ in range({threads} - 1):
            threading.Thread(target=threading.Event().wait, daemon=True).start()
        open("v.h", "w").write("#define V 2")
        os.chdir = os.fchdir = None
        kernels.program("k", ctx)
    """
    done = site.python(code, status=1)
    assert "SourceError: the driver would take v.h in the working directory" in done.stderr


LINES_IMPORTED = """
ours = [one for name, one in sys.modules.items() if name.startswith(("pkg._clk", "_clkernels"))]
show(sum(len(open(one.__file__, encoding="utf-8").readlines()) for one in ours))"""


def test_a_hit_imports_only_its_part_of_the_runtime(bundled, environment):
    """Where no bytecode is kept, Python compiles each of these lines in every process."""
    declared = "assert outcome(kernels.program('k')) == (42, 'binary')"
    assert bundled.python(declared + LINES_IMPORTED).value <= 1900
    intercepted = f"{PRELUDE}assert cl.Program(ctx, {KERNEL!r}).build()._clkernels_origin.tier"
    assert environment.run(intercepted + LINES_IMPORTED).value <= 2500
