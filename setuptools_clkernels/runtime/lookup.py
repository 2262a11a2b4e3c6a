"""Finds the keys under which a bundle has a program, and ranks the binaries that fit a device."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from .drivers import driver_of, rules_for
from .drivers.base import Target
from .errors import Miss, UsageError
from .manifest import TIERS, Binary, Match
from .origin import Code, Explanation, Origin
from .patches import internals
from .reader import Bundle


@runtime_checkable  # for type checkers' import hooks
class Request(Protocol):
    """A program that a caller wants from a bundle: a `Variant` or a `SourceRequest`."""

    bundle: Bundle
    options: Any  # as pyopencl takes them
    is_declared: bool

    @property
    def label(self) -> str: ...

    def source(self) -> str | bytes: ...

    def matches(self, devices: Sequence[Target]) -> list[Match]:
        """Return the bundle's keys for the program, the exact one first, or raise Miss."""


class Choice(NamedTuple):
    """Binaries to try together: one for each device of a context."""

    binaries: list[Binary]
    values: dict[str, int]

    def origin(self, earlier_failures: list[str]) -> Origin:
        """Return the outcome of a lookup that has loaded these."""
        kind = "dynamic " if self.values else ""
        used = {f"the {kind}{TIERS[one.tier]} built for {one.target.name}" for one in self.binaries}
        text = f"loaded {' and '.join(sorted(used))}"
        for name, value in self.values.items():
            text += f", with {name}={value}"
        why = Explanation(Code.HIT, "; ".join([text, *earlier_failures]))
        return Origin(why, self.binaries[0].tier, self.values)


def load_mode() -> str:
    """Return the value of CLKERNELS_LOAD."""
    value = os.environ.get("CLKERNELS_LOAD", "").strip().lower() or "auto"
    if value not in ("auto", "source", "binary"):
        raise UsageError(f'CLKERNELS_LOAD is "{value}"; it must be auto, source or binary')
    return value


def find_choices(request: Request, devices: Sequence[Target]) -> list[Choice]:
    """Return what may be given to these devices, best first, or raise Miss."""
    if load_mode() == "source":
        raise Miss(Code.FORCED_SOURCE, "CLKERNELS_LOAD is source")
    matches = request.matches(devices)
    _check_environment(devices)
    choices = []
    for key, values in matches:
        binaries = request.bundle.manifest.binaries[key]
        rankings = [fitting_binaries(binaries, device) for device in devices]
        if all(rankings):
            for rank in range(max(map(len, rankings))):
                # A device that has run out of binaries keeps its last.
                chosen = [ranking[min(rank, len(ranking) - 1)] for ranking in rankings]
                choices.append(Choice(chosen, values))
    if not choices:
        best_key, _ = matches[0]
        raise Miss(Code.NO_BINARY, best_key, devices)
    return choices


def fitting_binaries(binaries: Sequence[Binary], device: Target) -> list[Binary]:
    """Return the binaries that may be given to `device`, best first."""
    driver, fitting = driver_of(device.identity), []
    for binary in binaries:
        built = binary.target.identity
        rules = rules_for(built, device.identity)
        if not rules.owns(built) or rules.mismatches(built, device.identity, binary.tier):
            continue
        if not binary.withdrawn and not rules.objection(binary.target, binary.metadata, device):
            fitting.append(binary)
    fitting.sort(key=lambda one: driver.preference(one.target.identity, one.tier), reverse=True)
    return fitting


def content_for(bundle: Bundle, binary: Binary, device: Target, values: dict[str, int]) -> bytes:
    """Return the bytes to give a device, with the values of any dynamic defines bound."""
    content = bundle.content(binary.file)
    if values or binary.metadata.get("dynamic"):
        from .source.dynamic import bind

        content = bind(content, binary.metadata, values)
    rules = rules_for(binary.target.identity, device.identity)
    return rules.patched(content, device.identity, values)


def check_no_options_are_added() -> None:
    """Raise Miss if pyopencl would add options to those that a program was compiled with."""
    if os.environ.get("PYOPENCL_BUILD_OPTIONS", "").strip():
        raise Miss(Code.ADDED_OPTIONS, "PYOPENCL_BUILD_OPTIONS")
    if internals.default_options():
        raise Miss(Code.ADDED_OPTIONS, "pyopencl's _DEFAULT_BUILD_OPTIONS")


def _check_environment(devices: Sequence[Target]) -> None:
    """Raise Miss if a build from source would now give other code than the bundle has."""
    for driver in {driver_of(device.identity) for device in devices}:
        for variable in filter(driver.changes_code, os.environ):
            if os.environ[variable] or variable in driver.empty_code_variables:
                raise Miss(Code.DRIVER_VARIABLE, variable)
    setting = internals.changed_hidden_options(devices[0].platform)
    if setting:
        raise Miss(Code.ADDED_OPTIONS, f"pyopencl's {setting}")
