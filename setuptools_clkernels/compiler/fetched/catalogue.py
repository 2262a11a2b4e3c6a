"""Lists the compilers that can be fetched, and where each comes from."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...errors import Error


@dataclass(frozen=True)
class Source:
    """Says how to fetch one compiler."""

    name: str
    serves: str
    packages: tuple[str, ...]  # the first gives the compiler its version
    file: str  # a pattern for its library or its program
    suites: tuple[str, ...] = ()  # of Debian, the preferred one first; none means conda-forge
    otherwise: str = ""  # how to get it where there is no apt
    notice: str = ""


# Whose users run each release of PoCL, of those that can be fetched.
POCL_USERS = {
    "3.1": "Debian 12, conda-forge",
    "5.0": "Ubuntu 24.04, conda-forge",
    "6.0": "Debian 13, conda-forge",
    "7.1": "Debian sid, conda-forge",
}


def _pocl(release: str) -> Source:
    name, serves = f"pocl-{release}", f"x86-64 CPUs with the PoCL of {POCL_USERS[release]}"
    if release != "3.1":
        return Source(name, serves, (f"pocl-cpu {release}.*",), "lib/libpocl.so.2.*")
    # conda-forge's 3.1 compiles only for the CPU that it runs on.
    file = "usr/lib/x86_64-linux-gnu/libpocl.so.2.*"
    otherwise = "Or make a prebuilt bundle on Debian 12, with its pocl-opencl-icd."
    return Source(name, serves, ("pocl-opencl-icd",), file, ("bookworm",), otherwise)


SOURCES = (
    Source(
        "nvidia",
        "NVIDIA's GPUs",
        # The oldest library that fits is taken, as its PTX needs a driver that is as new.
        # CUDA 12.9's ptxas knows every card from sm_50 to sm_121.
        ("cuda-compat-impl >=535", "cuda-nvcc-tools >=12.9.86,<13"),
        "cuda-compat/libnvidia-nvvm.so.4",
        notice="NVIDIA's compiler library and ptxas are under NVIDIA's licence, the CUDA "
        "Toolkit's End User Licence Agreement. Your wheels will hold only their output.",
    ),
    Source(
        "amd",
        "AMD's GPUs, with ROCm",
        ("rocm-opencl-icd",),
        "usr/lib/x86_64-linux-gnu/libamdocl64.so.*",
        ("experimental", "sid"),  # only ROCm 7 knows every card of the target
        "Or install ROCm's OpenCL runtime, rocm-opencl-runtime, from AMD.",
    ),
    Source(
        "intel",
        "Intel's GPUs",
        # ocloc loads the compiler's libraries, which only the runtime's package depends on.
        ("intel-ocloc", "intel-opencl-icd"),
        "usr/bin/ocloc*",
        ("sid",),
        "Or put ocloc, from Intel's compute-runtime, on PATH.",
    ),
    *map(_pocl, ("3.1", "5.0", "6.0", "7.1")),
)


def named(names: Sequence[str]) -> list[Source]:
    """Return the compilers that these names stand for. "pocl" stands for all its releases."""
    found = []
    for name in names:
        wanted = name.strip().lower()
        matching = [one for one in SOURCES if wanted in (one.name, one.name.partition("-")[0])]
        if wanted == "pocl-3.0":
            raise Error('PoCL 3.0 comes from PyPI: require "setuptools-clkernels[pocl]"')
        if not matching:
            known = ", ".join(one.name for one in SOURCES)
            raise Error(f'there is no compiler "{name}". The names are {known}, and pocl.')
        found += matching
    return list(dict.fromkeys(found))
