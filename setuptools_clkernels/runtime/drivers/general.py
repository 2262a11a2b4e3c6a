"""Matches binaries to a driver that we have no rules for. All must agree with the builder's."""

import hashlib
from collections.abc import Mapping
from typing import Any

from ..errors import Refused
from .base import CPU, ClDevice, Driver, Identity, Target, cpu_identity

_EXTENSIONS = "extensions"  # a field of an identity, which holds their checksum


class GeneralDriver(Driver):
    code_variables: tuple[str, ...] = (
        "OCLGRIND_BUILD_OPTIONS",
        # https://docs.mesa3d.org/envvars.html. Mesa's others show in a version or an extension.
        "CLOVER_EXTRA_",
        "CLOVER_DEVICE_CLC_VERSION_OVERRIDE",
    )

    def identify(self, device: ClDevice) -> Identity:
        # Binaries for two sets of extensions must not share an id, in a cache or in a merge.
        extensions = " ".join(sorted(device.extensions.split()))
        checksum = hashlib.sha256(extensions.encode()).hexdigest()[:12]
        return {**names_and_versions(device), _EXTENSIONS: checksum}

    def owns(self, identity: Identity) -> bool:
        return True  # and `mismatches` then tells one platform from another

    def mismatches(self, built: Identity, here: Identity, tier: str) -> dict[str, str]:
        if built["driver"] != here["driver"]:
            return {"driver": built["driver"]}
        found = super().mismatches(built, here, tier)
        found.pop(_EXTENSIONS, None)  # `objection` names them, also for bundles without the field
        return found

    def objection(self, target: Target, metadata: Mapping[str, Any], device: Target) -> str | None:
        # A variable such as RUSTICL_FEATURES changes them, and with them what a source means.
        differing = sorted(set(target.extensions) ^ set(device.extensions))
        if differing:
            return f"the device's extensions differ from the builder's in {', '.join(differing)}"
        return None


class ComparingDriver(Driver):
    """A driver that may misread another release's binary, so its kernels are checked on load."""

    def check_loaded(self, loaded: Any, bundle: Any, binary: Any) -> None:
        expected = bundle.report[binary.key]["kernels"][binary.target_id]
        try:
            counts = {kernel.function_name: kernel.num_args for kernel in loaded.all_kernels()}
        except Exception as error:  # pyopencl's, which this file must not import
            raise Refused(f"its kernels can't be created: {error}") from None
        if counts.keys() != {kernel["name"] for kernel in expected}:
            names = ", ".join(sorted(counts))
            raise Refused(f"it loads with other kernels than it was built with: {names}")
        for kernel in expected:
            name, count = kernel["name"], counts[kernel["name"]]
            # Release 0.3 stored only the names of the kernels that it compiled for Intel's targets.
            if "arguments" in kernel and count != len(kernel["arguments"]):
                built = f"was built with {len(kernel['arguments'])}"
                raise Refused(f"its kernel {name} loads with {count} arguments, and {built}")


def names_and_versions(device: ClDevice) -> Identity:
    """Return the fields that describe any device."""
    identity = {
        "driver": device.platform.name,
        "driver version": device.driver_version,
        "platform version": device.platform.version,
        "device": device.name,
        "device version": device.version,
    }
    if device.type & CPU:  # virtual machines give one name to unlike CPUs
        identity["CPU features"] = cpu_identity(device)
    return identity


def version(text: str) -> tuple[int, ...]:
    """Parse numbers and dots. Any other text gives (), which is less than every version."""
    parts = text.split(".")
    return tuple(map(int, parts)) if all(part.isdecimal() for part in parts) else ()
