"""Matches binaries to AMD's GPUs, whose names give a processor and its modes: "gfx90a:xnack-"."""

import re
import sys

from .base import TARGET, ClDevice, Identity
from .general import ComparingDriver, names_and_versions, version

# The driver's version in ROCm 5.5. Earlier ones load our code objects, but read past a host buffer
# at a launch: https://github.com/ROCm/ROCclr/commit/b2665ccc4
_ROCM_5_5 = (3558,)


class AmdGpu(ComparingDriver):
    """Holds the rules for AMD's own runtime. Mesa's drivers for the same cards are others.

    ROCm 5.7 counts a later compiler's hidden argument as the kernel's, so kernels are compared.
    """

    name, family = "AMD Accelerated Parallel Processing", "amd"
    platforms = (name,)
    # From https://github.com/ROCm/clr/blob/rocm-6.2.2/rocclr/utils/flags.hpp. Empty ones mean 0.
    empty_code_variables = (
        *("GPU_ENABLE_WAVE32_MODE", "GPU_ENABLE_WGP_MODE", "GPU_ENABLE_LC"),
        *("AMD_GPU_FORCE_SINGLE_FP_DENORM", "CL_KHR_FP64"),
    )
    code_variables = (
        *empty_code_variables,
        *("AMD_OCL_BUILD_OPTIONS", "AMD_OCL_LINK_OPTIONS"),  # each also with _APPEND
        *("AMD_OCL_SUBST_OBJFILE", "OCL_STUB_PROGRAMS", "AMD_COMGR_DRIVER_OPTIONS_APPEND"),
    )

    def identify(self, device: ClDevice) -> Identity:
        images = "yes" if device.image_support else "no"  # which decides __IMAGE_SUPPORT__
        return {**names_and_versions(device), "images": images, "system": sys.platform}

    def mismatches(self, built: Identity, here: Identity, tier: str) -> dict[str, str]:
        if is_rocm(here) and version(here["driver version"].partition(" ")[0]) < _ROCM_5_5:
            return {"driver version": f"{_ROCM_5_5[0]} (ROCm 5.5) or later"}
        ignored = {TARGET}
        if is_rocm(built) and is_rocm(here):
            # Versions don't order ROCm's later releases: 3581.0 is both 5.6 and Debian's 7.2.
            ignored |= {"driver version", "platform version"}
            # Code that names no mode of its processor runs in every mode.
            if set(built["device"].split(":")) <= set(here["device"].split(":")):
                ignored.add("device")
        # Only the binary's fields count, as bundles before 0.4 lack "images" and "system".
        differing = (field for field in built if built[field] != here.get(field))
        return {field: built[field] for field in differing if field not in ignored}

    def preference(self, built: Identity, tier: str) -> tuple[object, ...]:
        return TARGET not in built, built["device"].count(":")

    def load_options(self, options: bytes, here: Identity) -> bytes:
        # OpenCL C 1.x forbids a partial work-group, but ROCm 5.7 checks that only for source. The
        # option that brings the check back needs 2.0, which changes nothing else about a binary.
        if is_rocm(here) and not re.search(b"-cl-std=CL[23]", options):
            return options + b" -cl-std=CL2.0 -cl-uniform-work-group-size"
        return options


def is_rocm(identity: Identity) -> bool:
    """Return whether the driver is ROCm on Linux. AMD's others have "(PAL" in their versions."""
    return "(HSA" in identity["driver version"] and identity.get("system", "linux") == "linux"
