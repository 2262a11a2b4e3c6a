"""Runs `clkernels record` and `pack`, both of which record a command."""

import argparse
import time

from .. import api, console

_PROGRESS_SECONDS = 5


def record(arguments: argparse.Namespace) -> int:
    """Return the exit status: the command's own if it failed."""
    if arguments.add:
        outcome = api.add_recording(arguments.output, arguments.add)
    else:
        options = {"append": arguments.append, "check": arguments.check, "gpu": arguments.gpu}
        outcome = api.record(arguments.command, arguments.output, waiting=Reminder(), **options)
    console.warn_all(outcome.warnings)
    if outcome.message:
        console.say(outcome.message)
    return outcome.status


def pack(arguments: argparse.Namespace) -> None:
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
    launcher, progress = arguments.launcher, console.progress()
    built, wheel = api.pack(request, launcher=launcher, progress=progress, waiting=Reminder())
    console.show_built(built)
    # pip keeps an installed pack of the same version, unless it is forced.
    options = [] if arguments.update else ["--force-reinstall", "--no-deps"]
    console.say(f"wrote {wheel}\nTo install it, or to replace an earlier one, run:")
    console.say(api.quoted(["pip", "install", *options, str(wheel)]))


class Reminder:
    """Cautions about a run as a GPU, and says now and then how far a long run has come."""

    def __init__(self) -> None:
        self._started, self._due = time.monotonic(), _PROGRESS_SECONDS
        self._has_cautioned = False

    def __call__(self, running: api.Running) -> None:
        if running.profile and not self._has_cautioned:
            self._has_cautioned = True
            console.say(
                "As a GPU, the command runs in a scratch copy of this folder, and should write "
                "only there.\nIts results may be wrong, so don't keep any that it writes elsewhere."
            )
        seconds = time.monotonic() - self._started
        if seconds >= self._due:
            self._due = int(seconds) + min(self._due, 60)
            console.say(f"recording: {running.summary()} so far, after {seconds:.0f} s")
