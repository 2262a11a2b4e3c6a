"""`record --as`, and `pack -- COMMAND`: recording for a GPU that isn't here."""

import itertools
import json
import re
import sys
from importlib.util import find_spec

import installed
import pytest
from support import CLKERNELS, DATA, KERNEL, NO_DEVICES, ROOT, Project, kernel, run, snapshot

from setuptools_clkernels import api
from setuptools_clkernels.cli import main
from setuptools_clkernels.compiler.process.workspace import Workspace
from setuptools_clkernels.compiler.targets import find_compilers
from setuptools_clkernels.errors import Error
from setuptools_clkernels.observe import landlock, profiles
from setuptools_clkernels.observe.command import Command
from setuptools_clkernels.observe.runs import record_runs
from setuptools_clkernels.settings.config import Config
from setuptools_clkernels.settings.targets import FAMILIES

BARE = """
import os, sys, numpy as np, pyopencl as cl
ctx = cl.create_some_context(interactive=False)
def answer(program, local=1):
    queue, out = cl.CommandQueue(ctx), np.zeros(1, np.int32)
    buffer = cl.Buffer(ctx, cl.mem_flags.COPY_HOST_PTR, hostbuf=out)
    cl.Kernel(program, "k")(queue, (local,), (local,), buffer)
    cl.enqueue_copy(queue, out, buffer)
    return int(out[0])
"""
# One program is shaped by the device. The other is the same on all, but is launched otherwise.
SHAPED = f"""
is_gpu = bool(ctx.devices[0].type & cl.device_type.GPU)
assert answer(cl.Program(ctx, {kernel("N")!r}).build(f"-DN={{int(is_gpu)}}")) == is_gpu
assert answer(cl.Program(ctx, {KERNEL!r}).build(), 32 if is_gpu else 2) == 42
"""
AS_NVIDIA = ("--as", "nvidia")
H100 = json.loads((ROOT / "setuptools_clkernels/observe/profiles/nvidia.json").read_text())


def listed(project, name="kernels.recording"):
    return {" ".join(one["options"]): one for one in api.list_recording(project.root / name)}


