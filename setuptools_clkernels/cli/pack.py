"""Runs `clkernels pack`."""

import argparse

from .. import api, console
from .record import Reminder


def pack(arguments: argparse.Namespace) -> int:
    """Return the exit status: the recorded command's own if it failed."""
    request = api.PackRequest(
        name=arguments.name,
        version=arguments.version,
        root=arguments.project,
        recordings=arguments.recordings,
        command=arguments.command,
        targets=arguments.target,
        update=arguments.update,
        jit=arguments.jit,
        dynamic_defines=arguments.dynamic_define,
        timeout=arguments.timeout,
        verify=not arguments.no_verify,
        folder=arguments.wheel_dir,
    )
    try:
        built, wheel = api.pack(
            request, launcher=arguments.launcher, progress=console.progress(), waiting=Reminder()
        )
    except api.CommandFailed as failure:
        console.warn_before(failure)
        console.say(f"error: {failure}")
        return failure.status
    console.show_built(
        built, has_table=not (request.command or request.recordings or request.update)
    )
    # pip keeps an installed pack of the same version, unless it is forced.
    options = [] if arguments.update else ["--force-reinstall", "--no-deps"]
    console.say(f"wrote {wheel}\nTo install it, or to replace an earlier one, run:")
    console.say(api.quoted(["pip", "install", *options, str(wheel)]))
    return 0
