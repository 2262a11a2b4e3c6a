"""Matches binaries to Intel's OpenCL runtimes, for CPUs and for GPUs.

A GPU is known by its IP version, which names its instruction set.
"""

import sys

from .base import TARGET, ClDevice, Identity
from .general import ComparingDriver, GeneralDriver, names_and_versions, version

IP, OLDEST_DRIVER = "IP version", "oldest driver"  # fields of an identity
_RELEASE = "driver version"  # in a target's identity, this is the release of ocloc
_IP_VERSION_QUERY, _DEVICE_ID_QUERY = 0x4250, 0x4251  # from cl_intel_device_attribute_query

# The other IP versions that the runtime loads each binary on. See `compatibilityMapping` in
# https://github.com/intel/compute-runtime/blob/e37c60bf2ad4/third_party/aot_config_headers/platforms.h#L323
_ALSO_SERVES = {
    "12.55.8": ("12.56.5", "12.57.0"),
    "12.70.4": ("12.71.4",),
    "20.1.0": ("20.2.0", "20.4.4"),
    "30.0.4": ("30.1.0", "30.3.1", "30.4.4", "30.5.4"),
}
SERVED_SINCE = {"20.4.4": (24, 48)}  # the release that added Lunar Lake to that mapping
# From this release on, the runtime refuses a newer compiler's metadata that it doesn't know.
# Before, it ignored that. See https://github.com/intel/compute-runtime/commit/5463ddea06
CHECKS_METADATA = (24, 45)
# These releases changed the L1 cache policy of Panther Lake, and then of Nova Lake. The compiler
# and the runtime must agree on it, and the runtime doesn't check that in a binary without IR. See
# https://github.com/intel/compute-runtime/commit/0ac8e8ceaa and .../commit/4813aab2ea
CACHE_POLICY_SINCE = {
    **dict.fromkeys(("30.0.4", "30.1.0", "30.3.1"), (25, 44)),
    **dict.fromkeys(("30.4.4", "30.5.4"), (26, 9)),
}


class IntelCpu(GeneralDriver):
    name = "Intel(R) OpenCL"
    searches_working_directory = True
    code_variables = ("CL_CONFIG_", "VOLCANO_")
    harmless_variables = (
        "CL_CONFIG_DUMP_",
        "CL_CONFIG_LOG_FILE",
        "CL_CONFIG_USER_LOGGER",
        "CL_CONFIG_CPU_TBB_",
        "CL_CONFIG_CPU_FORCE_GLOBAL_MEM_SIZE",
        "CL_CONFIG_CPU_FORCE_MAX_MEM_ALLOC_SIZE",
    )

    def changes_code(self, variable: str) -> bool:
        return super().changes_code(variable) and not variable.startswith(self.harmless_variables)


class IntelGpu(ComparingDriver):
    name, family = "Intel(R) OpenCL Graphics", "intel"
    platforms = (name, "Intel(R) OpenCL HD Graphics")
    searches_working_directory = True
    code_variables = (
        # The compiler reads these.
        "IGC_",
        "VISA_OPTIONS",
        # The runtime and ocloc read these, and all their debug variables only if the last is set:
        # https://github.com/intel/compute-runtime/blob/e37c60bf2ad4/opencl/source/api/api.cpp#L103
        "NEO_FP64_EMULATION",
        "ONEAPI_PVC_SEND_WAR_WA",
        "ZET_ENABLE_PROGRAM_",
        "NEOReadDebugKeys",
        # They always read these two, under any of the prefixes:
        # https://github.com/intel/compute-runtime/blob/e37c60bf2ad4/shared/source/debug_settings/release_variables_base.inl
        *(
            prefix + variable
            for prefix in ("", "NEO_", "NEO_OCL_", "NEO_OCLOC_", "NEO_L0_")
            for variable in ("OverrideDefaultFP64Settings", "EnableLEO")
        ),
    )

    def changes_code(self, variable: str) -> bool:
        # On Windows, os.environ has every name in capitals.
        return variable.upper().startswith(tuple(map(str.upper, self.code_variables)))

    def identify(self, device: ClDevice) -> Identity:
        if "cl_intel_device_attribute_query" not in device.extensions:
            return names_and_versions(device)
        ip = device_number(device, _IP_VERSION_QUERY)
        doubles = "yes" if "cl_khr_fp64" in device.extensions else "no"
        if doubles == "no" and device.double_fp_config:
            doubles = "emulated"  # NEO_FP64_EMULATION was set when the driver started
        return {
            **names_and_versions(device),
            "device id": hex(device_number(device, _DEVICE_ID_QUERY)),
            IP: f"{ip >> 22}.{ip >> 14 & 255}.{ip & 63}",
            "doubles": doubles,
            "system": sys.platform,
        }

    def owns(self, identity: Identity) -> bool:
        return identity["driver"] in self.platforms or "device id" in identity

    def mismatches(self, built: Identity, here: Identity, tier: str) -> dict[str, str]:
        # Bundles before 0.3 have no IP version, and old drivers encode it in another way.
        if version(built.get(IP, "")) < (12,):
            return {field: wanted for field, wanted in built.items() if wanted != here.get(field)}
        found = {
            field: built.get(field, "")
            for field in ("doubles", "system")
            if built.get(field) != here.get(field)
        }
        if here.get(IP) not in (built[IP], *_ALSO_SERVES.get(built[IP], ())):
            found[IP] = built[IP]
        needed = _needed_driver(built, here)
        return {**found, _RELEASE: needed} if needed else found

    def preference(self, built: Identity, tier: str) -> tuple[object, ...]:
        return TARGET not in built, version(built.get(_RELEASE, ""))


