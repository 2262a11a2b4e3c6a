"""One PoCL binary for every CPU of a class."""

import json
import re
import sys

import installed
import pytest
from support import NO_DEVICES, NO_LINKER, SINE, SINE_IS_RIGHT, Project, run

from setuptools_clkernels.compiler.drivers.pocl import archive as pocl_archive

pytestmark = pytest.mark.slow

TABLE = 'files = ["k.cl"]\nlocal-sizes = [2]\ntargets = ["{}"]'
USE = f"""
import numpy as np, pyopencl as cl, os
from pkg._clkernels import kernels
{SINE_IS_RIGHT}
wanted = os.environ.get("TEST_DRIVER", "PoCL")
ctx = cl.Context(next(one for one in cl.get_platforms() if wanted in one.version).get_devices()[:1])
program = kernels.program("k", ctx)
print((kernels.origin(program).reason, [sine_is_right(program, local) for local in (2, 3)]))
"""


def built(folder, target, env):
    site = (
        Project(folder / "project")
        .write({"k.cl": SINE})
        .table(TABLE.format(target))
        .as_installed(env=env)
    )
    return site.with_only_targets()


def binary_for(site, driver):
    """The file of the target's binary for this PoCL. PyPI's is found by every build too."""
    manifest, version = site.manifest(), driver.identity["driver version"]
    (binaries,) = manifest["binaries"].values()
    for binary in binaries:
        if manifest["devices"][binary["device"]]["identity"]["driver version"] == version:
            return site.bundle / binary["file"]
    pytest.fail(f"there is no binary for PoCL {version}")


def registers(site, driver):
    """The kinds of vector register that its machine code uses."""
    binary = binary_for(site, driver)
    (_, files), library = (
        pocl_archive.parse(binary.read_bytes()).kernels["sine"],
        site.scratch() / "sine.so",
    )
    library.write_bytes(next(code for path, code in files.items() if "/0-0-0/" in path))
    return set(re.findall(r"%([yz]mm)", run(installed.program("objdump"), "-d", library).stdout))


def assert_serves(site, target, **options):
    reason, are_right = site.python(USE, prelude=False, **options).value
    assert reason.startswith(f"loaded the binary built for {target}")
    assert are_right == [True, True]


@pytest.mark.parametrize("name", installed.POCLS)
def test_v3_has_no_ir_and_no_avx_512_and_serves_any_launch(tmp_path, name):
    driver = installed.find(name)
    site = built(tmp_path, "x86-64-v3", driver.env)
    assert "any x86-64 CPU with AVX2 (x86-64-v3): machine code for any launch" in site.built.stdout
    assert b"program.bc" not in binary_for(site, driver).read_bytes()
    assert registers(site, driver) == {"ymm"}
    assert_serves(site, "x86-64-v3", env=driver.env | NO_LINKER)


@pytest.mark.parametrize(
    "cpu", ["Haswell-v4", "Skylake-Client-v3", "EPYC-Rome", "EPYC-Milan,family=26"]
)
def test_v3_serves_other_cpus(tmp_path, cpu):
    site = built(tmp_path, "x86-64-v3", installed.find("embedded").env)
    assert_serves(
        site, "x86-64-v3", env=NO_LINKER, python=[*installed.emulator(cpu), sys.executable]
    )


def test_v3_is_a_miss_without_avx2_and_for_another_pocl(tmp_path):
    site = built(tmp_path, "x86-64-v3", installed.find("embedded").env)
    for env, launcher, reason in [
        ({}, installed.emulator("Haswell-v4,-avx2"), "this CPU lacks AVX2"),
        ({"POCL_DEVICES": "basic"}, [], 'CPU target is "basic'),
        (installed.find("pocl-3.1").env, [], 'driver version is "3.1'),
    ]:
        options = {"env": env | {"CLKERNELS_LOAD": "binary"}, "python": [*launcher, sys.executable]}
        assert reason in site.python("kernels.program('k', ctx)", status=1, **options).stderr


@pytest.mark.parametrize("name", ["embedded", "pocl-7.1"])
def test_v4_is_built_where_there_is_avx_512_and_is_explained_elsewhere(tmp_path, name):
    driver = installed.find(name)
    if "AVX512VL" in driver.identity["CPU features"]:
        site = built(tmp_path, "x86-64-v4", driver.env)
        assert "zmm" in registers(site, driver)
        assert_serves(site, "x86-64-v4", env=driver.env | NO_LINKER)
    else:
        project = (
            Project(tmp_path / "project").write({"k.cl": SINE}).table(TABLE.format("x86-64-v4"))
        )
        message = project.cli("build", env=driver.env).stderr
        assert "cannot build for x86-64-v4: this CPU lacks AVX-512" in message


def test_a_binary_from_such_a_device_wins_and_inspect_loads_both(project):
    installed.skip_on_a_haswell()
    site = project.as_installed(env={"CLKERNELS_TARGETS": " X86-64-v3, "})
    assert "x86-64-v3" not in site.reason()
    (bundle,) = json.loads(site.cli("inspect", "pkg", "--load", "--json").stdout)["bundles"]
    assert [load["failure"] for load in bundle["loads"]] == [None, None]


def test_a_target_without_a_pocl_warns_or_fails_unless_it_is_prebuilt(project):
    project.table('files = ["pkg/k.cl"]\nlocal-sizes = [1]\ntargets = ["x86-64-v3"]')
    no_pocl = NO_DEVICES | {"POCL_DEVICES": "nothing"}
    message = project.cli("build", env=no_pocl).stderr
    assert "warning: cannot build for x86-64-v3: no PoCL" in message
    assert "clkernels compilers install pocl" in message
    strict = no_pocl | {"CLKERNELS_REQUIRE_BINARIES": "1"}
    assert "cannot build for x86-64-v3" in project.cli("build", env=strict, status=1).stderr
    assert "warning" not in project.cli("build", env=no_pocl | {"CLKERNELS_TARGETS": "none"}).stderr

    project.cli("build", "--out", "prebuilt/one")
    site = project.edit(
        "pyproject.toml", "targets", 'prebuilt = ["prebuilt/*"]\ntargets'
    ).as_installed(env=strict)
    assert "warning" not in site.built.stderr
    assert site.with_only_targets().outcome(env=NO_LINKER) == (42, "binary")


def test_a_native_binary_asks_only_for_the_features_of_its_class(project):
    env = installed.find("pocl-7.1").env | {
        "POCL_KERNELLIB_NAME": "avx2",
        "CLKERNELS_DEVICES": "cpu-",
    }
    site = project.as_installed(env=env)
    (target,) = site.manifest()["devices"].values()
    assert target["identity"]["CPU features"].endswith("FMA3 AVX2")
    emulated = [*installed.emulator("EPYC-Rome"), sys.executable]
    assert site.outcome(env=installed.find("pocl-7.1").env | NO_LINKER, python=emulated) == (
        42,
        "binary",
    )
