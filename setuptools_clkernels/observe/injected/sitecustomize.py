"""Starts an observer in each Python process of a command, once that process imports pyopencl.

A copy of this file is put on PYTHONPATH beside a copy of this package, as the command's Python
need not have setuptools-clkernels installed.
"""

import importlib
import importlib.machinery
import importlib.util
import os
import sys

_COPY = "_clkernels_recorder"


def _observe(events: str, observer: str) -> None:
    # This is imported now, while sys.path is sure to reach the copy.
    startup = importlib.import_module(f"{_COPY}.bundle.startup")
    name = f"{_COPY}.observe.injected.{observer}"
    startup.when_imported(lambda pyopencl: importlib.import_module(name).install(events))


def _give_way() -> None:
    """Run the environment's own sitecustomize, which this file hides, but no outer observer's."""
    rest = [entry for entry in sys.path if not os.path.isdir(os.path.join(entry, _COPY))]
    hidden = importlib.machinery.PathFinder.find_spec("sitecustomize", rest)
    if hidden and hidden.loader:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(hidden)
        hidden.loader.exec_module(module)


if __name__ == "sitecustomize":
    if os.environ.get("CLKERNELS_NOTES"):
        import_paths = importlib.import_module(f"{_COPY}.observe.injected.import_paths")
        if os.environ.get("CLKERNELS_COPY"):
            import_paths.prefer_copy(os.environ["CLKERNELS_COPY"], os.environ["CLKERNELS_ORIGINAL"])
        if os.environ.get("CLKERNELS_BUILT"):
            import_paths.prefer_built(os.environ["CLKERNELS_BUILT"])
        _observe(os.environ["CLKERNELS_NOTES"], os.environ.get("CLKERNELS_OBSERVER", "recorder"))
    _give_way()
