"""Holds the code that relies on pyopencl's internals. Importing it doesn't import pyopencl.

A `pyopencl.Program` has `_context`, `_source`, and `_prg`, which wraps the driver's program and is
None until that is made: https://github.com/inducer/pyopencl/blob/59d89515f87e/pyopencl/__init__.py
"""

import os
import sys
import threading
from typing import Any

# Marks a Program that a loader has decided on, so that it isn't decided again as it is built from
# source. The value says whether it is a declared program. Other releases read this too.
DECIDED = "_clkernels_loading"


def shared(name: str) -> list[Any]:
    """Return a list that all copies of the runtime in this process share, of whatever release.

    "providers": each is called with a Program and its options, and says whether it built it.
    "patches": the replacements of `Program.build` that ask the providers.
    "observers": each is called with a Program, its source and its options, after every hit.
    "launch_checks": each is called with a program's handle, and gives its list of LaunchCheck.
    """
    found: list[Any] = vars(sys.modules["pyopencl"]).setdefault(f"_clkernels_{name}", [])
    return found


def shared_lock() -> Any:
    """Return the lock that guards changes to the shared lists."""
    return vars(sys.modules["pyopencl"]).setdefault("_clkernels_lock", threading.Lock())


def default_options() -> list[str]:
    """Return what pyopencl adds to every build. It is nothing, unless a library has changed it."""
    return list(getattr(sys.modules.get("pyopencl"), "_DEFAULT_BUILD_OPTIONS", []))


def changed_hidden_options(platform: str) -> str | None:
    """Return the name of a list of pyopencl's options that was changed and that no key covers."""
    state = getattr(sys.modules.get("pyopencl"), "__dict__", {})
    usual = ["-D", "PYOPENCL_USING_OCLGRIND"] if platform == "Oclgrind" else []
    if list(state.get("_PLAT_BUILD_OPTIONS", {platform: usual}).get(platform, [])) != usual:
        return "_PLAT_BUILD_OPTIONS"
    if "_DEFAULT_INCLUDE_OPTIONS" in state:
        usual = ["-I", os.path.join(os.path.abspath(os.path.dirname(state["__file__"])), "cl")]
        if [str(word).strip('"') for word in state["_DEFAULT_INCLUDE_OPTIONS"]] != usual:
            return "_DEFAULT_INCLUDE_OPTIONS"
    return None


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
