"""The instruction sets of this CPU, and of the classes of CPU that PoCL compiles for."""

import sys

# The instruction sets that compilers choose code by, as every numpy since 1.20 spells them.
_FEATURES = (
    "SSE2 SSE3 SSSE3 SSE41 SSE42 POPCNT AVX F16C XOP FMA3 FMA4 AVX2 AVX512F AVX512CD AVX512VL AVX512BW "
    "AVX512DQ AVX512VNNI AVX512IFMA AVX512VBMI AVX512VBMI2 AVX512BITALG AVX512VPOPCNTDQ "
    "NEON ASIMD ASIMDHP ASIMDDP ASIMDFHM SVE VSX VSX2 VSX3"
)
# Code for Haswell uses these too. Only a virtual machine has AVX2 without them, and only a recent numpy can tell.
_BESIDE_AVX2 = ("BMI", "BMI2", "LZCNT", "MOVBE")

HASWELL, SKYLAKE_AVX512 = "haswell", "skylake-avx512"  # LLVM's names
_AVX2 = "SSE2 SSE3 SSSE3 SSE41 SSE42 POPCNT AVX F16C FMA3 AVX2"
CLASS_FEATURES = {HASWELL: _AVX2, SKYLAKE_AVX512: f"{_AVX2} AVX512F AVX512CD AVX512VL AVX512BW AVX512DQ"}


def covers(cpu_class: str, present: list[str]) -> bool:
    """Whether a CPU with these features can run code for that class."""
    return set(CLASS_FEATURES[cpu_class].split()) <= set(present)


def features() -> list[str]:
    """What numpy, which pyopencl has imported, found by asking the CPU. Under an emulator /proc/cpuinfo is wrong."""
    for module in ("numpy._core._multiarray_umath", "numpy.core._multiarray_umath"):
        if present := dict(getattr(sys.modules.get(module), "__cpu_features__", {})):
            if not all(present.get(name, True) for name in _BESIDE_AVX2):
                present["AVX2"] = False
            return [name for name in _FEATURES.split() if present.get(name)]
    return []
