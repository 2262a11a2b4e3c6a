"""The inside of a worker process: the only place where the build touches OpenCL.

A request and its reply are files in the job's folder, so whatever a driver prints is harmless.
"""

from __future__ import annotations

import importlib
import json
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..runtime.identity import Identity, abilities, identify

if TYPE_CHECKING:
    import pyopencl as cl

Kernel = dict[str, Any]  # what the compiler reported of one kernel
SOURCE, EXPORT = "source.txt", "export.bin"


class _Rejected(Exception):
    pass


def main(folder: str) -> None:
    warnings.simplefilter("ignore")
    module, function, arguments = json.loads(Path(folder, "request.json").read_text(encoding="ascii"))
    try:
        call = getattr(importlib.import_module(module), function)
        list(_devices())  # drivers may be named by relative paths
        os.chdir(folder)  # compilers search the working directory for headers
        reply = {"result": call(**arguments)}
    except _Rejected as error:
        reply = {"log": str(error)}
    except Exception as error:
        reply = {"failure": f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"}
    Path(folder, "reply.json").write_text(json.dumps(reply), encoding="ascii")
    os._exit(0)  # drivers are known to crash or hang as they unload


def _devices() -> Iterator[tuple[cl.Device, Identity]]:
    import pyopencl as cl

    with suppress(cl.Error):  # no platform at all
        for platform in cl.get_platforms():
            with suppress(cl.Error, UnicodeError):  # one that is broken or empty
                for device in platform.get_devices():
                    yield device, identify(device)


def list_devices() -> list[dict[str, Any]]:
    import pyopencl as cl

    types = {name.lower(): getattr(cl.device_type, name) for name in ("CPU", "GPU", "ACCELERATOR", "CUSTOM")}
    return [
        {
            "name": device.name.strip(),
            "platform": device.platform.name,
            "types": [name for name, bit in types.items() if device.type & bit],
            "cores": device.max_compute_units,
            "identity": identity,
            "abilities": abilities(device),
        }
        for device, identity in _devices()
    ]


def context_for(identity: Identity) -> cl.Context:
    """A context of one device: in one of several, PoCL mixes up whose binary is whose."""
    import pyopencl as cl

    for device, found in _devices():
        if found == identity:
            return cl.Context([device])
    raise LookupError("the device is no longer there")


def build(identity: Identity, options: Sequence[str]) -> cl.Program:
    import pyopencl as cl

    context = context_for(identity)
    program = cl.Program(context, Path(SOURCE).read_text(encoding="utf-8"))
    try:
        return program.build(options)  # type: ignore[no-any-return]
    except cl.Error as error:
        if error.code in (cl.status_code.BUILD_PROGRAM_FAILURE, cl.status_code.INVALID_BUILD_OPTIONS):
            raise _Rejected(_log(program) or f"the driver refused it, with the options {list(options)}") from None
        raise


def _log(program: cl.Program) -> str:
    import pyopencl as cl

    log = program.get_build_info(program.devices[0], cl.program_build_info.LOG)  # type: ignore[no-untyped-call]
    return str(log).strip()


def describe(program: cl.Program, options: Sequence[str]) -> list[Kernel]:
    import pyopencl as cl

    info, (device,) = cl.kernel_work_group_info, program.devices
    try:
        kernels = program.all_kernels()
    except cl.Error:  # Intel's way of saying that there are none
        return []
    return [
        {
            "name": kernel.function_name,
            "arguments": [_argument(kernel, index, options) for index in range(kernel.num_args)],
            "required_size": list(kernel.get_work_group_info(info.COMPILE_WORK_GROUP_SIZE, device)),
            "local_memory": kernel.get_work_group_info(info.LOCAL_MEM_SIZE, device),
            "private_memory": kernel.get_work_group_info(info.PRIVATE_MEM_SIZE, device),
            "work_group_limit": kernel.get_work_group_info(info.WORK_GROUP_SIZE, device),
        }
        for kernel in sorted(kernels, key=lambda kernel: kernel.function_name)
    ]


def _argument(kernel: cl.Kernel, index: int, options: Sequence[str]) -> object:
    import pyopencl as cl

    with suppress(cl.Error):
        if "-cl-kernel-arg-info" in options:
            return kernel.get_arg_info(index, cl.kernel_arg_info.NAME)
    return None


def check(identity: Identity, options: Sequence[str]) -> dict[str, Any]:
    program = build(identity, options)
    return {"kernels": describe(program, options), "log": _log(program)}


def export(identity: Identity, options: Sequence[str]) -> list[Kernel]:
    program = build(identity, options)
    if kernels := describe(program, options):
        Path(EXPORT).write_bytes(program.binaries[0])
    return kernels


def trial(identity: Identity, options: Sequence[str]) -> list[Kernel]:
    """Load the exported binary as the runtime will, and release it again: some faults show only then."""
    import pyopencl as cl

    context = context_for(identity)
    return describe(cl.Program(context, context.devices, [Path(EXPORT).read_bytes()]).build(options), options)
