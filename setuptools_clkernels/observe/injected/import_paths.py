"""Makes an observed process import from the scratch copy, and from what a build has made."""

from __future__ import annotations

import os
import site
import sys
from importlib.machinery import ModuleSpec, PathFinder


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


def prefer_built(folder: str) -> None:
    """Have the wheel that is unpacked in `folder` act as installed, and come before all others."""
    # An installed pack, or an earlier version of this wheel, must not answer in its place.
    for finder in sys.meta_path.copy():
        if type(finder).__module__.startswith("_clkernels_"):
            sys.meta_path.remove(finder)
    vars(sys).pop("_clkernels_started", None)
    sys.path.insert(0, folder)  # for namespace packages, and for importlib.metadata
    sys.meta_path.insert(0, _BuiltFirst(folder))
    site.addsitedir(folder)  # which runs the .pth file of `autoload` or of a pack


def prefer_copy(copy: str, original: str) -> None:
    """Lead an editable install into the copy, as modules may write beside themselves."""
    for index, entry in enumerate(sys.path):
        real = os.path.realpath(entry)
        if entry and os.path.join(real, "").startswith(os.path.join(original, "")):
            twin = copy + real.removeprefix(original)
            if os.path.exists(twin) and os.path.realpath(twin) != real:  # and not a link back
                sys.path[index] = twin
