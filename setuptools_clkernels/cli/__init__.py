"""The `clkernels` program. Each command is a module with a `run`, imported only when it is used."""

from __future__ import annotations

import importlib
from collections.abc import Sequence

from ..errors import Error
from . import console


def main(arguments: Sequence[str] | None = None) -> int:
    from .arguments import parse

    parsed = parse(arguments)
    try:
        status: int | None = importlib.import_module(f"{__name__}.{parsed.module}").run(parsed)
    except BrokenPipeError:  # as under `| head`
        return 1
    except (Error, OSError) as error:
        console.warn_before(error)
        console.say(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        console.say("interrupted")
        return 130
    return status or 0
