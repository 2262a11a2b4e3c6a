"""Finds the driver that a device or a binary belongs to, and imports only that one."""

import functools
from importlib import import_module
from typing import TYPE_CHECKING, cast

from .base import TARGET, ClDevice, Driver, Identity, Target

if TYPE_CHECKING:  # so that tools such as PyInstaller find them
    from . import amd, general, intel, nvidia, pocl  # noqa: F401
    from .pocl import targets  # noqa: F401

# Each driver's module and class, by the name that its identities have.
_DRIVERS = {
    "PoCL": (".pocl", "PoCL"),
    "PoCL target": (".pocl.targets", "PoCLTarget"),
    "NVIDIA": (".nvidia", "Nvidia"),
    "AMD Accelerated Parallel Processing": (".amd", "AmdGpu"),
    "Intel(R) OpenCL": (".intel", "IntelCpu"),
    "Intel(R) OpenCL Graphics": (".intel", "IntelGpu"),
    "Intel(R) OpenCL HD Graphics": (".intel", "IntelGpu"),
}
# That is the name of its platform, but for these.
_SHORT_NAMES = {"Portable Computing Language": "PoCL", "NVIDIA CUDA": "NVIDIA"}


@functools.cache
def _driver_named(name: str) -> Driver:
    module, kind = _DRIVERS.get(name, (".general", "GeneralDriver"))
    return cast(Driver, getattr(import_module(module, __name__), kind)())


def driver_of(identity: Identity) -> Driver:
    """Return the driver whose rules apply to a device or a binary with this identity."""
    return _driver_named(identity["driver"])


def rules_for(built: Identity, here: Identity) -> Driver:
    """Return the rules that match a binary to a device, and adapt it to that."""
    is_cpu_target = TARGET in built and built["driver"] == here["driver"] == "PoCL"
    return _driver_named("PoCL target") if is_cpu_target else driver_of(here)


def _driver_of_platform(device: ClDevice) -> Driver:
    return _driver_named(_SHORT_NAMES.get(device.platform.name, device.platform.name))


def identify(device: ClDevice) -> Identity:
    """Return the facts about `device` that decide which binaries fit it."""
    return _driver_of_platform(device).identify(device) or _driver_named("").identify(device)


def describe(device: ClDevice) -> Target:
    """Return all that a lookup needs to know of `device`. Its extensions include features."""
    extensions = {*device.extensions.split(), *_driver_of_platform(device).features(device)}
    if device.image_support:
        extensions.add("images")
    return Target(device.name.strip(), device.platform.name, identify(device), sorted(extensions))


def prepare(device: ClDevice) -> None:
    """Work round a driver's faults. Call this before anything is built for `device`."""
    _driver_of_platform(device).prepare(device)
