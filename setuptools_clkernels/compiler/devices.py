"""The devices that workers see, and which of them the table selects."""

from __future__ import annotations

import fnmatch
import functools
import glob
import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from ..errors import BuildError
from ..report import warn
from ..runtime.identity import Identity
from ..runtime.manifest import checksum
from . import worker
from .job import Job, JobFailed, clean_environment
from .workspace import Workspace

TYPES = ("cpu", "gpu", "accelerator", "custom")
PROBE_SECONDS = 60


@dataclass(frozen=True)
class Device:
    name: str
    platform: str
    identity: Identity
    abilities: list[str]
    types: list[str] = field(default_factory=list)
    cores: int = 0
    variables: Mapping[str, str] = field(default_factory=dict)  # what a worker needs set, to see this device

    @functools.cached_property
    def id(self) -> str:
        return checksum(json.dumps(self.identity, sort_keys=True).encode())[:12]

    def is_selected(self, patterns: Iterable[str]) -> bool:
        for pattern in map(str.lower, patterns):
            if pattern in ("all", "none", *TYPES):
                if pattern in ("all", *self.types):
                    return True
            elif any(_is_named(name.lower(), pattern) for name in (self.name, self.platform)):
                return True
        return False


def _is_named(name: str, pattern: str) -> bool:
    return pattern in name or fnmatch.fnmatchcase(name, pattern)


def distinct(devices: Iterable[Device]) -> list[Device]:
    """One of each identity."""
    first: dict[str, Device] = {}
    for device in devices:
        first.setdefault(device.id, device)
    return list(first.values())


def probe(workspace: Workspace, seconds: float = PROBE_SECONDS) -> list[Device]:
    """Every device. A driver that takes down the process that lists them costs only its own."""
    try:
        return _list(workspace, seconds, {})
    except JobFailed as failure:
        together = failure
    found, failures = [], []
    for library in ["", *_driver_libraries()]:
        vendors = workspace.temporary_folder()
        if library:
            (vendors / "only.icd").write_bytes(os.fsencode(library))
        try:
            found += _list(workspace, seconds, {"OCL_ICD_VENDORS": str(vendors), "OCL_ICD_FILENAMES": ""})
        except JobFailed as failure:
            if not library:  # it fails with no driver but pyopencl's own, so it will with any other
                break
            failures.append(f"left out the driver {library}: {failure}")
    if workspace.launcher and not found:
        raise BuildError(f"no worker runs under the launcher `{' '.join(workspace.launcher)}`: {together}")
    for message in failures or [f"listing all OpenCL devices at once failed: {together}"]:
        warn(message)
    return distinct(found)


def _list(workspace: Workspace, seconds: float, variables: Mapping[str, str]) -> list[Device]:
    with Job(workspace, seconds, variables) as job:
        return [Device(**found, variables=variables) for found in job.call(worker.list_devices)]


def _driver_libraries() -> list[str]:
    """The libraries that the ICD loader is told to load."""
    libraries = os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep)
    vendors = os.environ.get("OCL_ICD_VENDORS")
    for place in map(Path, [vendors] if vendors else ["/etc/OpenCL/vendors", f"{sys.prefix}/etc/OpenCL/vendors"]):
        if place.is_file() and place.suffix != ".icd":
            libraries.append(str(place))
        for icd in filter(Path.is_file, [place] if place.suffix == ".icd" else sorted(place.glob("*.icd"))):
            libraries.append(os.fsdecode(icd.read_bytes()).strip().replace("\0", ""))
    return list(dict.fromkeys(filter(None, libraries)))


def machine_state(launcher: Sequence[str]) -> str | None:
    """A checksum of all that decides what a probe finds; None where that can't be told from outside."""
    boot, pyopencl = Path("/proc/sys/kernel/random/boot_id"), find_spec("pyopencl")
    if launcher or not boot.exists() or not pyopencl or not pyopencl.origin:
        return None
    libraries = _driver_libraries()
    folders = [os.path.dirname(pyopencl.origin) + "/.libs", *os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)]
    paths = ["/etc/ld.so.cache", "/var/lib/dpkg/status", pyopencl.origin, *libraries, *folders]
    paths += [path for pattern in ("/dev/nvidia*", "/dev/dri/*", "/dev/kfd") for path in sorted(glob.glob(pattern))]
    changed = [(path, os.stat(path).st_ctime_ns) for path in paths if os.path.exists(path)]
    state = [boot.read_text(), sorted(clean_environment().items()), sys.path, libraries, changed, usable_cores()]
    return checksum(json.dumps(state).encode())


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
