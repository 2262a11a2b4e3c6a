"""Serves an intercepted `Program.build`, in which nothing of ours may fail someone else's build."""

from contextlib import suppress
from typing import Any

from .. import loader
from ..errors import CacheFull, Miss, UsageError
from ..origin import Code
from ..reader import Bundle
from ..source.request import SourceRequest
from .programs import DECIDED, context_of, source_of


def serve(bundle: Bundle, program: Any, options: Any, is_last: bool) -> bool:
    """Build a Program from a binary if one fits, and say whether one did."""
    context, source = context_of(program), source_of(program)
    if context is None or source is None:
        return False
    request = SourceRequest(bundle, source, options, vars(program).get(DECIDED, False))
    try:
        loader.load(request, context, program)
        return True
    except CacheFull:
        raise
    except Miss as error:
        facts = error.args
    except UsageError as error:  # CLKERNELS_LOAD was mistyped later
        facts = (Code.FORCED_SOURCE, str(error))
    except Exception as error:  # whatever went wrong, pyopencl can still build it
        facts = (Code.DAMAGED, f"the lookup failed with {error!r}")
    with suppress(Exception):  # the bundle may have been uninstalled since it was opened
        from .. import fallback

        fallback.note_intercepted_miss(program, request, facts, is_last)
    return False
