"""Whom a bundle serves, in a few plain lines."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from ..compiler.drivers.pocl_targets import CLASSES
from ..runtime.identity import NVIDIA, POCL
from ..runtime.manifest import CUBIN, PTX, Binary, Manifest
from ..runtime.matching import OLDEST_DRIVER, TARGET
from ..settings.targets import NVIDIA_ARCHITECTURES

_SYSTEMS = {"linux": "Linux", "win32": "Windows"}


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
            groups[_describe(binary)].append((key, binary))
    found = []
    for (machines, gets), group in groups.items():
        if group[0][1].target.identity["driver"] == NVIDIA:
            machines = f"NVIDIA {_cards([binary for _, binary in group])}, {machines}"
        found.append(Audience(machines, gets, len({key for key, _ in group}), sum(one.file.size for _, one in group)))
    return sorted(found, key=lambda audience: (audience.machines.split()[0], audience.gets.startswith("PTX")))


def _describe(binary: Binary) -> tuple[str, str]:
    target = binary.target
    identity: dict[str, str] = defaultdict(str, target.identity)
    release = identity["driver version"]
    if identity["driver"] == NVIDIA:
        system, gets = (
            _SYSTEMS.get(identity["system"], identity["system"]),
            "PTX" if binary.tier == PTX else "machine code",
        )
        if TARGET in identity:
            return f"{system}, driver {identity[OLDEST_DRIVER.get(binary.tier, '')]} or later", f"{gets} (untried)"
        drivers = f"{release.partition('.')[0]}.x" if binary.tier == CUBIN else f"{release} or later"
        return f"{system}, driver {drivers}", gets
    if identity["driver"] == POCL:
        pocl = f"PoCL {release} with LLVM {identity['LLVM version']}"
        if cpu_class := CLASSES.get(identity[TARGET]):
            return f"{pocl}, any x86-64 CPU with {cpu_class.needs} ({identity[TARGET]})", "machine code for any launch"
        return f"{pocl}, CPUs like {target.name} ({identity['CPU target']})", "machine code"
    return f"{target.platform} {release}, {target.name}", "the driver's own binary"


def _cards(binaries: Collection[Binary]) -> str:
    capabilities = {binary.target.identity.get("compute capability", "").replace(".", "") for binary in binaries}
    numbers = sorted(int(one) for one in capabilities if one.isdecimal()) or [0]
    if all(binary.tier == PTX for binary in binaries):
        return f"sm_{numbers[0]} and later"
    between = {number for number in NVIDIA_ARCHITECTURES if numbers[0] <= number <= numbers[-1]}
    if len(numbers) > 2 and between <= set(numbers):
        return f"sm_{numbers[0]} to sm_{numbers[-1]}"
    return ", ".join(f"sm_{number}" for number in numbers)