def test_the_command_and_its_children_find_one_gpu_in_every_way(project):
    code = f"""
import functools, pyopencl.tools, subprocess, types as types_module
((device,),) = [one.get_devices() for one in cl.get_platforms()]
platform, types = device.platform, cl.device_type
assert platform.get_devices(types.GPU) == [device]
assert platform.get_devices(device_type=types.DEFAULT) == [device]
assert platform.get_devices(types.CPU) == []
on_it = [(cl.context_properties.PLATFORM, platform)]
contexts = [ctx, cl.Context(), cl.Context(dev_type=types.GPU)]
contexts.append(cl.Context(dev_type=types.GPU, properties=on_it))
for choice in "nvidia", "0:0", "NVIDIA CUDA:h100", "1:1":
    os.environ["PYOPENCL_CTX"] = choice
    contexts.append(cl.create_some_context())
contexts.append(types_module.new_class("Own", (cl.Context,))(dev_type=types.GPU))
class Old(cl.Context):
    def __init__(self):
        cl.Context.__init__(self, dev_type=types.GPU)
contexts.append(Old())
cl.Context.added = lambda self: 5
dispatch = functools.singledispatch(lambda thing: 0)
dispatch.register(cl.Context, cl.Context.added)
match ctx:
    case cl.Context(): assert dispatch(ctx) == ctx.added() == 5
    case _: sys.exit(1)
assert pyopencl.tools.get_test_platforms_and_devices() == [(platform, [device])]
assert all(one.devices == [device] and isinstance(one, cl.Context | None) for one in contexts)
assert isinstance(cl.CommandQueue(ctx).context, cl.Context)
for thing, queries, described in [
    (device, cl.device_info, {H100["device"]}),
    (platform, cl.platform_info, {H100["platform"]}),
]:
    for name, value in described.items():
        for found in getattr(thing, name.lower()), thing.get_info(getattr(queries, name)):
            if found != value:
                assert [dict(name=one.name, version=one.version) for one in found] == value, name
options = ["-cl-nv-maxrregcount=32", "-cl-nv-arch", "sm_80", "-cl-nv-verbose"]
program = cl.Program(ctx, {KERNEL!r}).build(options)
group, k = cl.kernel_work_group_info, program.k
assert k.get_work_group_info(group.WORK_GROUP_SIZE, device) == 256
assert k.get_work_group_info(group.PREFERRED_WORK_GROUP_SIZE_MULTIPLE, device) == 32
assert answer(program) == 42
intensity = cl.ImageFormat(cl.channel_order.INTENSITY, cl.channel_type.FLOAT)
cl.create_image(ctx, cl.mem_flags.READ_ONLY, intensity, (4, 4))
subprocess.run([sys.executable, "-c", {BARE + SHAPED!r}], check=True)
"""
    env = {"POCL_DEVICES": "pthread basic", "PYOPENCL_CTX": "0:1", "PYOPENCL_TEST": "portable:1"}
    project.record(code, *AS_NVIDIA, prelude=BARE, env=env)
    found = listed(project)
    assert found.keys() == {"", "-DN=1", "-cl-nv-maxrregcount=32 -cl-nv-arch sm_80 -cl-nv-verbose"}
    assert all(one["as"] == ["nvidia"] for one in found.values())


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Has SHAPED as recorded here, as each card, and here and as NVIDIA together."""
    project = Project(tmp_path_factory.mktemp("emulated") / "project")
    for name, way in {"host": [], "nvidia": AS_NVIDIA, "intel": ["--as", "intel"]}.items():
        project.record(SHAPED, "-o", f"{name}.recording", *way, prelude=BARE)
    for name in ("host", "nvidia"):
        api.add_recording(project.root / "both.recording", project.root / f"{name}.recording")
    return project


def test_recordings_merge_in_any_order_to_the_same_file(recorded, tmp_path):
    parts = [*(recorded.root / f"{name}.recording" for name in ("host", "nvidia", "intel"))]
    texts = set()
    for number, order in enumerate(itertools.permutations(parts)):
        for part in (DATA / "release-0.2/project/kernels.recording", *order):
            api.add_recording(tmp_path / f"{number}.recording", part)
        texts.add((tmp_path / f"{number}.recording").read_text())
    assert len(texts) == 1
    families = sorted(one["as"] for one in api.list_recording(tmp_path / "0.recording"))
    assert families == [["host"]] * 3 + [["host", "intel", "nvidia"], ["intel", "nvidia"]]
    assert '"as"' not in (recorded.root / "host.recording").read_text()


def test_check_tells_with_no_card_that_a_wheel_would_miss_on_one(recorded):
    def check(name, **options):
        return recorded.record(
            SHAPED, "--check", "-o", name, *AS_NVIDIA, prelude=BARE, **options
        ).stderr

    assert "is stale. Record it again, with `--append --as nvidia`" in check(
        "host.recording", status=1
    )
    assert "has every program" in check("both.recording")


def test_what_was_recorded_only_as_a_card_is_compiled_only_for_its_family(recorded):
    env = installed.nvidia_compiler()
    table = 'recordings = ["both.recording", "intel.recording"]\ntargets = ["sm_86"]'
    site = recorded.table(table).as_installed(env=env)
    report, targets = (
        json.loads((site.bundle / "report.json").read_text()),
        site.manifest()["devices"],
    )
    made_for = [
        sorted(targets[one]["identity"]["driver"] for one in entry["kernels"])
        for entry in report.values()
    ]
    assert sorted(made_for) == [["NVIDIA"], ["NVIDIA", "PoCL"], ["NVIDIA", "PoCL"]]
    assert "2-1-1" in json.dumps(report)
    assert "32-1-1" not in json.dumps(report)
    assert "--as" not in site.built.stderr


def test_a_gpu_target_with_recordings_of_a_cpu_alone_warns_if_it_has_a_compiler(recorded):
    recorded.table('recordings = ["host.recording"]\ntargets = ["sm_86"]')
    done = recorded.cli("check", env=NO_DEVICES | {"CLKERNELS_NVIDIA_COMPILER": "absent"})
    assert "cannot build for sm_86" in done.stderr
    assert "--as" not in done.stderr
    done = recorded.cli("check", env=NO_DEVICES | installed.nvidia_compiler())
    assert "record --append --as nvidia" in done.stderr


@pytest.mark.slow
def test_a_target_that_gets_nothing_from_recordings_of_a_card_is_named(recorded):
    recorded.table('recordings = ["nvidia.recording"]\ntargets = ["x86-64-v3"]')
    done = recorded.cli("build", "--out", recorded.scratch())
    assert "no binary for x86-64-v3: the programs were recorded only as nvidia" in done.stderr


def test_each_of_intels_targets_has_one_description():
    covered = [target for card in profiles.of_target("intel") for target in card.recorded_as]
    assert sorted(covered) == sorted([f"intel-{one}" for one in FAMILIES])
    assert profiles.find("intel").recorded_as == ("intel",)
    doubles = [
        profiles.find(name).answers["device"]["DOUBLE_FP_CONFIG"] > 0
        for name in ("intel-tgl", "intel-lnl")
    ]
    assert doubles == [False, True]


def test_inspect_lists_a_recording(recorded):
    shown = recorded.cli("inspect", "both.recording").stdout
    assert all(
        part in shown
        for part in ("3 programs", "host, nvidia", "-DN=1", "k: local 2x1x1, local 32x1x1")
    )
    assert (
        len(json.loads(recorded.cli("inspect", "both.recording", "--json").stdout)["programs"]) == 3
    )


def test_no_bundle_hands_the_gpus_binary_to_the_device_and_no_cache_keeps_anything(project):
    site = project.as_installed(
        env=NO_DEVICES | installed.nvidia_compiler() | {"CLKERNELS_TARGETS": "sm_90"}
    )
    code = f"""
