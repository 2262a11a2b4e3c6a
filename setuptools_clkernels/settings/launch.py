"""One way of launching a kernel: all that a driver may want machine code for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

EVERY_KERNEL = ""


class Launch(NamedTuple):
    kernel: str
    local_size: tuple[int, ...]  # empty if the driver is left to choose it from the global size
    global_size: tuple[int, ...]  # empty unless the driver chooses
    offset: bool

    @classmethod
    def of(
        cls, kernel: str, local_size: Sequence[int] | None, global_size: Sequence[int] = (), offset: bool = False
    ) -> Launch:
        if local_size and all(local_size):  # PoCL takes zeros to mean None
            return cls(kernel, (*map(int, local_size), 1, 1)[:3], (), offset)
        return cls(kernel, (), tuple(map(int, global_size)), offset)
