"""Lists the devices that workers see, and says which of them the table selects."""

import fnmatch
import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import BuildError
from ..runtime.drivers.base import Identity, Target
from .drivers import opencl_worker
from .process.job import Call, Job, JobFailed, Variables
from .process.workspace import Workspace

PROBE_SECONDS = 60


@dataclass(frozen=True)
class Device:
    """Describes a device of this machine, to compile on or to try a binary on."""

    name: str
    platform: str
    identity: Identity
    extensions: list[str]
    types: list[str] = field(default_factory=list)
    cores: int = 0
    platform_version: str = ""
    embedded_library: str | None = None  # the path of the driver, if it is PyPI's PoCL
    variables: Variables = field(default_factory=dict)  # what a worker needs, to see this device
    python: Sequence[str] = ()  # what starts that worker, if the driver is a fetched one
    answers: dict[str, Any] = field(default_factory=dict)  # its device profile, if asked for

    @property
    def id(self) -> str:
        return self.as_target().id

    def as_target(self) -> Target:
        return Target(self.name, self.platform, self.identity, self.extensions)

    def opening(self) -> Call:
        """Return the call that opens a context on this device in a worker."""
        return Call(opencl_worker.open_context, identity=self.identity)

    def is_selected(self, patterns: Iterable[str]) -> bool:
        for pattern in map(str.lower, patterns):
            if pattern in ("all", "none", *opencl_worker.DEVICE_TYPES):
                if pattern in ("all", *self.types):
                    return True
            elif any(_is_named(name.lower(), pattern) for name in (self.name, self.platform)):
                return True
        return False


def _is_named(name: str, pattern: str) -> bool:
    return pattern in name or fnmatch.fnmatchcase(name, pattern)


@dataclass(frozen=True)
class DeviceList:
    devices: list[Device] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    error: str | None = None  # why no device at all could be listed


def distinct(devices: Iterable[Device]) -> list[Device]:
    """Return one device of each identity."""
    first: dict[str, Device] = {}
    for device in devices:
        first.setdefault(device.id, device)
    return list(first.values())


def probe(workspace: Workspace, seconds: float = PROBE_SECONDS) -> DeviceList:
    """List every device. A driver that crashes the process that lists them costs only its own."""
    try:
        return DeviceList(listed(workspace, seconds, {}))
    except JobFailed as failure:
        together = failure
    found, failures = [], []
    for library in ["", *_driver_libraries()]:
        try:
            found += listed(workspace, seconds, only_driver(workspace, library))
        except JobFailed as failure:
            if not library:  # it fails with no driver but pyopencl's own, so it will with any other
                break
            failures.append(f"left out the driver {library}: {failure}")
    if workspace.launcher and not found:
        launcher = " ".join(workspace.launcher)
        raise BuildError(f"no worker runs under the launcher `{launcher}`: {together}")
    if not found and not failures:
        problem = f"pyopencl does not work here, so no device can be used: {together}"
        return DeviceList(error=problem)
    failures = failures or [f"listing all OpenCL devices at once failed: {together}"]
    return DeviceList(distinct(found), failures)


def only_driver(workspace: Workspace, library: str) -> Variables:
    """Return the variables under which a worker sees no driver but this one and pyopencl's own."""
    vendors = workspace.temporary_folder()
    if library:
        (vendors / "only.icd").write_bytes(os.fsencode(library))
    return {"OCL_ICD_VENDORS": str(vendors), "OCL_ICD_FILENAMES": None}


def listed(
    workspace: Workspace, seconds: float, variables: Variables, python: Sequence[str] = ()
) -> list[Device]:
    with Job(workspace, seconds) as job:
        opening, work = Call(opencl_worker.open_devices), Call(opencl_worker.list_devices)
        found = job.call(opening, work, variables=variables, python=python)
    return [Device(**facts, variables=variables, python=python) for facts in found]


def _driver_libraries() -> list[str]:
    """Return the libraries that the ICD loader is told to load."""
    libraries = os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep)
    vendors = os.environ.get("OCL_ICD_VENDORS")
    defaults = ["/etc/OpenCL/vendors", f"{sys.prefix}/etc/OpenCL/vendors"]
    for path in map(Path, [vendors] if vendors else defaults):
        if path.is_file() and path.suffix != ".icd":
            libraries.append(str(path))
        icds = [path] if path.suffix == ".icd" else sorted(path.glob("*.icd"))
        for icd in filter(Path.is_file, icds):
            libraries.append(os.fsdecode(icd.read_bytes()).strip().replace("\0", ""))
    return list(dict.fromkeys(filter(None, libraries)))
