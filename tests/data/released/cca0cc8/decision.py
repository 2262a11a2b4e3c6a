"""The one answer to "binary or source, and why?". The loader, interception and `clkernels inspect` all ask here."""

from collections.abc import Callable, Sequence
from typing import Any

from . import pocl_header
from .bundle import Bundle
from .environment import check_environment
from .errors import BundleError
from .identity import POCL, Device
from .lookup import Request, find_key, label
from .manifest import TIERS, Binary
from .matching import differences, preference
from .origin import Miss, Origin


class Refused(Exception):
    """The driver would not take a binary."""


class Decision:
    def __init__(self, origin: Origin, loaded: Any = None, damage: Sequence[str] = ()) -> None:
        self.origin = origin
        self.loaded = loaded  # what `load` gave, for a hit
        self.damage = damage  # about binaries that failed their checksum


def decide(bundle: Bundle, request: Request, devices: Sequence[Device], load: Callable[[list[bytes]], Any]) -> Decision:
    """Call `load` with a binary for each device, the best first, until it doesn't raise Refused."""
    try:
        check_environment()
        binaries = bundle.manifest.binaries[find_key(bundle, request, devices)]
    except Miss as miss:
        return Decision(Origin(miss.reason))
    choices = [fitting(binaries, device) for device in devices]
    for device, choice in zip(devices, choices, strict=True):
        if not choice:
            why = _why_none_fits(bundle, label(bundle, request), binaries, device)
            return Decision(Origin(f"no binary fits {device.name}: {why}"))

    damage, setbacks = [], []
    for attempt in range(max(map(len, choices))):
        chosen = [choice[min(attempt, len(choice) - 1)] for choice in choices]
        try:
            loaded = load([content_for(bundle, *pair) for pair in zip(chosen, devices, strict=True)])
        except BundleError as error:
            damage.append(str(error))
        except pocl_header.UnknownFormat as unknown:
            setbacks.append(f"with POCL_KERNEL_CACHE off, a PoCL binary of the unknown {unknown} is not safe")
        except Refused as refusal:
            setbacks.append(f"the driver refused the {TIERS[chosen[0].tier]} ({refusal})")
        else:
            used = dict.fromkeys(f"the {TIERS[one.tier]} built for {one.target.name}" for one in chosen)
            reason = "; ".join([f"loaded {' and '.join(used)}", *damage, *setbacks])
            return Decision(Origin(reason, chosen[0].tier), loaded, damage)
    return Decision(Origin("; ".join(damage + setbacks)), None, damage)


def fitting(binaries: Sequence[Binary], device: Device) -> list[Binary]:
    """Those that may be given to `device`, best first."""
    safe = [one for one in binaries if not differences(one.target.identity, device.identity, one.tier)]
    return sorted(safe, key=lambda one: preference(one.target.identity, one.tier), reverse=True)


def content_for(bundle: Bundle, binary: Binary, device: Device) -> bytes:
    content = bundle.content(binary.file, binary.crc32)
    if device.identity["driver"] == POCL:
        return pocl_header.fitted(content, binary.target.identity, device.identity)
    return content


def _why_none_fits(bundle: Bundle, name: str, binaries: Sequence[Binary], device: Device) -> str:
    if not bundle.manifest.targets:
        return "the bundle has no binaries, as it was built for no device"
    if not binaries:
        return f"the build made no binary of this program for any device ({name})"
    candidates = []
    for binary in binaries:
        found = differences(binary.target.identity, device.identity, binary.tier)
        is_foreign = binary.target.identity["driver"] != device.identity["driver"]
        candidates.append((is_foreign, len(found), binary.target.name, found))
    *_, target, found = min(candidates)
    return f"for {name}, the nearest binary is for {target}, but {'; '.join(found)}"
