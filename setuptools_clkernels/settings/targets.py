"""The names that `targets` may hold."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ..errors import ConfigError
from ..runtime.variants import suggest

ALL_NVIDIA = "nvidia"
NVIDIA_ARCHITECTURES = (61, 70, 75, 80, 86, 89, 90, 100, 120)  # what "nvidia" stands for
X86_64_V3, X86_64_V4 = CPU_TARGETS = ("x86-64-v3", "x86-64-v4")


def architecture(name: str) -> int | None:
    """86 for "sm_86"."""
    found = re.fullmatch(r"sm_([1-9][0-9]{1,2})", name)
    return int(found[1]) if found else None


def checked(key: str, names: Iterable[str]) -> tuple[str, ...]:
    found = dict.fromkeys(name.strip().lower() for name in names)
    found.pop("none", None)
    for name in found:
        if name not in (ALL_NVIDIA, *CPU_TARGETS) and not architecture(name):
            hint = suggest(name, [ALL_NVIDIA, *CPU_TARGETS, *(f"sm_{number}" for number in NVIDIA_ARCHITECTURES)])
            raise ConfigError(
                key,
                f'unknown target "{name}"{hint}. The targets are {ALL_NVIDIA}, an architecture such as sm_86, '
                f"{X86_64_V3} and {X86_64_V4}.",
            )
    return tuple(found)
