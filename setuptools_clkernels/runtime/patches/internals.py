"""Keeps state on pyopencl, and reads its private options. Importing this doesn't import it."""

import os
import sys
import threading
from typing import Any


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
