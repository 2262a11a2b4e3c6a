"""Finds every PoCL that a CPU target can be built with: the fetched ones, and this machine's."""

import shlex
from pathlib import Path

from ....runtime.drivers.pocl import PoCL
from ... import devices
from ...devices import Device
from ...fetched import store
from ...fetched.catalogue import POCL_USERS
from ...process.job import Job, JobFailed, Variables
from ...process.workspace import Workspace


def find(job: Job) -> tuple[list[Device], list[str]]:
    """Return a CPU device of each PoCL, the fetched ones first, and the faults of those."""
    found, faults = [], []
    for release in POCL_USERS:
        if fetched := store.find(f"pocl-{release}"):
            try:
                found.append(_device_of(fetched, job))
            except JobFailed as failure:
                remedy = f"Run `clkernels compilers remove pocl-{release}`, and install it again."
                faults.append(f"the compiler in {fetched.folder} is broken. {remedy} {failure}")
    here = devices.probe(job.workspace, job.seconds).devices
    found += [device for device in here if PoCL().owns(device.identity)]
    return devices.distinct(found), faults


def _device_of(fetched: store.Fetched, job: Job) -> Device:
    variables = {**devices.only_driver(job.workspace, str(fetched.path)), "POCL_DEVICES": None}
    if fetched.glibc:
        variables |= _own_link_libraries(fetched, job.workspace)
    for device in devices.listed(job.workspace, job.seconds, variables, fetched.python()):
        if PoCL().owns(device.identity) and not device.embedded_library:
            return device
    raise JobFailed("It shows no device.")


def _own_link_libraries(fetched: store.Fetched, workspace: Workspace) -> Variables:
    """Return the variable that makes Debian's PoCL link kernels against its own C library.

    The system may lack the files to link against, or have newer symbols than Debian's users do.
    """
    folder, own = workspace.temporary_folder(), fetched.folder / store.C_LIBRARY
    for name in ("libc.so.6", "libm.so.6", "libgcc_s.so.1"):
        (folder / Path(name).stem).symlink_to(own / "lib/x86_64-linux-gnu" / name)
    folders = [folder, *fetched.folder.glob("usr/lib/gcc/x86_64-linux-gnu/*")]
    options = shlex.join(f"-L{one}" for one in folders)
    (folder / "ld").write_text(f'#!/bin/sh\nexec ld {options} "$@"\n', encoding="utf-8")
    (folder / "ld").chmod(0o700)
    return {"COMPILER_PATH": str(folder)}  # where clang looks for the linker first