from pkg._clkernels import kernels
import pyopencl.array
assert pyopencl.array.zeros(cl.CommandQueue(ctx), 4, "i").get().sum() == 0
for load in os.environ["CLKERNELS_LOAD"], "auto":  # the program may set it itself
    os.environ["CLKERNELS_LOAD"] = load
    with kernels.intercept():
        for program in kernels.program("k", ctx), cl.Program(ctx, {KERNEL!r}).build():
            assert (answer(program), kernels.origin(program).kind) == (42, "source")
"""
    home = site.scratch()
    env = {
        "HOME": home,
        "XDG_CACHE_HOME": None,
        "POCL_CACHE_DIR": home / "pocl",
        "CLKERNELS_LOAD": "binary",
    }
    site.record(code, *AS_NVIDIA, prelude=BARE, env=env)
    assert snapshot(home) == {}


def test_a_program_that_only_the_card_compiles_is_still_recorded(project):
    text = 'kernel void k() { int lane; asm("mov.u32 %0, %%laneid;" : "=r"(lane)); no_such(); }'
    done = project.record(f"cl.Program(ctx, {text!r}).build()", *AS_NVIDIA, prelude=BARE, status=1)
    assert (
        "is recorded for the GPU, but the driver that emulates it could not compile it"
        in done.stderr
    )
    assert listed(project)[""]["as"] == ["nvidia"]


@pytest.mark.slow
def test_a_user_can_send_a_description_of_their_card(project):
    (here,) = json.loads(run(*CLKERNELS, "devices", "--json").stdout)
    assert here["answers"]["device"]["NAME"] == here["name"]
    card = {**H100, "device": {**H100["device"], "NAME": "Some Card"}}
    project.write(
        {"sent.json": json.dumps([here, {"name": "Some Card", "answers": card}]).encode("utf-16")}
    )
    project.record(
        "assert ctx.devices[0].name == 'Some Card'" + SHAPED, "--as", "sent.json", prelude=BARE
    )
    assert listed(project)["-DN=1"]["as"] == ["nvidia"]
    project.write({"own.json": json.dumps([here])})
    message = project.record(SHAPED, "--as", "own.json", prelude=BARE).stderr
    assert "describes no GPU" in message
    assert "no longer has what was recorded as nvidia" in message
    assert listed(project)["-DN=0"]["as"] == ["host"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, r'Expected amd, intel, nvidia, or a file \(did you mean "nvidia"'),
        ("", "not whole JSON"),
        ("[" * 100_000, "not whole JSON"),
        ("[]", "describes no device"),
        ('[{"name": "as release 0.2 wrote it"}]', "release 0.3 or later writes them"),
        (json.dumps({**H100, "device": {}}), "the device's NAME is missing"),
        (
            json.dumps({**H100, "device": {**H100["device"], "LOCAL_MEM_SIZE": "much"}}),
            "LOCAL_MEM_SIZE is 'much'",
        ),
        (json.dumps({**H100, "kernel": {"WORK_GROUP_SIZE": []}}), "a kernel's answers"),
        (json.dumps({**H100, "device": {**H100["device"], "TYPE": 0}}), "TYPE is missing or empty"),
        (
            json.dumps({**H100, "device": {**H100["device"], "MAX_WORK_ITEM_SIZES": [1, -1]}}),
            "MAX_WORK_ITEM_SIZES is",
        ),
    ],
    ids=range(10),
)
def test_a_wrong_description_is_a_clear_error(tmp_path, monkeypatch, content, message):
    monkeypatch.chdir(tmp_path)
    if content is not None:
        (tmp_path / "nvidea").write_text(content)
    with pytest.raises(Error, match=message):
        profiles.find("nvidea")


def pack_for_a_card(project, *options):
    pack = ["pack", "--name", "app-kernels", "--target", "sm_90", *options]
    return project.cli(*pack, "--", sys.executable, "app.py", env=installed.nvidia_compiler())


@pytest.mark.slow
def test_one_command_records_here_and_as_the_card_and_packs(project):
    project.write({"app.py": f"{BARE}{SHAPED}open('result.txt', 'a').write(str(is_gpu))"})
    done = pack_for_a_card(project, "--target", "x86-64-v3")
    assert done.stderr.splitlines()[-1].startswith(
        "pip install --force-reinstall --no-deps dist/app_kernels-1.0"
    )
    assert "warning" not in done.stderr
    assert "(x86-64-v3): machine code for any launch" in done.stdout
    assert (
        done.stdout.count("for 2 of 3 programs") == 2
    )  # PoCL's two kinds of binary. The card gets all three.
    assert not list(project.root.glob("*.recording"))
    assert done.stderr.count("don't keep any that it writes elsewhere") == 1
    assert (project.root / "result.txt").read_text() == "False"


@pytest.mark.slow
def test_an_application_that_needs_a_gpu_is_packed_for_it_alone(project):
    project.write({"app.py": f"{BARE}cl.Context(dev_type=cl.device_type.GPU){SHAPED}"})
    done = pack_for_a_card(project)
    assert "so only the GPUs among the targets are served" in done.stderr
    assert ("NVIDIA sm_90" in done.stdout, "PoCL" in done.stdout) == (True, False)


@pytest.mark.slow
def test_a_kernel_that_compiles_nowhere_gives_no_pack(project):
    project.write({"app.py": f"{BARE}cl.Program(ctx, {kernel('oops')!r}).build()"})
    done = project.cli(
        "pack",
        "--name",
        "app-kernels",
        "--target",
        "sm_90",
        "--",
        sys.executable,
        "app.py",
        env=installed.nvidia_compiler(),
        status=1,
    )
    assert "no pack was written" in done.stderr


def test_on_a_card_the_shipped_description_is_faithful():
    gpu = installed.find("nvidia")
    cards = json.loads(run(*CLKERNELS, "devices", "--json", env=gpu.env).stdout)
    real = next(one["answers"] for one in cards if one["identity"] == gpu.identity)
    of_the_model = {
        "NAME",
        "DRIVER_VERSION",
        "GLOBAL_MEM_SIZE",
        "MAX_MEM_ALLOC_SIZE",
        "MAX_CLOCK_FREQUENCY",
    }
    of_the_model |= {
        "GLOBAL_MEM_CACHE_SIZE",
        "MAX_COMPUTE_UNITS",
        "ATTRIBUTE_ASYNC_ENGINE_COUNT_NV",
    }
    of_the_machine = {name for name in real["device"] if "PCI" in name}
    for part, skipped in {
        "platform": {"VERSION"},
        "device": of_the_model | of_the_machine,
        "kernel": set(),
    }.items():
        theirs, ours = (
            {name: one[part][name] for name in one[part].keys() - skipped} for one in (real, H100)
        )
        assert ours == theirs


@pytest.mark.slow
def test_a_command_may_fork_after_it_has_imported_pyopencl(project):
    code = f"""
