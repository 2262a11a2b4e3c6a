"""These tests compile on an NVIDIA card. The first ones use a fake driver, and need no GPU."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

import installed
import pytest
from support import DATA, ROOT, kernel

from setuptools_clkernels.compiler.devices import Device
from setuptools_clkernels.compiler.drivers.nvidia import ptxas as assembler
from setuptools_clkernels.compiler.drivers.nvidia import targets as nvidia
from setuptools_clkernels.compiler.process.job import Job, JobFailed
from setuptools_clkernels.compiler.process.worker import EXPORT
from setuptools_clkernels.compiler.process.workspace import Workspace
from setuptools_clkernels.observe import profiles
from setuptools_clkernels.plan.programs import Program
from setuptools_clkernels.settings.config import Config

PTX = b""".version 7.8
.target sm_90
.address_size 64
.entry k(.param .u64 out) {
    .reg .b64 %address; ld.param.u64 %address, [out]; st.global.u32 [%address], 42; ret;
}
\0\0"""


class FakeCard(nvidia.Nvidia):
    ptx, takes_cubins = PTX, True

    def call(self, job, function, program, **arguments):
        (job.folder / EXPORT).write_bytes(self.ptx)
        return self.load(job, self.ptx, ())

    def load(self, job, binary, options):
        if binary.startswith(b"\x7fELF") and not self.takes_cubins:
            raise JobFailed("the worker crashed")
        return [
            {"name": "k", "arguments": [None], "argument_types": [None], "required_size": [0, 0, 0]}
        ]


def compiled(options=(), cubin=True, capability="9.0", **behaviour):
    device = Device(
        "H100", "NVIDIA CUDA", {"driver": "NVIDIA", "compute capability": capability}, []
    )
    driver = FakeCard(device, replace(Config(Path()), cubin=cubin))
    vars(driver).update(behaviour)
    with Workspace() as workspace, Job(workspace, 60) as job:
        return driver.compile(job, Program("", "k", "", options))


@pytest.fixture
def ptxas():
    return assembler.find() or installed.missing("ptxas")


def test_ptxas_makes_a_cubin_and_reports_registers(ptxas):
    result = compiled(["-cl-nv-maxrregcount=32", "-cl-nv-verbose", "-cl-fast-relaxed-math"])
    cubin, ptx = result.binaries
    assert ptx.content == PTX
    assert cubin.content.startswith(b"\x7fELF")
    assert 0 < result.kernels[0]["registers"] <= 32


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ({"cubin": False}, "cubin = false"),
        ({"ptx": b".extern .func vprintf;" + PTX}, "printf"),
        ({"options": ["-cl-nv-arch", "sm_80"]}, "-cl-nv-arch"),
        ({"options": ["-cl-opt-disable"]}, "-cl-opt-disable"),
        ({"ptx": PTX.replace(b"7.8", b"9.9").replace(b"ret;", b"newer;")}, "ptxas failed"),
        ({"capability": "9.9"}, "does not know sm_99"),
        ({"takes_cubins": False}, "the worker crashed"),
    ],
)
def test_where_there_is_doubt_only_ptx_ships(ptxas, case, reason):
    result = compiled(**case)
    assert [one.tier for one in result.binaries] == ["ptx"]
    assert reason in result.warnings[0]


@pytest.mark.parametrize("stated", [b"9.0", b"9.1", b"9.9"])
def test_a_v100_gets_a_cubin_from_the_ptx_of_driver_580_and_later(stated):
    if not any("cuda_nvcc" in path for path in assembler.find()):
        installed.missing("the nvidia extra, with CUDA 12's ptxas,")
    ptx = b"// as the driver writes it\n" + PTX.replace(b"7.8", stated).replace(b"sm_90", b"sm_70")
    assert [one.tier for one in compiled(capability="7.0", ptx=ptx).binaries] == ["cubin", "ptx"]


def test_without_ptxas_only_ptx_ships(monkeypatch):
    monkeypatch.setattr(assembler, "find", list)
    assert "setuptools-clkernels[nvidia]" in compiled().warnings[0]


def test_options_are_translated():
    options = ["-cl-nv-maxrregcount", "40", "-DA=1", "-cl-nv-opt-level=1"]
    assert assembler.arguments_for(PTX, options) == ["--maxrregcount=40", "--opt-level=1"]


@pytest.fixture
def gpu():
    return installed.find("nvidia")


def test_the_shipped_profile_has_this_cards_limits(project, gpu):
    listed = json.loads(project.cli("devices", "--json", env=gpu.env).stdout)
    real = next(one["answers"] for one in listed if one["platform"] == "NVIDIA CUDA")
    shipped = profiles.find("nvidia").answers
    assert real["kernel"] == shipped["kernel"]
    for query in ("MAX_WORK_GROUP_SIZE", "MAX_WORK_ITEM_SIZES", "LOCAL_MEM_SIZE", "WARP_SIZE_NV"):
        assert real["device"][query] == shipped["device"][query]


def test_cubin_then_ptx_then_source(project, gpu):
    site = project.as_installed(env=gpu.env)
    code = (
        "program = kernels.program('k', ctx); show(*outcome(program), kernels.origin(program).tier)"
    )
    assert site.python(code, env=gpu.env).value == (42, "binary", "cubin")
    assert "cubin" in site.reason(env=gpu.env)

    cubin, ptx = site.binaries()
    cubin.write_bytes(refused := b"not a cubin")
    site.rewrite_manifest(
        lambda m: next(iter(m["binaries"].values()))[0].update(
            sha256=hashlib.sha256(refused).hexdigest()
        )
    )
    assert site.python(code, env=gpu.env).value == (42, "binary", "ptx")
    ptx.unlink()
    assert site.python(code, env=gpu.env).value == (42, "source", None)


def test_a_register_limit_reaches_ptxas(project, gpu):
    body = (
        "".join(f"int v{n} = out[{n} * out[0]];" for n in range(60))
        + "barrier(CLK_GLOBAL_MEM_FENCE);"
    )
    body += "".join(f"out[{n}] = v{n} * v{59 - n};" for n in range(60))
    project.write({"pkg/k.cl": f"__kernel void k(volatile __global int *out) {{ {body} }}"})
    counts = []
    for options in ("[]", '["-cl-nv-maxrregcount=32"]'):
        site = project.table(f'files = ["pkg/k.cl"]\noptions = {options}').as_installed(env=gpu.env)
        (program,) = json.loads((site.bundle / "report.json").read_text()).values()
        counts.append(next(iter(program["kernels"].values()))[0]["registers"])
    assert counts[0] > 32 >= counts[1]


OPTIONS = [
    "",
    "-cl-fast-relaxed-math",
    "-cl-mad-enable -cl-denorms-are-zero",
    "-cl-fp32-correctly-rounded-divide-sqrt",
]
NV_OPTIONS = [
    "-cl-nv-maxrregcount=32",
    "-cl-nv-opt-level=0",
    "-cl-nv-opt-level=1",
    "-cl-nv-verbose",
]


@pytest.mark.parametrize(
    ("name", "options"), [("embedded", ""), *(("nvidia", one) for one in OPTIONS + NV_OPTIONS)]
)
@pytest.mark.slow
def test_answers_are_bit_equal_to_source(project, name, options):
    env = installed.find(name).env
    project.write({"pkg/k.cl": (DATA / "features.cl").read_text()})
    site = project.table(f'files = ["pkg/k.cl"]\noptions = {options.split()}').wheel(env=env)
    code = (DATA / "features.py").read_text()
    tier, from_binary = site.python(code, env=env).value
    assert tier == {"embedded": "native", "nvidia": "cubin"}[name]
    assert site.python(code, env=env | {"CLKERNELS_LOAD": "source"}).value == (None, from_binary)
    assert len(set(from_binary.values())) == 8


def test_printf_runs_from_ptx(project, gpu):
    site = project.write({"pkg/k.cl": kernel('42; printf("%d %f said\\n", 7, 0.5f)')}).as_installed(
        env=gpu.env
    )
    code = (
        "program = kernels.program('k', ctx); show(answer(program), kernels.origin(program).tier)"
    )
    ours, source = (
        site.python(code, env=gpu.env | {"CLKERNELS_LOAD": load}) for load in ("binary", "source")
    )
    assert (ours.value, source.value) == ((42, "ptx"), (42, None))
    assert "7 0.500000 said" in ours.stdout
    assert ours.stdout.splitlines()[0] == source.stdout.splitlines()[0]


@pytest.mark.parametrize(
    "options", ["", "-cl-fast-relaxed-math", "-cl-nv-maxrregcount=32", "-cl-nv-opt-level=1"]
)
def test_our_cubins_are_the_drivers_own(project, gpu, options):
    project.write(
        {
            "pkg/k.cl": (DATA / "features.cl").read_text(),
            "pkg/edges.cl": (DATA / "edges.cl").read_text(),
        }
    )
    site = project.table(f'files = ["pkg/*.cl"]\noptions = {options.split()}').as_installed(
        env=gpu.env
    )
    probes = ROOT / "benchmarks/probes"
    found = site.python(
        f"import sys; sys.path.append({str(probes)!r}); import driver_cubins",
        prelude=False,
        env=gpu.env,
    )
    assert {name: one["differing"] for name, one in found.value.items()} == {"k": [], "edges": []}
    for theirs in (set(one["options"]) for one in found.value.values()):
        assert theirs >= set(assembler.DRIVERS_ARGUMENTS)
        assert theirs == set(assembler.DRIVERS_ARGUMENTS) or options.startswith("-cl-nv-")
