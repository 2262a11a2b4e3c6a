"""Starts an observer in each Python process of a command, once that process imports pyopencl.

A copy of this file is put on PYTHONPATH beside a copy of this package, as the command's Python need not have
setuptools-clkernels installed.
"""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from typing import Any

_COPY = "_clkernels_recorder"


class _Watcher:
    def __init__(self, notes: str, observer: str) -> None:
        self.notes, self.observer = notes, observer
        self.startup = importlib.import_module(f"{_COPY}.bundle.startup")  # now, while sys.path is sure to reach it

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        return self.startup.find_pyopencl(self, path, target, self.observe) if name == "pyopencl" else None

    def observe(self) -> None:
        importlib.import_module(f"{_COPY}.observe.{self.observer}").install(self.notes)


if __name__ == "sitecustomize":
    if os.environ.get("CLKERNELS_NOTES"):
        _observer = os.environ.get("CLKERNELS_OBSERVER", "recorder")
        sys.meta_path.insert(0, _Watcher(os.environ["CLKERNELS_NOTES"], _observer))
    # This file hides any sitecustomize that the environment has of its own. It must not start an outer observer.
    _rest = [entry for entry in sys.path if not os.path.isdir(os.path.join(entry, _COPY))]
    _hidden = importlib.machinery.PathFinder.find_spec("sitecustomize", _rest)
    if _hidden and _hidden.loader:
        _hidden.loader.exec_module(importlib.util.module_from_spec(_hidden))