def release(text: str) -> tuple[int, ...]:
    """Return the year, week and build of a version. Return () for one that names no release.

    Distributions may drop the fourth field, and a build from outside git calls itself 1.0.0.
    """
    fields = version(text)[:3]
    return fields if len(fields) >= 2 and fields[0] > 1 else ()


def release_name(fields: tuple[int, ...]) -> str:
    """Spell a release as Intel does, such as "26.09"."""
    return ".".join(f"{field:02}" for field in fields)


def needs_newer_ocloc(ip: str, ocloc: str) -> str | None:
    """Return the release of ocloc that this hardware needs, if `ocloc` isn't known to be as new."""
    needed = CACHE_POLICY_SINCE["30.0.4"]  # Nova Lake is given the code for Panther Lake
    return release_name(needed) if ip in CACHE_POLICY_SINCE and release(ocloc) < needed else None


def oldest_driver(built: Identity, ip: str) -> tuple[int, ...]:
    """Return the oldest release of the driver that may load a target's binary on this hardware."""
    # Release 0.3 stored no oldest driver. It also stored no counts of arguments to compare, and
    # let programs test macros that older drivers lack, so its binaries need their own ocloc's.
    stated = release(built.get(OLDEST_DRIVER) or built.get(_RELEASE, "")) or CHECKS_METADATA
    return max(stated, CACHE_POLICY_SINCE.get(ip, ()), SERVED_SINCE.get(ip, ()))


def _needed_driver(built: Identity, here: Identity) -> str | None:
    """Return the driver that a binary needs, in words, or None if the one here will do."""
    ip, theirs, ours = here.get(IP, ""), built.get(_RELEASE, "?"), here[_RELEASE]
    if TARGET not in built:
        # It needs the release that built it. On Windows, the fourth field tells releases apart.
        is_same = here.get("system") == "linux" and () < release(theirs) == release(ours)
        return None if is_same or theirs == ours else theirs
    ocloc, oldest = needs_newer_ocloc(ip, theirs), oldest_driver(built, ip)
    if ocloc:
        return f"{theirs} (this GPU needs ocloc {ocloc} or later)"
    return f"{release_name(oldest)} or later" if release(ours) < oldest else None


def device_number(device: ClDevice, query: int) -> int:
    """Return the answer to a query of a cl_uint that pyopencl has no name for, or else 0."""
    try:
        import ctypes  # some builds of Python lack it
    except ImportError:
        return 0
    # Each OpenCL object starts with a table of functions, whose fourth is clGetDeviceInfo:
    # https://github.com/KhronosGroup/OpenCL-Headers/blob/14ff4add11cb/CL/cl_icd.h
    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    address = ctypes.POINTER(pointer).from_address(device.int_ptr)[3]
    signature = ctypes.CFUNCTYPE(ctypes.c_int32, pointer, ctypes.c_uint32, size, pointer, pointer)
    answer = ctypes.c_uint32()
    signature(address)(device.int_ptr, query, ctypes.sizeof(answer), ctypes.byref(answer), None)
    return answer.value
