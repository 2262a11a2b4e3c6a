"""Lists the compilers that can be fetched, and where each comes from."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...errors import Error


@dataclass(frozen=True)
class Source:
    """Says how to fetch one compiler."""

    name: str
    packages: tuple[str, ...]  # the first gives the compiler its version
    file: str  # a pattern for its library or its program
    suites: tuple[str, ...] = ()  # of Debian, the preferred one first; none means conda-forge
    notice: str = ""

    @property
    def serves(self) -> str:
        if users := POCL_USERS.get(self.name.removeprefix("pocl-")):
            return f"x86-64 CPUs with the PoCL of {users}"
        return {"nvidia": "NVIDIA's GPUs", "amd": "AMD's GPUs", "intel": "Intel's GPUs"}[self.name]


# Whose users run each release of PoCL, of those that can be fetched.
POCL_USERS = {
    "3.1": "Debian 12, conda-forge",
    "5.0": "Ubuntu 24.04, conda-forge",
    "6.0": "Debian 13, conda-forge",
    "7.1": "Debian sid, conda-forge",
}
_LIB = "usr/lib/x86_64-linux-gnu"
SOURCES = (
    Source(
        "nvidia",
        # The oldest library that fits is taken, as its PTX needs a driver that is as new.
        # CUDA 12.9's ptxas knows every card from sm_50 to sm_121.
        ("cuda-compat-impl >=535", "cuda-nvcc-tools >=12.9.86,<13"),
        "cuda-compat/libnvidia-nvvm.so.4",
        notice="NVIDIA's compiler library and ptxas are under NVIDIA's licence, the CUDA "
        "Toolkit's End User Licence Agreement. Your wheels will hold only their output.",
    ),
    # Only ROCm 7, from experimental, knows every card of the target.
    Source("amd", ("rocm-opencl-icd",), f"{_LIB}/libamdocl64.so.*", ("experimental", "sid")),
    # ocloc loads the compiler's libraries, which only the runtime's package depends on.
    Source("intel", ("intel-ocloc", "intel-opencl-icd"), "usr/bin/ocloc*", ("sid",)),
    # conda-forge's 3.1 compiles only for the CPU that it runs on.
    Source("pocl-3.1", ("pocl-opencl-icd",), f"{_LIB}/libpocl.so.2.*", ("bookworm",)),
    Source("pocl-5.0", ("pocl-cpu 5.0.*",), "lib/libpocl.so.2.*"),
    Source("pocl-6.0", ("pocl-cpu 6.0.*",), "lib/libpocl.so.2.*"),
    Source("pocl-7.1", ("pocl-cpu 7.1.*",), "lib/libpocl.so.2.*"),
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
