"""Runs the `clkernels` program, and turns its errors into a message and a status."""

from argparse import Namespace
from collections.abc import Callable, Sequence

from ..errors import CommandFailed, Error
from .arguments import parse


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, by default that of this process, and return its exit status."""
    parsed = parse(arguments)  # before the imports, so that --help is quick

    from .. import console
    from . import build, inspect, record, trace

    if parsed.verbose:
        console.show_workers()
    commands: dict[str, Callable[[Namespace], int | None]] = {
        "devices": build.devices,
        "check": build.check,
        "build": build.build,
        "compilers": build.compilers,
        "inspect": inspect.inspect,
        "record": record.record,
        "pack": record.pack,
        "trace": trace.trace,
    }
    try:
        status = commands[parsed.module](parsed)
    except BrokenPipeError:  # as under `| head`
        return 1
    except (Error, OSError) as error:
        console.warn_before(error)
        console.say(console.fitted(f"error: {error}"))
        return error.status if isinstance(error, CommandFailed) else 1
    except KeyboardInterrupt:
        console.say("interrupted")
        return 130
    return status or 0
