"""Lists the drivers that the loader knows, and finds the one that a device or a binary belongs to.

To add a driver, subclass `base.Driver` in a file of its own, and list it in `DRIVERS`. To compile
for it without its hardware, the build also needs a `Toolchain` in `compiler/drivers/`, listed in
`compiler/targets.py`, and a device profile in `observe/profiles/`. CONTRIBUTING.md has more.
"""

from .amd import AmdGpu
from .base import ClDevice, DeviceInfo, Driver, Identity
from .intel import IntelCpu, IntelGpu
from .nvidia import Nvidia
from .pocl import PoCL

# The first that recognises a device is its driver, and the last recognises any device.
DRIVERS = (PoCL(), Nvidia(), AmdGpu(), IntelCpu(), IntelGpu(), Driver())


def driver_of(identity: Identity) -> Driver:
    """Return the driver whose rules apply to a device or a binary with this identity."""
    return next(driver for driver in DRIVERS if driver.owns(identity))


def identify(device: ClDevice) -> Identity:
    """Return the facts about `device` that decide which binaries fit it."""
    return next(filter(None, (driver.identify(device) for driver in DRIVERS)))


def describe(device: ClDevice) -> DeviceInfo:
    """Return all that a lookup needs to know of `device`. Images count as an extension."""
    extensions = set(device.extensions.split())
    if device.image_support:
        extensions.add("images")
    name, platform = device.name.strip(), device.platform.name
    return DeviceInfo(name, identify(device), sorted(extensions), platform)


def prepare(device: ClDevice) -> None:
    """Work round a driver's faults. Call this before anything is built for `device`."""
    for driver in DRIVERS:
        driver.prepare(device)


def differences(built: Identity, here: Identity, tier: str) -> list[str]:
    """Return the reasons why a binary for `built` must not be given to the device `here`."""
    driver = driver_of(here)
    # The general driver has no name, and its devices may be of different platforms.
    if driver is driver_of(built) and (driver.name or built["driver"] == here["driver"]):
        mismatches = driver.mismatches(built, here, tier)
    else:
        mismatches = {"driver": built["driver"]}
    reasons = []
    for field, wanted in mismatches.items():
        actual = here.get(field, "")
        reason = f'{field} is "{actual}" here and "{wanted}" in the binary'
        lacking = sorted(set(wanted.split()) - set(actual.split()))
        if field == "CPU features" and lacking:
            reason += f" (this CPU lacks {', '.join(lacking)})"
        reasons.append(reason)
    return reasons
