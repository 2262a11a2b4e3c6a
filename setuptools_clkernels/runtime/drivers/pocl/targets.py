"""Matches the binaries of "x86-64-v3" and its like, which serve every build of one PoCL release."""

from collections.abc import Mapping
from typing import Any

from ..base import TARGET, Identity, Target
from . import PATCHED_CPU, PoCL

# A target's binary has these in its metadata: whether its builder had each extension or feature
# that matters to it, and why it serves no other build of the release, if that is so.
EXTENSIONS, ONE_BUILD = "extensions", "one build"


class PoCLTarget(PoCL):
    def mismatches(self, built: Identity, here: Identity, tier: str) -> dict[str, str]:
        ignored = [TARGET, PATCHED_CPU]  # it serves any CPU with the features, and so names none
        if _without_vendor(here) == _without_vendor(built):
            ignored.append("CPU target")
        if release_of(built) == release_of(here):  # `objection` decides for another build
            ignored += ["driver version", "LLVM version"]
        found = super().mismatches(built, here, tier)
        return {field: found[field] for field in found if field not in ignored}

    def objection(self, target: Target, metadata: Mapping[str, Any], device: Target) -> str | None:
        why = metadata.get(ONE_BUILD, "a release before 0.5 made it")
        if why and build_of(target.identity) != build_of(device.identity):
            return f"it needs the very build of PoCL that compiled it, as {why}"
        for name, was_there in metadata.get(EXTENSIONS, {}).items():
            if was_there != (name in device.extensions):
                return f"the program depends on {name}, in which this build of PoCL differs"
        return None

    def patched(self, binary: bytes, here: Identity, values: Mapping[str, int]) -> bytes:
        # PoCL takes only a binary that names this CPU. A target's has no IR to miscompile.
        renamed = binary[:8] + _device_hash(here["CPU target"]) + binary[16:]
        return super().patched(renamed, here, values)


def release_of(identity: Identity) -> str:
    """Return a PoCL's version without a distribution's suffix, as "7.1" for "7.1+debian"."""
    return identity.get("driver version", "").partition("+")[0]


def build_of(identity: Identity) -> list[str]:
    """Return what tells PoCL's builds apart: their versions, and the vendor in their triple."""
    versions = [identity.get(field, "") for field in ("driver version", "LLVM version")]
    return versions + identity["CPU target"].split("-")[:3]


def _without_vendor(identity: Identity) -> list[str]:
    """Return the parts of "cpu-x86_64-conda-linux-gnu-haswell" without "conda" and the CPU."""
    parts = identity.get("CPU target", "").split("-")
    return parts[:2] + parts[3:5]


def _device_hash(name: str) -> bytes:
    """Hash by 64-bit FNV-1, as https://github.com/pocl/pocl/blob/v7.1/lib/CL/pocl_binary.c#L246"""
    value = 0xCBF29CE484222325
    for byte in name.encode():
        value = (value * 0x100000001B3) % 2**64 ^ byte
    return value.to_bytes(8, "little")
