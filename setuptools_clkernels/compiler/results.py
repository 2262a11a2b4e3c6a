"""What compiling gives."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum

from ..plan.programs import Program
from ..runtime.drivers.base import Target
from .process.worker import Kernel


@dataclass(frozen=True)
class Compiled:
    """One program for one target."""

    binaries: dict[str, bytes]  # by tier; none if the program has no kernels, or another target's PTX serves
    kernels: list[Kernel]
    warnings: list[str] = field(default_factory=list)
    repeatable: bool = True  # false if another try might do better, so that it must not be cached


class Provenance(Enum):
    COMPILED = "compiled"
    CACHED = "cached"
    PREBUILT = "prebuilt"


@dataclass(frozen=True)
class Result:
    """What there is of one program for one target: either `compiled` or `failure`."""

    program: Program
    target: Target
    recipe: str
    provenance: Provenance
    compiled: Compiled | None = None
    failure: str | None = None
    seconds: float = 0

    @property
    def place(self) -> tuple[str, str]:
        return self.program.key, self.target.id

    @property
    def binaries(self) -> dict[str, bytes]:
        return self.compiled.binaries if self.compiled else {}