import multiprocessing, pyopencl
def work(_):
    exec({BARE + SHAPED!r}, {{}})
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.map_async(work, [0]).get(100)
"""
    project.record(code, *AS_NVIDIA, prelude="")
    assert listed(project).keys() == {"", "-DN=1"}


def test_a_command_that_fails_gives_its_status_and_no_pack(project, monkeypatch, capsys):
    monkeypatch.chdir(project.root)
    assert main(["pack", "--name", "app-kernels", "--", sys.executable, "-c", "exit(7)"]) == 7
    assert "no pack was written" in capsys.readouterr().err
    assert not (project.root / "dist").exists()


def test_an_empty_as_is_an_error(tmp_path):
    with pytest.raises(Error, match='--as: cannot read ""'):
        api.record(["true"], tmp_path / "kernels.recording", gpu="")


def test_no_run_is_made_for_a_target_whose_compiler_is_missing(tmp_path, monkeypatch):
    monkeypatch.setenv("CLKERNELS_NVIDIA_COMPILER", "absent")
    monkeypatch.setenv("CLKERNELS_INTEL_COMPILER", "absent")
    config = Config(tmp_path, devices=(), targets=("nvidia", "intel"))
    with Workspace() as workspace:
        available = find_compilers(workspace, config)
    runs = record_runs(Command(["true"]), config, available, lambda running: None)
    assert [one.profile for one in runs] == [None]


@pytest.mark.slow
def test_as_amd_covers_each_of_its_profiles_and_takes_its_options(project):
    options = "f'-O3 -fno-bin-llvmir -Wb,-x -DN={ctx.devices[0].name}'"
    project.record(f"cl.Program(ctx, {KERNEL!r}).build({options})", "--as", "amd", prelude=BARE)
    found = listed(project)
    names = sorted(re.search(r"-DN=(\S+)", options)[1] for options in found)
    assert names == sorted(profile.name for profile in profiles.of_target("amd"))
    targets = {name for profile in profiles.of_target("amd") for name in profile.recorded_as}
    assert {name for one in found.values() for name in one["as"]} == targets


# This stands for a driver that aborts at a launch.
CRASH = f"""
cl.Program(ctx, {kernel(1)!r}).build()
if os.environ.get("POCL_WORK_GROUP_METHOD") != os.environ["COPES_WITH"]:
    os.abort()
