"""Starts an observer in each Python process of a command, once that process imports pyopencl.

A copy of this file is put on PYTHONPATH beside a copy of this package, as the command's Python
need not have setuptools-clkernels installed.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import site
import sys
from importlib.machinery import ModuleSpec, PathFinder

_COPY = "_clkernels_recorder"


class _BuiltFirst:
    """Finds the modules in one folder before any others.

    PYTHONPATH would not do. A script's own folder comes before it, and so does whatever the script
    or pytest inserts into sys.path, and the import hook of some editable installs.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        *parents, _ = name.split(".")
        spec = PathFinder.find_spec(name, [os.path.join(self._folder, *parents)])
        # A namespace package has no origin. Python finds it, as it may have portions elsewhere.
        return spec if spec and spec.origin else None


def _prefer_built(folder: str) -> None:
    """Have the wheel that is unpacked in `folder` act as installed, and come before all others."""
    # An installed pack, or an earlier version of this wheel, must not answer in its place.
    for finder in sys.meta_path.copy():
        if type(finder).__module__.startswith("_clkernels_"):
            sys.meta_path.remove(finder)
    vars(sys).pop("_clkernels_started", None)
    sys.path.insert(0, folder)  # for namespace packages, and for importlib.metadata
    sys.meta_path.insert(0, _BuiltFirst(folder))
    site.addsitedir(folder)  # which runs the .pth file of `autoload` or of a pack


def _prefer_copy(copy: str, original: str) -> None:
    """Lead an editable install into the copy, as modules may write beside themselves."""
    for index, entry in enumerate(sys.path):
        real = os.path.realpath(entry)
        if entry and os.path.join(real, "").startswith(os.path.join(original, "")):
            twin = copy + real.removeprefix(original)
            if os.path.exists(twin) and os.path.realpath(twin) != real:  # and not a link back
                sys.path[index] = twin


def _observe(events: str, observer: str) -> None:
    # This is imported now, while sys.path is sure to reach the copy.
    startup = importlib.import_module(f"{_COPY}.bundle.startup")
    name = f"{_COPY}.observe.injected.{observer}"
    startup.when_imported(lambda pyopencl: importlib.import_module(name).install(events))


def _give_way() -> None:
    """Run the environment's own sitecustomize, which this file hides, but no outer observer's."""
    rest = [entry for entry in sys.path if not os.path.isdir(os.path.join(entry, _COPY))]
    hidden = PathFinder.find_spec("sitecustomize", rest)
    if hidden and hidden.loader:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(hidden)
        hidden.loader.exec_module(module)


if __name__ == "sitecustomize":
    if os.environ.get("CLKERNELS_NOTES"):
        if os.environ.get("CLKERNELS_COPY"):
            _prefer_copy(os.environ["CLKERNELS_COPY"], os.environ["CLKERNELS_ORIGINAL"])
        if os.environ.get("CLKERNELS_BUILT"):
            _prefer_built(os.environ["CLKERNELS_BUILT"])
        _observe(os.environ["CLKERNELS_NOTES"], os.environ.get("CLKERNELS_OBSERVER", "recorder"))
    _give_way()
