"""Lists every driver, and finds the one that a target or a platform belongs to.

A hit imports only its own device's driver, so this list is the build's and not the runtime's.
"""

from ..runtime.drivers.amd import AmdGpu
from ..runtime.drivers.base import Driver
from ..runtime.drivers.general import GeneralDriver
from ..runtime.drivers.intel import IntelCpu, IntelGpu
from ..runtime.drivers.nvidia import Nvidia
from ..runtime.drivers.pocl import PoCL

DRIVERS = (PoCL(), Nvidia(), AmdGpu(), IntelCpu(), IntelGpu(), GeneralDriver())


def driver_of_target(name: str) -> Driver | None:
    """Return the driver that has a target such as "sm_86", or None if there is no such target."""
    for driver in DRIVERS:
        if driver.has_target(name):
            return driver
    return None


def family_of(platform: str) -> str:
    """Return a platform's family of GPUs, such as "nvidia". Any other platform is its own."""
    for driver in DRIVERS:
        if platform in driver.platforms:
            return driver.family
    return platform
