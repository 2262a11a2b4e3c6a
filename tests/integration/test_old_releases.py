"""What earlier releases wrote still opens, hits and merges, and their packs work beside ours."""

import re
import shutil
import zipfile
from collections import Counter

import installed
import pytest
from support import DATA, NO_DEVICES, NO_LINKER, Environment, kernel

from setuptools_clkernels import api
from setuptools_clkernels.bundle.inspection import predict
from setuptools_clkernels.runtime.declared import Variant
from setuptools_clkernels.runtime.drivers.base import Target
from setuptools_clkernels.runtime.reader import Bundle

pytestmark = pytest.mark.slow
ASKS = '#if __has_include(<w.h>) && !__has_include("no.h")\n#include <w.h>\n#endif\n'
ASKS += kernel("V * M")
FOLDERS = [f"-I{DATA}/release-0.3/project/{name}" for name in ("one", "two")]
FEATURES_OF_0_1 = "SSE2 SSE3 SSSE3 SSE41 SSE42 POPCNT AVX F16C FMA3 AVX2"  # its frozen wheel's
# For each release: how to ask for its programs, with their answers, and its number of binaries.
RELEASES = {
    "format-1": ({"program('k', ctx, {'N': 1})": 41, "program('k', ctx, {'N': 2})": 42}, 3),
    "release-0.2": (
        {
            "program('k', ctx, {'N': 2})": 42,
            "program('chosen', ctx, {'HEADER': '\"w.h\"'})": 50,
            f"build(ctx, {kernel(7)!r})": 7,
        },
        24,
    ),
    "release-0.3": (
        {
            "program('guarded', ctx, {'N': 2})": 42,
            "build(ctx, kernels.source('guarded', {'N': 1}))": 41,
            "program('chosen', ctx, {'HEADER': '<w.h>'})": 7,
            f"build(ctx, {ASKS!r}, {['-DM=3', *FOLDERS]})": 21,
        },
        6,
    ),
    "release-0.4": (
        {
            "program('guarded', ctx, {'N': 2})": 42,
            "program('chosen', ctx, {'HEADER': '<w.h>'})": 7,
            f"build(ctx, {kernel('N')!r}, '-DN=4')": 4,
        },
        15,
    ),
}


def as_the_builders_cpu(release, *runtimes):
    """Oclgrind's binaries run on any CPU, but their identity has the builder's features."""
    targets = Bundle(str(DATA / release / "bundle")).manifest.targets.values()
    (features,) = [one.identity["CPU features"] for one in targets if "Oclgrind" in one.name]
    return "".join(
        f"import {name}.drivers.base as base; base.cpu_features = lambda: {features.split()}\n"
        for name in runtimes
    )


@pytest.mark.parametrize("release", RELEASES)
def test_a_bundle_opens_hits_falls_back_and_merges(project, release):
    calls, count = RELEASES[release]
    shutil.copytree(DATA / release / "project", project.root, dirs_exist_ok=True)
    shutil.copytree(DATA / release / "bundle", project.root / "prebuilt/old")
    more = '[tool.clkernels]\nprebuilt = ["prebuilt/*"]\nrequire-binaries = true'
    project.edit("pyproject.toml", "[tool.clkernels]", more)
    merged = project.as_installed(env=NO_DEVICES | {"CLKERNELS_TARGETS": "none"})
    assert len(merged.binaries()) == count

    code = as_the_builders_cpu(release, "pkg._clkernels", "setuptools_clkernels.runtime")
    code += f"""
from setuptools_clkernels.runtime import load
found = []
for kernels in load({str(DATA / release / "bundle")!r}), kernels:
    for os.environ["CLKERNELS_LOAD"] in "binary", "source":
        found.append([{", ".join(f"outcome(kernels.{call})" for call in calls)}])
show(found)
"""
    expected = [[(value, kind) for value in calls.values()] for kind in ("binary", "source") * 2]
    assert merged.python(code, env=installed.find("oclgrind").env).value == expected
    assert "Oclgrind" in project.cli("inspect", DATA / release / "bundle").stdout


def test_an_old_binary_of_an_edited_header_is_stale(project, monkeypatch):
    monkeypatch.setenv("CLKERNELS_DEVICES", "none")
    shutil.copytree(DATA / "release-0.3/project", project.root, dirs_exist_ok=True)
    project.edit("pyproject.toml", "recordings", f"prebuilt = '{DATA}/release-0.3/bundle'\n#")
    project.edit("two/w.h", "6", "8")
    built = api.build(api.Project.read(project.root), project.bundle, api.Purpose.WHEEL)
    assert {result.program.label for result in built.results} == {"guarded [N=1]", "guarded [N=2]"}


def test_recordings_replay_whole(project):
    shutil.copytree(DATA / "format-1/project", project.root, dirs_exist_ok=True)
    listed = ["kernels.recording", f"{DATA}/release-0.3/project/kernels.recording"]
    site = project.table(f"recordings = {listed}\njit = false").as_installed()
    text = '#include "v.h"\n' + kernel("V + W")
    code = f"""
        program = kernels.build(ctx, {text!r}, ["-DW=3", "-I", {str(project.root)!r}])
        asks = kernels.build(ctx, {ASKS!r}, {["-DM=3", *FOLDERS]})
        show(outcome(program, size=(8,), local=(4,), global_offset=(1,)), outcome(asks))
    """
    assert site.python(code, env=NO_LINKER).value == ((43, "binary"), (21, "binary"))


