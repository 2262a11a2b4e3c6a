"""Gets a program from the first binary that the driver takes. fallback.py deals with a miss."""

import logging
import os
import warnings
from typing import Any

import pyopencl as cl

from . import drivers
from .errors import BundleError, DamagedBinaryWarning, Error, Miss, Refused
from .lookup import Request, content_for, find_choices
from .manifest import TIERS
from .origin import ORIGIN, Code, log
from .patches import hits
from .patches.internals import shared


def load(request: Request, context: cl.Context, unbuilt: Any = None) -> cl.Program:
    """Return a Program with a binary behind it, or raise Miss. That is `unbuilt`, if given."""
    devices = []
    for device in context.devices:
        drivers.prepare(device)  # workarounds, which a build from source needs too
        devices.append(drivers.describe(device))

    bundle, failures, code = request.bundle, [], Code.REFUSED
    for choice in find_choices(request, devices):
        try:
            contents = []
            for binary, info in zip(choice.binaries, devices, strict=True):
                contents.append(content_for(bundle, binary, info, choice.values))
            loaded = hits.load(context, devices, contents, request.options)
            for binary in choice.binaries:
                drivers.driver_of(binary.target.identity).check_loaded(loaded, bundle, binary)
        except BundleError as damage:
            if str(damage) not in bundle.reported_damage:
                bundle.reported_damage.add(str(damage))
                message = f"{damage} Until then its program starts more slowly."
                warnings.warn(message, DamagedBinaryWarning, stacklevel=4)
            failures.append(str(damage))
            code = Code.DAMAGED
        except Refused as refusal:
            failures.append(f"the driver refused the {TIERS[choice.binaries[0].tier]} ({refusal})")
        else:
            program = cl.Program(loaded) if unbuilt is None else unbuilt
            hits.attach(program, loaded, request)
            origin = vars(program)[ORIGIN] = choice.origin(failures)
            if log.isEnabledFor(logging.DEBUG):
                log.debug("%s: %s", request.label, origin.reason, extra={"origin": origin})
            for observer in shared("observers"):
                observer(program, request.source(), request.options)
            return program
    raise Miss(code, "; ".join(failures))


def get_program(request: Request, context: cl.Context) -> cl.Program:
    """Return a new, built program, for `kernels.program` and `kernels.build`."""
    try:
        return load(request, context)
    except Miss as miss:
        facts = miss.args
    from . import fallback

    return fallback.after_a_miss(request, context, facts)


def default_context() -> cl.Context:
    """Return a new context on the device that PYOPENCL_CTX names, or else on the first."""
    try:
        context = _first_context()
    except (cl.Error, RuntimeError) as error:
        from .wording import NO_DEVICE

        raise Error(NO_DEVICE.format(error)) from error
    for device in context.devices:
        drivers.prepare(device)
    return context


def _first_context() -> cl.Context:
    if not os.environ.get("PYOPENCL_CTX"):
        for platform in cl.get_platforms():
            try:
                return cl.Context([platform.get_devices()[0]])
            except (cl.Error, IndexError):
                continue  # pyopencl's own choice would stop at a platform that is broken or empty
    return cl.create_some_context(interactive=False)
