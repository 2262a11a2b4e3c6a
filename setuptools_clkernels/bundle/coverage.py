"""Whom a bundle serves, in a few plain lines."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from ..runtime.drivers import driver_of
from ..runtime.manifest import Binary, Manifest


@dataclass(frozen=True)
class Audience:
    machines: str
    gets: str
    programs: int
    size: int  # in bytes


def audiences(manifest: Manifest) -> list[Audience]:
    groups: dict[tuple[str, str], list[tuple[str, Binary]]] = defaultdict(list)
    for key, binaries in manifest.binaries.items():
        for binary in binaries:
            if not binary.withdrawn:
                groups[driver_of(binary.target.identity).audience(binary.target, binary.tier)].append((key, binary))
    found = []
    for (machines, gets), group in groups.items():
        binaries = [binary for _, binary in group]
        models = driver_of(binaries[0].target.identity).models([one.target for one in binaries], binaries[0].tier)
        size = sum(one.file.size for one in binaries)
        found.append(Audience(machines.replace("{}", models), gets, len({key for key, _ in group}), size))
    return sorted(found, key=lambda audience: (audience.machines.split()[0], audience.gets.lower()))
