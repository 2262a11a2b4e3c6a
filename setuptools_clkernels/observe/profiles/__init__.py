"""Loads device profiles, which hold the results of pyopencl's queries on one device.

`FAMILY.json` is the profile of one GPU of a family. Where its models differ enough to change a
library's kernels, each file in `FAMILY/` lists some "targets" and the values in which they differ.
A file's "source" says where real cards' values are published.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...compiler.drivers.opencl_worker import KERNEL_QUERIES
from ...errors import ConfigError
from ...plan.recording import HOST
from ...runtime.drivers.amd import AmdGpu
from ...runtime.drivers.base import CPU
from ...runtime.wording import suggest
from ...settings.targets import driver_of_target, family_of

_FOLDER = Path(__file__).parent
_MAX_SIZE = 16 << 20
_REMEDY = "Make it on the machine with the card, with `clkernels devices --json`."
_SECTIONS = ("platform", "device", "kernel")
_HANDLES = ("PLATFORM", "PARENT_DEVICE")  # objects, which only the real device can give
_REQUIRED = {
    "platform": ("NAME", "VERSION"),
    "device": ("NAME", "TYPE", "VERSION", "EXTENSIONS", "MAX_WORK_GROUP_SIZE"),
}

Values = dict[str, dict[str, Any]]  # by section, and then by the name of the query


@dataclass(frozen=True)
class DeviceProfile:
    """Describes the device that a recorded command is to see."""

    answers: Values  # named after its key in `clkernels devices --json`
    targets: tuple[str, ...] = ()  # those that it represents, if not its whole family

    @property
    def name(self) -> str:
        return str(self.answers["device"]["NAME"])

    @property
    def family(self) -> str:
        """Return the family of its GPU, such as "nvidia", or HOST if it is a CPU."""
        if self.answers["device"]["TYPE"] & CPU:
            return HOST
        return family_of(self.answers["platform"]["NAME"])

    @property
    def recorded_as(self) -> tuple[str, ...]:
        """Return the targets that a program is compiled for once it is recorded with this."""
        return self.targets or (self.family,)


def families() -> list[str]:
    """Return the families of GPUs that have a shipped profile."""
    return sorted(path.stem for path in _FOLDER.glob("*.json"))


def of_target(name: str) -> list[DeviceProfile]:
    """Return the shipped profiles that together cover a target. A CPU's target has none."""
    driver = driver_of_target(name)
    if not driver or driver.family not in families():
        return []
    common, found = _shipped(driver.family), []
    for path in sorted((_FOLDER / driver.family).glob("*.json")):
        model = json.loads(path.read_bytes())
        if name == driver.family or name in model["targets"]:
            values = {section: common[section] | model.get(section, {}) for section in _SECTIONS}
            found.append(DeviceProfile(values, tuple(model["targets"])))
    return found or [DeviceProfile(common)]


def find_all(name: str) -> list[DeviceProfile]:
    """Return the profiles that `record --as NAME` runs its command with, once for each."""
    # AMD's wavefronts have 32 or 64 lanes, and libraries write that width into their kernels.
    return of_target(AmdGpu.family) if name.lower() == AmdGpu.family else [find(name)]


def find(name: str) -> DeviceProfile:
    """Return the shipped profile of a family or a target, or else the first GPU's in a file."""
    if name.lower() in families():
        return DeviceProfile(_shipped(name.lower()))
    shipped = of_target(name.lower())
    return shipped[0] if shipped else _read(name)


def _shipped(family: str) -> Values:
    document = json.loads((_FOLDER / f"{family}.json").read_bytes())
    return {section: document[section] for section in _SECTIONS}


def _read(path: str) -> DeviceProfile:
    """Read the output of `clkernels devices --json`, one device of it, or that one's values."""
    try:
        with open(path, "rb") as file:
            # Given bytes, json also takes the UTF-16 that PowerShell's > writes.
            document = json.loads(file.read(_MAX_SIZE))
    except OSError as error:
        choices = f"{', '.join(families())}, or a file{suggest(path, families())}"
        problem = f'cannot read "{path}": {error.strerror}. Expected {choices}.'
        raise ConfigError("--as", problem) from None
    except (ValueError, RecursionError) as error:
        raise ConfigError("--as", f"{path} is not whole JSON ({error}). {_REMEDY}") from None
    entries = document if isinstance(document, list) else [document]
    devices = [entry.get("answers", entry) for entry in entries if isinstance(entry, dict)]
    try:
        found = [_validated(values) for values in devices if values]
    except ValueError as error:
        problem = f"{path} does not describe a device, as {error}. {_REMEDY}"
        raise ConfigError("--as", problem) from None
    if not found:
        raise ConfigError("--as", f"{path} describes no device. {_REMEDY}")
    return next((profile for profile in found if profile.family != HOST), found[0])


def _validated(values: Any) -> DeviceProfile:
    """Raise ValueError for a value of the wrong type, on which a library would fail obscurely."""
    example = _shipped("nvidia")
    for section, required in _REQUIRED.items():
        given = values.get(section) if isinstance(values, dict) else None
        if not isinstance(given, dict):
            raise ValueError(f"it has no answers of a {section}; release 0.3 or later writes them")
        for query in required:
            if not given.get(query):
                raise ValueError(f"the {section}'s {query} is missing or empty")
        for query in given.keys() & example[section].keys():
            if not _has_type_of(given[query], example[section][query]):
                raise ValueError(f"the {section}'s {query} is {given[query]!r}")
    family = family_of(values["platform"]["NAME"])
    kernel = values.get("kernel", _shipped(family)["kernel"] if family in families() else {})
    answers = [kernel.get(one, 0) for one in KERNEL_QUERIES] if isinstance(kernel, dict) else None
    if not _has_type_of(answers, [0]):
        raise ValueError(f"a kernel's answers are {kernel!r}")
    kernel = {query: kernel[query] for query in KERNEL_QUERIES if query in kernel}
    device = {query: value for query, value in values["device"].items() if query not in _HANDLES}
    return DeviceProfile({"platform": values["platform"], "device": device, "kernel": kernel})


def _has_type_of(value: object, example: object) -> bool:
    """Return whether `value` is built as `example` is, from strings and unsigned integers."""
    if isinstance(value, list) and isinstance(example, list):
        return not example or all(_has_type_of(item, example[0]) for item in value)
    if isinstance(value, dict) and isinstance(example, dict):
        has_keys = value.keys() == example.keys()
        return has_keys and all(_has_type_of(value[key], example[key]) for key in example)
    if isinstance(value, int) and isinstance(example, int):
        return value >= 0
    return isinstance(value, str) and isinstance(example, str)
