"""Matches binaries to NVIDIA's cards.

A cubin is machine code for one architecture. PTX serves later ones too, but is compiled at load.
"""

import sys

from .base import TARGET, ClDevice, Driver, Identity
from .general import version

CUBIN, PTX = "cubin", "ptx"
CAPABILITY, DRIVER = "compute capability", "driver version"  # fields of an identity
# A target's identity has these fields instead of a driver's version.
OLDEST_DRIVER = {CUBIN: "cubin from driver", PTX: "PTX from driver"}
# Nothing says that these take the cubins of desktop cards.
_JETSONS = ("5.3", "6.2", "7.2", "8.7", "10.1", "11.0")


class Nvidia(Driver):
    name, family = "NVIDIA", "nvidia"
    platforms = ("NVIDIA CUDA",)

    def identify(self, device: ClDevice) -> Identity:
        if "cl_nv_device_attribute_query" not in device.extensions:
            return {}
        major, minor = device.compute_capability_major_nv, device.compute_capability_minor_nv
        return {
            "driver": self.name,
            DRIVER: device.driver_version,
            CAPABILITY: f"{major}.{minor}",
            "system": sys.platform,
        }

    def mismatches(self, built: Identity, here: Identity, tier: str) -> dict[str, str]:
        is_target = TARGET in built
        needed = built.get(OLDEST_DRIVER.get(tier, "") if is_target else DRIVER, "?")
        built_driver, driver = version(needed), version(here[DRIVER])
        built_card, card = version(built.get(CAPABILITY, "")), version(here[CAPABILITY])
        fits_card, fits_driver = () < built_card <= card, () < built_driver <= driver
        if tier != PTX and is_target:
            # As in CUDA, a cubin serves the later minor versions of its own architecture.
            is_later_minor = fits_card and built_card[0] == card[0]
            fits_card = built_card == card or (is_later_minor and here[CAPABILITY] not in _JETSONS)
        elif tier != PTX:
            # A cubin from a card was tried only there, so it needs the same branch of the driver.
            fits_card, fits_driver = built_card == card, () < built_driver[:1] == driver[:1]

        found = {}
        if not fits_card:
            found[CAPABILITY] = built.get(CAPABILITY, "")
        if not fits_driver and needed != here[DRIVER]:
            found[DRIVER] = f"{needed} or later" if is_target else needed
        if built.get("system") != here["system"]:
            found["system"] = built.get("system", "")
        return found

    def preference(self, built: Identity, tier: str) -> tuple[object, ...]:
        card, driver = version(built.get(CAPABILITY, "")), version(built.get(DRIVER, ""))
        return tier != PTX, TARGET not in built, card, driver
