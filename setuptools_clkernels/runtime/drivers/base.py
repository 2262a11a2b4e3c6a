"""Defines the rules that a driver may override. By default a binary needs the same identity."""

import hashlib
import json
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import pyopencl

    ClDevice = pyopencl.Device
else:
    ClDevice = object  # annotations must resolve at run time, without an import of pyopencl

Identity = dict[str, str]  # what must agree for a binary to be safe on a device
TARGET = "target"  # the field of a named target's identity that holds a name such as "sm_86"
CPU = 1 << 1  # CL_DEVICE_TYPE_CPU

# The global size, the local size (empty if the driver picks it), and whether there is an offset.
Launch = tuple[tuple[int, ...], tuple[int, ...], bool]
# This is called with a kernel's name before it is launched. If it returns true, it is called again
# and again until that launch has run.
LaunchCheck = Callable[[str, Launch], bool]

# The instruction sets that compilers choose code by, as every numpy since 1.20 spells them.
_FEATURES = (
    "SSE2 SSE3 SSSE3 SSE41 SSE42 POPCNT AVX F16C XOP FMA3 FMA4 AVX2 AVX512F AVX512CD AVX512VL "
    "AVX512BW AVX512DQ AVX512VNNI AVX512IFMA AVX512VBMI AVX512VBMI2 AVX512BITALG AVX512VPOPCNTDQ "
    "NEON ASIMD ASIMDHP ASIMDDP ASIMDFHM SVE VSX VSX2 VSX3"
)
# Code for Haswell uses these too. Only a virtual machine has AVX2 without them.
_BESIDE_AVX2 = ("BMI", "BMI2", "LZCNT", "MOVBE")


class Target(NamedTuple):
    """Describes a device, or the machines that binaries are for, such as "sm_86"."""

    name: str
    platform: str
    identity: Identity
    extensions: list[str]  # which a program's `requires` may name

    @property
    def id(self) -> str:
        return hashlib.sha256(json.dumps(self.identity, sort_keys=True).encode()).hexdigest()[:12]


class Driver:
    """Holds a driver's rules. A subclass sets `name` and overrides `identify`, at the least."""

    name = ""  # as the field "driver" of an identity has it
    family = ""  # for a GPU: its name in `targets` and in `record --as`
    platforms: tuple[str, ...] = ()  # for a GPU: the names that its platform has had
    searches_working_directory = False  # for every kind of #include
    # Prefixes of the variables that change the driver's code. They cause a miss, and workers run
    # without them. Then come those of them that count even when they are empty.
    code_variables: tuple[str, ...] = ()
    empty_code_variables: tuple[str, ...] = ()

    def identify(self, device: ClDevice) -> Identity:
        """Return the identity of a device of its platform. It is empty if it has no rules here."""
        return {}

    def features(self, device: ClDevice) -> list[str]:
        """Return what `objection` must know of a device, besides its extensions."""
        return []

    def owns(self, identity: Identity) -> bool:
        return identity["driver"] == self.name

    def changes_code(self, variable: str) -> bool:
        return variable.startswith(self.code_variables)

    def prepare(self, device: ClDevice) -> None:
        """Work round the driver's faults before a build."""

    def mismatches(self, built: Identity, here: Identity, tier: str) -> dict[str, str]:
        """Return the fields in which `here` doesn't suit a binary, each with what that needs."""
        fields = [field for field in {**built, **here} if built.get(field) != here.get(field)]
        return {field: built.get(field, "") for field in fields}

    def objection(self, target: Target, metadata: Mapping[str, Any], device: Target) -> str | None:
        """Return why a binary must not be used on a device, although their identities fit."""
        return None

    def preference(self, built: Identity, tier: str) -> tuple[object, ...]:
        """Return a sort key. Of the binaries that fit, the greatest is tried first."""
        return (TARGET not in built,)

    def patched(self, binary: bytes, here: Identity, values: Mapping[str, int]) -> bytes:
        """Return a binary, in which `values` have been bound, as the device `here` takes it."""
        return binary

    def unpack(
        self, binary: bytes, context: Any, device: ClDevice
    ) -> tuple[bytes, LaunchCheck | None]:
        """Do a part of the driver's load. Return what it is to load, and a check for launches."""
        return binary, None

    def load_options(self, options: bytes, here: Identity) -> bytes:
        """Return the options to build a loaded binary with, given those for its source."""
        return options

    def check_loaded(self, loaded: Any, bundle: Any, binary: Any) -> None:
        """Raise Refused if the driver has misread a binary of a bundle."""


def cpu_features() -> list[str]:
    """Return what numpy found by asking the CPU. Under an emulator, /proc/cpuinfo is wrong."""
    for module in ("numpy._core._multiarray_umath", "numpy.core._multiarray_umath"):
        present = dict(getattr(sys.modules.get(module), "__cpu_features__", {}))
        if not all(present.get(name, True) for name in _BESIDE_AVX2):
            present["AVX2"] = False
        if present:
            return [name for name in _FEATURES.split() if present.get(name)]
    return []


def cpu_identity(device: ClDevice) -> str:
    """Return the CPU's features as an identity holds them, or its name if numpy can't tell."""
    return " ".join(cpu_features()) or "those-of-" + "-".join(device.name.split())
