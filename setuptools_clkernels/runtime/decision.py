"""Decides between a binary and source, and says why. The loader and `inspect` both ask here."""

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from . import dynamic
from .drivers import differences, driver_of
from .drivers.base import DeviceInfo, Refused
from .errors import BundleError, UsageError
from .lookup import Replay, Request, find_keys
from .manifest import TIERS, Binary
from .origin import Code, Miss, Origin
from .patches import internals
from .reader import Bundle, Variant


class Candidate(NamedTuple):
    """Holds a binary that is about to be tried on a device."""

    binary: Binary
    device: DeviceInfo
    content: bytes  # checked, and patched for that device


class Decision(NamedTuple):
    origin: Origin
    loaded: Any = None  # what `try_load` returned, for a hit
    damage: Sequence[str] = ()  # a message for each binary that failed its checksum


def mode() -> str:
    """Return the value of CLKERNELS_LOAD."""
    value = os.environ.get("CLKERNELS_LOAD", "").strip().lower() or "auto"
    if value not in ("auto", "source", "binary"):
        raise UsageError(f'CLKERNELS_LOAD is "{value}"; it must be auto, source or binary')
    return value


def decide(
    bundle: Bundle,
    request: Request,
    devices: Sequence[DeviceInfo],
    try_load: Callable[[list[Candidate]], Any],
) -> Decision:
    """Call `try_load` with a binary for each device, best first, until it doesn't raise Refused.

    The loader's `try_load` hands them to the driver. That of `clkernels inspect` loads nothing.
    """
    if mode() == "source":
        return Decision(Origin("CLKERNELS_LOAD is source", code=Code.FORCED_SOURCE))
    misses: list[Decision] = []
    try:
        for key, values in find_keys(bundle, request, devices):
            _check_environment(devices)
            decision = _try_binaries(bundle, request, key, values, devices, try_load)
            if decision.origin.tier:
                damage = [one for miss in misses for one in miss.damage]
                return decision._replace(damage=[*damage, *decision.damage])
            misses.append(decision)
    except Miss as miss:
        misses.append(Decision(miss.origin))
    return misses[0]  # that of the best match says most


def _try_binaries(
    bundle: Bundle,
    request: Request,
    key: str,
    values: dict[str, int],
    devices: Sequence[DeviceInfo],
    try_load: Callable[[list[Candidate]], Any],
) -> Decision:
    binaries = bundle.manifest.binaries[key]
    choices = [compatible_binaries(binaries, device) for device in devices]
    for device, choice in zip(devices, choices, strict=True):
        if not choice:
            why = _why_none_fits(bundle, label(bundle, request), binaries, device)
            return Decision(Origin(f"no binary fits {device.name}: {why}", code=Code.NO_BINARY))

    damage, refusals = [], []
    for attempt in range(max(map(len, choices))):
        chosen = [choice[min(attempt, len(choice) - 1)] for choice in choices]
        try:
            candidates = [
                Candidate(binary, device, content_for(bundle, binary, device, values))
                for binary, device in zip(chosen, devices, strict=True)
            ]
            loaded = try_load(candidates)
        except BundleError as error:
            damage.append(str(error))
        except Refused as refusal:
            refusals.append(f"the driver refused the {TIERS[chosen[0].tier]} ({refusal})")
        else:
            reason = "; ".join([_what_was_loaded(chosen, values), *damage, *refusals])
            return Decision(Origin(reason, chosen[0].tier, dynamic=values), loaded, damage)
    code = Code.DAMAGED if damage else Code.REFUSED
    return Decision(Origin("; ".join(damage + refusals), code=code), None, damage)


def compatible_binaries(binaries: Sequence[Binary], device: DeviceInfo) -> list[Binary]:
    """Return the binaries that may be given to `device`, best first."""
    safe = [one for one in binaries if not _mismatches(one, device)]
    driver = driver_of(device.identity)
    return sorted(
        safe, key=lambda one: driver.preference(one.target.identity, one.tier), reverse=True
    )


def content_for(
    bundle: Bundle, binary: Binary, device: DeviceInfo, values: dict[str, int] | None = None
) -> bytes:
    """Return the bytes to give a device, with the values of any dynamic defines bound."""
    content, driver = bundle.content(binary.file), driver_of(device.identity)
    if values is not None and (values or binary.metadata.get("dynamic")):
        content = driver.after_binding(dynamic.bind(content, binary.metadata, values))
    return driver.patched(content, binary.target.identity, device.identity)


def label(bundle: Bundle, request: Request) -> str:
    """Return what messages call a program. The kernels are all the name that a text has."""
    if isinstance(request, Variant):
        return request.label
    if isinstance(request, Replay):
        return str(bundle.manifest.recorded.get(request.key) or bundle.report[request.key]["label"])
    from .source.directives import kernels_in_words

    return f"the program with {kernels_in_words(request.source)}"


def _what_was_loaded(binaries: Sequence[Binary], values: dict[str, int]) -> str:
    kind = "dynamic " if values else ""
    used = {f"the {kind}{TIERS[one.tier]} built for {one.target.name}" for one in binaries}
    bound = "".join(f", with {name}={value}" for name, value in values.items())
    return f"loaded {' and '.join(sorted(used))}{bound}"


def _mismatches(binary: Binary, device: DeviceInfo) -> list[str]:
    found = differences(binary.target.identity, device.identity, binary.tier)
    return found or ([binary.withdrawn] if binary.withdrawn else [])


def _why_none_fits(
    bundle: Bundle, name: str, binaries: Sequence[Binary], device: DeviceInfo
) -> str:
    if not bundle.manifest.targets:
        return "the bundle has no binaries, as it was built for no device"
    if not binaries:
        return f"the build made no binary of this program for any device ({name})"

    def distance(binary: Binary) -> tuple[bool, int, str]:
        is_foreign = binary.target.identity["driver"] != device.identity["driver"]
        return is_foreign, len(_mismatches(binary, device)), binary.target.name

    nearest = min(binaries, key=distance)
    mismatches = "; ".join(_mismatches(nearest, device))
    return f"for {name}, the nearest binary is for {nearest.target.name}, but {mismatches}"


def _check_environment(devices: Sequence[DeviceInfo]) -> None:
    """Raise Miss if a build from source would now give other code than the bundle has."""
    for driver in {driver_of(device.identity) for device in devices}:
        for variable in filter(driver.changes_code, os.environ):
            if os.environ[variable] or variable in driver.empty_code_variables:
                raise Miss(
                    Code.DRIVER_VARIABLE,
                    f"{variable} is set, which changes the driver's code, and binaries are built "
                    "without it",
                )
    setting = internals.changed_hidden_options(devices[0].platform)
    if setting:
        raise Miss(Code.ADDED_OPTIONS, f"pyopencl's {setting} was changed")