assert answer(cl.Program(ctx, {KERNEL!r}).build()) == 42
"""


def test_when_the_only_driver_crashes_it_is_named_and_what_was_built_is_kept(project):
    env = {"COPES_WITH": "nothing"}
    done = project.record(CRASH, *AS_NVIDIA, prelude=BARE, env=env, status=134)
    assert re.search(r"crashed while PoCL \d.* emulated the GPU.* Install another", done.stderr)
    assert len(api.list_recording(project.root / "kernels.recording")) == 1


@pytest.mark.slow
def test_pocl_5_is_tried_last_and_after_a_crash_the_command_runs_again(project):
    env = installed.variables("pocl-5.0") | {"COPES_WITH": "cbs"}
    done = project.record(CRASH, *AS_NVIDIA, prelude=BARE, env=env)
    first, last = re.search(
        r"while (.*) emulated the GPU, so it ran again on (.*)", done.stderr
    ).groups()
    assert first.startswith("PoCL 3" if find_spec("pocl_binary_distribution") else "PoCL 5")
    assert last == "PoCL 5.0 with POCL_WORK_GROUP_METHOD=cbs"
    assert len(api.list_recording(project.root / "kernels.recording")) == 2


@pytest.mark.skipif(not landlock.is_available(), reason="only Landlock enforces this")
def test_an_absolute_path_in_the_program_cannot_change_the_real_folder(project):
    project.write({"out/result.txt": "right"})
    code = f"""
        from pathlib import Path
        cl.Program(ctx, {kernel(1)!r}).build()
        real = Path({str(project.root)!r}, "out/result.txt")
        real.parent.mkdir(exist_ok=True)
        Path("out/result.txt").write_text(real.read_text() + "?")
        replace = lambda: os.replace("workload.py", real)
        for change in real.unlink, lambda: real.write_text("?"), replace:
            try:
                change()
            except PermissionError as error:
                print(error)
    """
    done = project.record(code, *AS_NVIDIA, prelude=BARE)
    assert done.stdout.count("Permission denied") == 3
    assert (project.root / "out/result.txt").read_text() == "right"
