"""Lists every driver and its targets, and finds the driver of a target or a platform.

A hit imports only its own device's driver, so all this is the build's and not the runtime's.
"""

import re

from ..runtime.drivers.amd import AmdGpu
from ..runtime.drivers.base import Driver
from ..runtime.drivers.general import GeneralDriver
from ..runtime.drivers.intel import IntelCpu, IntelGpu
from ..runtime.drivers.nvidia import Nvidia
from ..runtime.drivers.pocl import ARMV8, PoCL
from ..runtime.drivers.pocl.library import HASWELL, SKYLAKE_AVX512

DRIVERS = (PoCL(), Nvidia(), AmdGpu(), IntelCpu(), IntelGpu(), GeneralDriver())

# For each CPU target, its class of CPU and what that needs.
CPU_TARGETS = {"x86-64-v3": (HASWELL, "AVX2"), "x86-64-v4": (SKYLAKE_AVX512, "AVX-512")}
_AVX2 = "SSE2 SSE3 SSSE3 SSE41 SSE42 POPCNT AVX F16C FMA3 AVX2"
CLASS_FEATURES = {
    HASWELL: _AVX2,
    SKYLAKE_AVX512: f"{_AVX2} AVX512F AVX512CD AVX512VL AVX512BW AVX512DQ",
    ARMV8: "NEON ASIMD",
}
ARCHITECTURES = (60, 61, 70, 75, 80, 86, 89, 90, 100, 120)  # what the target "nvidia" stands for
# What the target "amd" stands for: Instinct from gfx908, and Radeon and the APUs from gfx1030.
PROCESSORS = (
    *("gfx908", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1031", "gfx1032", "gfx1033"),
    *("gfx1034", "gfx1035", "gfx1036", "gfx1100", "gfx1101", "gfx1102", "gfx1103"),
    *("gfx1150", "gfx1151", "gfx1152", "gfx1153", "gfx1200", "gfx1201"),
)
# The IP versions that each of the targets "intel-tgl" and so on is compiled for.
FAMILIES = {
    "tgl": ("12.0.0",),
    "rkl": ("12.1.0",),
    "adl": ("12.2.0", "12.3.0", "12.4.0"),
    "dg1": ("12.10.0",),
    "dg2": ("12.55.8",),
    "pvc": ("12.60.7",),
    "mtl": ("12.70.4",),
    "arl": ("12.70.4", "12.74.4"),
    "bmg": ("20.1.0",),
    "lnl": ("20.1.0",),
    "ptl": ("30.0.4",),
}
# Messages suggest these. Other numbers after "sm_" and "gfx" are targets too.
TARGET_NAMES = [
    *CPU_TARGETS,
    *("nvidia", *(f"sm_{number}" for number in ARCHITECTURES)),
    *("amd", *PROCESSORS),
    *("intel", *(f"intel-{family}" for family in FAMILIES)),
]


def architecture_of(name: str) -> int | None:
    """Return 86 for "sm_86", and None for any other kind of name."""
    found = re.fullmatch(r"sm_([1-9][0-9]{1,2})", name)
    return int(found[1]) if found else None


def driver_of_target(name: str) -> Driver | None:
    """Return the driver that has a target such as "sm_86", or None if there is no such target."""
    if name in CPU_TARGETS:
        return PoCL()
    if name == Nvidia.family or architecture_of(name):
        return Nvidia()
    if name == AmdGpu.family or re.fullmatch("gfx(9|1[0-9])[0-9][0-9a-f]", name):
        return AmdGpu()
    if name in TARGET_NAMES:
        return IntelGpu()
    return None


def family_of(platform: str) -> str:
    """Return a platform's family of GPUs, such as "nvidia". Any other platform is its own."""
    for driver in DRIVERS:
        if platform in driver.platforms:
            return driver.family
    return platform


def covers(cpu_class: str, features: list[str]) -> bool:
    """Return whether a CPU with these features can run code for that class."""
    return set(CLASS_FEATURES[cpu_class].split()) <= set(features)
