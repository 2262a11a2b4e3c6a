"""Holds [tool.clkernels], checked and frozen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from .pyproject import TABLE

EVERY_KERNEL = ""
_Size = Sequence[int]


class Launch(NamedTuple):
    """Describes a launch of a kernel, by what a driver may specialise machine code on."""

    kernel: str
    local_size: tuple[int, ...]  # empty if the driver is left to choose it from the global size
    global_size: tuple[int, ...]  # empty unless the driver chooses
    offset: bool

    @classmethod
    def of(
        cls, kernel: str, local_size: _Size | None, global_size: _Size = (), offset: bool = False
    ) -> "Launch":
        if local_size and all(local_size):  # PoCL takes zeros to mean None
            return cls(kernel, (*map(int, local_size), 1, 1)[:3], (), offset)
        return cls(kernel, (), tuple(map(int, global_size)), offset)


@dataclass(frozen=True)
class Settings:
    """Holds what can be set for one program, or for all."""

    include_dirs: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    defines: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    local_sizes: tuple[Launch, ...] = ()
    requires: tuple[str, ...] = ()
    jit: bool = True
    dynamic_defines: tuple[str, ...] = ()


@dataclass(frozen=True)
class ProgramTable:
    key: str
    settings: Settings
    sources: tuple[str, ...] = ()
    own: frozenset[str] = frozenset()  # the settings that it gives itself

    def key_of(self, setting: str) -> str:
        """Return the dotted key that a setting came from."""
        return f"{self.key if setting.replace('-', '_') in self.own else TABLE}.{setting}"


@dataclass(frozen=True)
class Config:
    root: Path
    defaults: Settings = field(default_factory=Settings)
    programs: Mapping[str, ProgramTable] = field(default_factory=dict)
    package: str | None = None
    files: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    devices: tuple[str, ...] = ("all",)
    targets: tuple[str, ...] = ()
    autoload: bool = False
    require_binaries: bool = False
    verify: bool = True
    timeout: float = 600
    cubin: bool = True
    record: tuple[tuple[str, ...], ...] = ()  # commands, each split into words
    recordings: tuple[str, ...] = ()
    prebuilt: tuple[str, ...] = ()
    has_table: bool = True  # false for a pack that has only options

    @property
    def no_jit(self) -> str:
        """Return how this user turns `jit` off, for messages."""
        return "jit = false" if self.has_table else "--no-jit"

    @property
    def uses_devices(self) -> bool:
        return any(device.lower() != "none" for device in self.devices)
