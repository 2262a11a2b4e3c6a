"""Runs as a worker process.

A request and its reply are files in the job's folder, so whatever a driver prints is harmless. A
request has two calls. The first opens something, such as a device, and the second gets that as its
first argument.
"""

# mypy: implicit-reexport

import importlib
import json
import os
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

REQUEST, REPLY = "request.json", "reply.json"
SOURCE, EXPORT = "source.txt", "export.bin"  # a program's text and its binary

Kernel = dict[str, Any]  # what the compiler reported of one kernel


class _Pyopencl:
    """Imports pyopencl on first use. The build imports workers' modules, but must not load it."""

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("pyopencl"), name)


if TYPE_CHECKING:
    import pyopencl as cl
else:
    cl = _Pyopencl()


class DoesNotCompile(Exception):
    """The compiler rejected the program. The text is its log."""


def enter_job_folder() -> None:
    """Leave the project's folder, in which compilers would search for headers."""
    os.chdir(sys.argv[1])


def main(folder: str) -> None:
    """Serve the request in the job's folder, and exit."""
    warnings.simplefilter("ignore")
    opening, work = json.loads(Path(folder, REQUEST).read_text(encoding="ascii"))
    try:
        opened = _call(opening)  # first, as drivers may be named by relative paths
        enter_job_folder()
        reply = {"result": _call(work, opened)}
        del opened  # some faults of a driver show only as its context is released
    except DoesNotCompile as error:
        reply = {"log": str(error)}
    except Exception as error:
        reply = {"failure": f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"}
    Path(folder, REPLY).write_text(json.dumps(reply), encoding="ascii")
    os._exit(0)  # drivers are known to crash or hang as they unload


def _call(call: dict[str, Any], *first: object) -> Any:
    function = getattr(importlib.import_module(call["module"]), call["function"])
    return function(*first, **call["arguments"])
