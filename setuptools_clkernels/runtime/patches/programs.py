"""Reads the private state of a `pyopencl.Program`.

It has `_context`, `_source`, and `_prg`, which wraps the driver's program and is None until that
is made: https://github.com/inducer/pyopencl/blob/59d89515f87e/pyopencl/__init__.py
"""

import sys
from typing import Any

# Marks a Program that a loader has decided on, so that it isn't decided again as it is built from
# source. The value says whether it is a declared program. Other releases read this too.
DECIDED = "_clkernels_loading"


def source_of(program: object) -> str | bytes | None:
    """Return a Program's source, or None unless it was made from source."""
    source = getattr(program, "__dict__", {}).get("_source")  # getattr would look for a kernel
    return source if isinstance(source, (str, bytes)) else None


def context_of(program: object) -> Any:
    """Return a Program's context, or None."""
    context = getattr(program, "__dict__", {}).get("_context")
    return context if isinstance(context, sys.modules["pyopencl"].Context) else None


def is_untouched(program: object) -> bool:
    """Return whether a Program has no driver's program yet, or only one from a bundle."""
    made = getattr(program, "__dict__", {}).get("_prg", False)
    return made is None or hasattr(made, "clkernels_source")
