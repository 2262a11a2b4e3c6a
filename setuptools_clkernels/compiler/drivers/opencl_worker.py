"""Runs in workers, and lists, builds, exports and loads with any OpenCL driver."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...runtime.drivers import describe, identify, prepare
from ...runtime.drivers.base import Identity
from ...runtime.drivers.pocl import library as pocl_library
from ..process.worker import EXPORT, SOURCE, DoesNotCompile, Kernel, cl, enter_job_folder

DEVICE_TYPES = ("cpu", "gpu", "accelerator", "custom")
# The queries of a kernel that tell of the device.
KERNEL_QUERIES = ("WORK_GROUP_SIZE", "PREFERRED_WORK_GROUP_SIZE_MULTIPLE")


def open_devices() -> list[cl.Device]:
    """Start the drivers, and return the devices that work."""
    found = []
    with suppress(cl.Error):  # no platform at all
        for platform in cl.get_platforms():
            with suppress(cl.Error, UnicodeError):  # one that is broken or empty
                for device in platform.get_devices():
                    prepare(device)
                    describe(device)
                    found.append(device)
    return found


def open_context(identity: Identity) -> cl.Context:
    """Open a context of one device. In one of several, PoCL mixes up whose binary is whose."""
    # Load the drivers, whose paths may be relative. To sort them, the ICD loader would start them.
    os.environ["OCL_ICD_PLATFORM_SORT"] = "none"
    cl.get_platforms()
    # PoCL puts its cache's path in binaries and in options. A relative one tells nothing of the
    # builder, and has no space or quote.
    enter_job_folder()
    os.environ["POCL_CACHE_DIR"] = os.path.relpath(os.path.realpath(os.environ["POCL_CACHE_DIR"]))
    for device in open_devices():
        if identify(device) == identity:
            return cl.Context([device])
    raise LookupError("the device is no longer there")


def list_devices(devices: Sequence[cl.Device]) -> list[dict[str, Any]]:
    types = {name: getattr(cl.device_type, name.upper()) for name in DEVICE_TYPES}
    found = []
    for device in devices:
        facts = describe(device)._asdict() | {"platform_version": device.platform.version}
        facts["types"] = [name for name, bit in types.items() if device.type & bit]
        facts["cores"] = device.max_compute_units
        facts["embedded_library"] = pocl_library.library_of(device)
        found.append(facts)
    return found


def build(context: cl.Context, options: Sequence[str]) -> cl.Program:
    program = cl.Program(context, Path(SOURCE).read_text(encoding="utf-8"))
    try:
        return program.build(options)  # type: ignore[no-any-return]
    except cl.Error as error:
        codes = cl.status_code
        if error.code in (codes.BUILD_PROGRAM_FAILURE, codes.INVALID_BUILD_OPTIONS):
            refusal = f"the driver refused it, with the options {list(options)}"
            raise DoesNotCompile(_log(program) or refusal) from None
        raise


def _log(program: cl.Program) -> str:
    log = program.get_build_info(program.devices[0], cl.program_build_info.LOG)  # type: ignore[no-untyped-call]
    return str(log).strip()


def kernels_of(program: cl.Program, options: Sequence[str]) -> list[Kernel]:
    """Return all that a caller can ask of each kernel."""
    try:
        kernels = program.all_kernels()
    except cl.Error:  # Intel's way of saying that there are none
        return []
    device, has_argument_info = program.devices[0], "-cl-kernel-arg-info" in options
    facts = [_describe_kernel(kernel, device, has_argument_info) for kernel in kernels]
    return sorted(facts, key=lambda kernel: kernel["name"])


def _describe_kernel(kernel: cl.Kernel, device: cl.Device, has_argument_info: bool) -> Kernel:
    def of_arguments(query: int) -> list[object]:
        """Query each argument. OpenCL promises a value only under -cl-kernel-arg-info."""
        if not has_argument_info:
            return [None] * kernel.num_args
        return [_query(kernel.get_arg_info, index, query) for index in range(kernel.num_args)]

    group, argument = cl.kernel_work_group_info, cl.kernel_arg_info
    qualifiers = (argument.ADDRESS_QUALIFIER, argument.ACCESS_QUALIFIER, argument.TYPE_QUALIFIER)
    qualities = (argument.TYPE_NAME, *qualifiers)
    return {
        "name": kernel.function_name,
        "arguments": of_arguments(argument.NAME),
        "argument_types": [list(one) for one in zip(*map(of_arguments, qualities), strict=True)],
        "attributes": _query(kernel.get_info, cl.kernel_info.ATTRIBUTES),
        "required_size": list(kernel.get_work_group_info(group.COMPILE_WORK_GROUP_SIZE, device)),
        "local_memory": kernel.get_work_group_info(group.LOCAL_MEM_SIZE, device),
        "private_memory": kernel.get_work_group_info(group.PRIVATE_MEM_SIZE, device),
        "work_group_limit": kernel.get_work_group_info(group.WORK_GROUP_SIZE, device),
        "preferred_multiple": _query(
            kernel.get_work_group_info, group.PREFERRED_WORK_GROUP_SIZE_MULTIPLE, device
        ),
    }


def _query(ask: Callable[..., object], *question: object) -> object:
    try:
        return ask(*question)
    except (cl.Error, UnicodeError):  # Oclgrind's attributes may be any bytes
        return None


def check(context: cl.Context, options: Sequence[str]) -> tuple[list[Kernel], str]:
    program = build(context, options)
    return kernels_of(program, options), _log(program)


def export(context: cl.Context, options: Sequence[str]) -> list[Kernel]:
    program = build(context, options)
    if kernels := kernels_of(program, options):
        Path(EXPORT).write_bytes(program.binaries[0])
    return kernels


def trial(context: cl.Context, options: Sequence[str]) -> list[Kernel]:
    """Load the exported binary, and release it again, as some faults show only then."""
    program = cl.Program(context, context.devices, [Path(EXPORT).read_bytes()])
    return kernels_of(program.build(options), options)


def device_profile(context: cl.Context, options: Sequence[str]) -> dict[str, dict[str, object]]:
    """Return the device profile: every query of the platform, the device and a small kernel."""

    def ask_all(ask: Callable[[Any], object], queries: type) -> dict[str, object]:
        names = sorted(filter(str.isupper, vars(queries)))
        plain = {name: as_json(_query(ask, getattr(queries, name))) for name in names}
        return {name: value for name, value in plain.items() if value is not None}

    def as_json(value: object) -> object:
        if isinstance(value, list):
            items = list(map(as_json, value))
            return None if None in items else items
        if hasattr(value, "name") and isinstance(getattr(value, "version", None), int):
            return {"name": value.name, "version": value.version}  # type: ignore[attr-defined]
        return value if isinstance(value, (int, str)) else None

    device = context.devices[0]
    (kernel,) = build(context, options).all_kernels()
    queries = cl.kernel_work_group_info
    of_kernel = ask_all(lambda query: kernel.get_work_group_info(query, device), queries)
    return {
        "platform": ask_all(device.platform.get_info, cl.platform_info),
        "device": ask_all(device.get_info, cl.device_info),
        "kernel": {name: value for name, value in of_kernel.items() if name in KERNEL_QUERIES},
    }
