"""`clkernels record`."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable

from .. import api, console

_PROGRESS_SECONDS = 5


def record(arguments: argparse.Namespace) -> int:
    """Return the exit status: the command's own if it failed."""
    if arguments.add:
        outcome = api.add_recording(arguments.output, arguments.add)
    else:
        outcome = api.record(
            arguments.command,
            arguments.output,
            append=arguments.append,
            check=arguments.check,
            card=arguments.card,
            waiting=Reminder(),
        )
    console.warn_all(outcome.warnings)
    if outcome.message:
        console.say(outcome.message)
    return outcome.status


class Reminder:
    """Says now and then how far a long run has come."""

    def __init__(self) -> None:
        self._started, self._due = time.monotonic(), _PROGRESS_SECONDS

    def __call__(self, summary: Callable[[], str]) -> None:
        if (seconds := time.monotonic() - self._started) >= self._due:
            self._due = int(seconds) + min(self._due, 60)
            console.say(f"recording: {summary()} so far, after {seconds:.0f} s")
