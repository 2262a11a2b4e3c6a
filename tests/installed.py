"""Finds the drivers that tests run on. `.ci/install-drivers` sets most of them up."""

import json
import os
import shlex
import shutil
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
from support import CLKERNELS, run

from setuptools_clkernels.runtime.drivers.pocl.archive import is_tested

FOLDER = os.environ.get("TEST_DRIVERS_DIR")  # when it is set, a missing driver is a failure
SYSTEM = {name: os.environ.get(name) for name in ("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES")}
# For each: what its platform's name or version holds, and what its identity holds.
ALL = {
    "embedded": ("PoCL", "PoCL"),
    "pocl-3.1": ("PoCL 3.1", '"3.1'),
    "pocl-7.1": ("PoCL 7.1", '"7.1'),
    "intel": ("Intel", "Intel(R) OpenCL"),
    "rusticl": ("rusticl", "rusticl"),
    "oclgrind": ("Oclgrind", "Oclgrind"),
    "nvidia": ("NVIDIA", '"NVIDIA"'),
}
# These are like 7.1 in most things, so only the tests of PoCL's own ways use them.
MORE = {"pocl-5.0": ("PoCL 5.0", '"5.0'), "pocl-6.0": ("PoCL 6.0", '"6.0')}
POCLS = ["embedded", "pocl-3.1", "pocl-5.0", "pocl-6.0", "pocl-7.1"]
# Other builds of those releases, which only run what the fetched PoCLs have compiled.
OTHER_BUILDS = {
    "conda-pocl-3.1": ("PoCL 3.1", '"3.1"'),
    "trixie": ("+debian", '"6.0+debian"'),
    "sid": ("+debian", "+debian"),
}
SUITES = ("trixie", "sid")  # of Debian, whose PoCLs need their own C library


@dataclass
class Driver:
    name: str
    env: dict  # makes builds compile for this driver alone, and scripts run on it
    identity: dict
    python: list  # starts a script that can load it

    @property
    def is_pocl(self):
        return self.identity["driver"] == "PoCL"


def missing(what):
    (pytest.fail if FOLDER else pytest.skip)(f"{what} is not installed")


def program(name):
    """The path of a program that CI must have."""
    return shutil.which(name) or missing(name)


def variables(name):
    if name in ("embedded", "nvidia"):
        return {"embedded": {}, "nvidia": {**SYSTEM, "CUDA_CACHE_DISABLE": "1"}}[name]
    if not FOLDER:
        missing(name)
    if name in SUITES:
        return {}
    extra = {
        "intel": {"LD_LIBRARY_PATH": Path(FOLDER, "intel", "lib")},
        "rusticl": {"LP_CL": "1", "RUSTICL_ENABLE": "llvmpipe"},
    }
    return {"OCL_ICD_VENDORS": Path(FOLDER, "vendors", name), **extra.get(name, {})}


def emulator(cpu):
    return [program("qemu-x86_64"), "-cpu", cpu]


def nvidia_compiler():
    """The variable that names NVIDIA's compiler library."""
    return {"CLKERNELS_NVIDIA_COMPILER": compilers() / "nvidia/cuda-compat/libnvidia-nvvm.so.4"}


def compilers():
    """The folder into which `clkernels compilers install` has fetched every compiler."""
    return Path(FOLDER or missing("the folder of fetched compilers"), "compilers")


def launcher(name):
    return [str(Path(FOLDER, name, "with-pocl"))] if name in SUITES else []


@cache
def listed(name):
    env, options = variables(name), ["--json", "--launcher", shlex.join(launcher(name))]
    return json.loads(run(*CLKERNELS, "devices", *options, env=env).stdout)


def find(name):
    platform, mark = (ALL | MORE | OTHER_BUILDS)[name]
    env = variables(name)
    for device in listed(name):
        if mark in json.dumps(device["identity"]):
            if name == "sid" and not is_tested(device["identity"]["driver version"]):
                pytest.skip("sid has moved on to a release of PoCL that was not tested")
            pattern = device["name"].replace(",", "?")
            return Driver(
                name,
                {**env, "TEST_DRIVER": platform, "CLKERNELS_DEVICES": pattern},
                device["identity"],
                [*launcher(name), sys.executable],
            )
    if name == "nvidia":
        pytest.skip("no NVIDIA GPU")
    if name == "conda-pocl-3.1":
        pytest.skip("conda-forge's PoCL 3.1 compiles nothing on a CPU that is newer than its LLVM")
    pytest.fail(f"the driver {name} has no device")


def skip_on_a_haswell(name="embedded"):
    """Skip a test that needs a driver's own code to differ from that for x86-64-v3."""
    identity = find(name).identity
    if identity.get("CPU put in", identity["CPU target"]).endswith("haswell"):
        pytest.skip("this CPU is of the target's very class")
