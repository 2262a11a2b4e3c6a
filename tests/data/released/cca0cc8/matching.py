"""Which binaries may be given to a device, and which of them is best."""

from __future__ import annotations

from .identity import NVIDIA, POCL, Identity
from .manifest import CUBIN, PTX

# The identity of a target, as opposed to a device, has this field. It holds a name such as "sm_86".
TARGET = "target"
# In the identity of an NVIDIA target: the oldest driver that may have each tier.
OLDEST_DRIVER = {CUBIN: "cubin from driver", PTX: "PTX from driver"}


def differences(built: Identity, here: Identity, tier: str) -> list[str]:
    """Why a binary of `tier`, made for `built`, must not be given to `here`. Empty if it may."""
    if built["driver"] != here["driver"]:
        return [_difference("driver", built["driver"], here["driver"])]
    if TARGET in built:
        fits = _fits_nvidia_target(built, here, tier) if here["driver"] == NVIDIA else _fits_cpu_target(built, here)
    else:
        fits = {field: _fits_device(field, built, here, tier) for field in {**built, **here}}
    wanted = dict(built)
    if TARGET in built and here["driver"] == NVIDIA:
        wanted["driver version"] = f"{built.get(OLDEST_DRIVER.get(tier, ''), '?')} or later"
    return [_difference(field, wanted.get(field, ""), here.get(field, "")) for field in fits if not fits[field]]


def _difference(field: str, built: str, here: str) -> str:
    text = f'{field} is "{here}" here and "{built}" in the binary'
    if field == "CPU features" and (lacking := sorted(set(built.split()) - set(here.split()))):
        text += f" (this CPU lacks {', '.join(lacking)})"
    return text


def _fits_device(field: str, built: Identity, here: Identity, tier: str) -> bool:
    if built.get(field) == here.get(field):
        return True
    if field not in built:
        return field == "device id"  # release 0.1 did not write it
    if here["driver"] == POCL:
        return field == "CPU features" and _has_features(built, here)
    if here["driver"] == NVIDIA and field in ("driver version", "compute capability"):
        old, new = version(built[field]), version(here[field])
        if tier == PTX:
            return () < old <= new
        return field == "driver version" and () < old[:1] == new[:1]
    return False


def _fits_cpu_target(built: Identity, here: Identity) -> dict[str, bool]:
    """The same build of PoCL, on any CPU with the features. The target's "CPU target" lacks the CPU's name."""
    return {
        "driver version": built.get("driver version") == here["driver version"],
        "LLVM version": built.get("LLVM version") == here.get("LLVM version"),
        "CPU target": here.get("CPU target", "").startswith(f"{built.get('CPU target')}-"),
        "CPU features": _has_features(built, here),
    }


def _fits_nvidia_target(built: Identity, here: Identity, tier: str) -> dict[str, bool]:
    """As in CUDA: PTX serves every later card, and a cubin serves the later minor versions of its own."""
    old, new = version(built.get("compute capability", "")), version(here["compute capability"])
    oldest_driver = version(built.get(OLDEST_DRIVER.get(tier, ""), ""))
    return {
        "compute capability": () < old <= new and (tier == PTX or old[0] == new[0]),
        "driver version": () < oldest_driver <= version(here["driver version"]),
        "system": built.get("system") == here["system"],
    }


def _has_features(built: Identity, here: Identity) -> bool:
    return set() < set(built.get("CPU features", "").split()) <= set(here.get("CPU features", "").split())


def version(text: str) -> tuple[int, ...]:
    """Empty, and so less than any other, unless `text` is numbers and dots."""
    parts = text.split(".")
    return tuple(map(int, parts)) if all(part.isdecimal() for part in parts) else ()


def preference(built: Identity, tier: str) -> tuple[object, ...]:
    """Of the binaries that fit, the greatest is tried first: built on such a device, the nearest target, PTX."""
    return (
        tier != PTX,
        TARGET not in built,
        len(built.get("CPU features", "").split()),
        version(built.get("compute capability", "")),
        version(built.get("driver version", "")),
    )