@pytest.mark.parametrize("release", ["release-0.2", "release-0.3", "release-0.4"])
def test_a_recording_is_written_again_as_it_was(tmp_path, release):
    old = DATA / release / "project/kernels.recording"
    api.add_recording(tmp_path / "again.recording", old)
    assert (tmp_path / "again.recording").read_bytes() == old.read_bytes()


def test_the_cubins_of_release_0_2_are_neither_used_nor_shipped_again(project):
    card = {"driver": "NVIDIA", "driver version": "580.1", "compute capability": "8.6"}
    device = Target("card", "", {**card, "system": "linux"}, [])
    bundle = Bundle(str(DATA / "release-0.2/bundle"))
    assert predict(Variant(bundle, "k", {"N": 1}), device).tier == "ptx"

    shutil.copytree(DATA / "release-0.2/project", project.root, dirs_exist_ok=True)
    project.edit("pyproject.toml", "local-sizes", f"prebuilt = '{bundle.path}'\nlocal-sizes")
    site = project.as_installed(env=NO_DEVICES | {"CLKERNELS_NVIDIA_COMPILER": "absent"})
    assert "cubins of releases before 0.3 can give wrong answers" in site.built.stderr
    assert Counter(path.suffix for path in site.binaries()) == {".bin": 18, ".ptx": 6}
    site = project.as_installed(env=NO_DEVICES | installed.nvidia_compiler())
    assert len(re.findall(r"sm_86 .* cubin\+ptx \((?:compiled|cached)\)", site.built.stdout)) == 6


def test_the_dynamic_pocl_binaries_of_release_0_4_are_neither_used_nor_shipped_again(project):
    bundle = Bundle(str(DATA / "release-0.4/bundle"))
    (device,) = [one for one in bundle.manifest.targets.values() if "pthread" in one.name]
    assert predict(Variant(bundle, "guarded", {"N": 1}), device).code == "hit"
    unlisted = predict(Variant(bundle, "guarded", {"N": 3}), device)
    assert "dynamic binaries of release 0.4 can give wrong answers" in unlisted.reason

    shutil.copytree(DATA / "release-0.4/project", project.root, dirs_exist_ok=True)
    project.edit("pyproject.toml", "recordings", f"prebuilt = '{bundle.path}'\nrecordings")
    site = project.as_installed(env=NO_DEVICES | {"CLKERNELS_TARGETS": "none"})
    assert "dynamic binaries of release 0.4 can give wrong answers" in site.built.stderr
    assert '"markers"' not in (site.bundle / "manifest.json").read_text()


def test_wheels_and_packs_of_every_release_hit_in_one_process(project, tmp_path):
    pytest.importorskip("pocl_binary_distribution")
    site, environment = project.as_installed(), Environment(tmp_path / "venv")
    environment.unpack(*DATA.glob("*/*.whl"))
    # Releases 0.1 and 0.3 were frozen with binaries for Oclgrind, and the others for x86-64-v3.
    code = as_the_builders_cpu("release-0.3", "_clkernels_pack_pack_of_0_3._clkernels")
    code += f"""
import released._clkernels.identity
released._clkernels.identity._cpu_features = lambda device: {FEATURES_OF_0_1!r}
released._clkernels.kernels.intercept()
kernels.intercept()
(simulator,) = [cl.Context(one.get_devices()) for one in cl.get_platforms() if "grind" in one.name]
programs = [
    cl.Program(simulator, released._clkernels.kernels.source("k")).build(),
    cl.Program(ctx, {kernel(7)!r}).build(),
    cl.Program(simulator, {kernel(3)!r}).build(),
    cl.Program(ctx, {kernel("N")!r}).build("-DN=4"),
    cl.Program(ctx, kernels.source("k")).build(),
]
show([outcome(program) for program in programs])"""
    env = installed.variables("oclgrind")
    found = site.python(code, env=env, python=[environment.python]).value
    assert found == [(value, "binary") for value in (1, 7, 3, 4, 42)]


@pytest.mark.parametrize("order", ["kernels, old", "old, kernels"])
def test_the_runtime_of_0_3_and_ours_intercept_and_leave_in_any_order(project, order):
    env = installed.find("oclgrind").env
    site = project.as_installed(env=env)
    with zipfile.ZipFile(*DATA.glob("release-0.3/*.whl")) as wheel:
        wheel.extractall(site.root)
    code = as_the_builders_cpu("release-0.3", "_clkernels_pack_pack_of_0_3._clkernels")
    code += f"""
from _clkernels_pack_pack_of_0_3._clkernels import kernels as old
plain_build, texts = cl.Program.build, [kernels.source("k"), {kernel(3)!r}]
def kinds():
    programs = [cl.Program(ctx, text).build() for text in texts]
    assert all(kernels.origin(one).kind == old.origin(one).kind for one in programs)
    return "".join(kernels.origin(one).kind[0] for one in programs)
first, second = (one.intercept() for one in ({order}))
across = [outcome(old.build(ctx, texts[0])), outcome(kernels.build(ctx, texts[1]))]
found = [kinds()]
for handle in first, second:
    handle.stop()
    found.append(kinds())
show(across, found, cl.Program.build is plain_build)
"""
    across, found, is_restored = site.python(code, env=env).value
    assert across == [(42, "binary"), (3, "binary")]
    assert found == ["bb", "sb" if order.startswith("kernels") else "bs", "ss"]
    assert is_restored
