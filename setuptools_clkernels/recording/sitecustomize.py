"""Starts the recorder in each Python process of a recorded command, once that process imports pyopencl.

`clkernels record` puts a copy of this file on PYTHONPATH, beside a copy of the recorder and the runtime,
as the command's Python need not have setuptools-clkernels installed.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from typing import Any

_NOTES = os.environ.get("CLKERNELS_NOTES")


class _Watcher:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "pyopencl":
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_record(module: Any) -> None:
                execute(module)
                if module.__name__ == name:
                    importlib.import_module("_clkernels_recorder.recording.recorder").install(module, _NOTES)

            spec.loader.exec_module = execute_and_record
        return spec


if __name__ == "sitecustomize":
    if _NOTES:
        # Only the package is imported now, while sys.path is sure to reach it.
        importlib.import_module("_clkernels_recorder")
        sys.meta_path.insert(0, _Watcher())
    # This file hides any sitecustomize that the environment has of its own. It must not start an outer recorder.
    _rest = [entry for entry in sys.path if not os.path.isdir(os.path.join(entry, "_clkernels_recorder"))]
    _hidden = importlib.machinery.PathFinder.find_spec("sitecustomize", _rest)
    if _hidden and _hidden.loader:
        _hidden.loader.exec_module(importlib.util.module_from_spec(_hidden))
