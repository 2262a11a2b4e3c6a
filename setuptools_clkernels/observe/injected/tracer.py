"""Reports each build of a traced process, with its reason and time, and each new kind of launch."""

from __future__ import annotations

import functools
import itertools
import logging
import os
import site
import sys
import sysconfig
import threading
import time
import traceback
from typing import Any

import pyopencl as cl

from ...runtime.api import FOLDER
from ...runtime.origin import ORIGIN, Code, log
from ...runtime.patches import internals, programs
from . import events, hooks

_PLUMBING = ("pyopencl", "pytools", "setuptools_clkernels", "functools", "contextlib")
_QUERIED = "_clkernels_queried"  # the attribute of a Program that says where it was first queried
_TRACING = logging.DEBUG - 1  # no application sets this level, so it shows whether one has set any


class _Lookup(threading.local):
    """Holds what is known of the build that this thread is in."""

    miss: Any = None  # the Origin that a bundle has logged
    logger_file = ""  # the file of that bundle's runtime that did so
    started: float | None = None


class _Tracer:
    def __init__(self, folder: str) -> None:
        self.folder, self.lookup = folder, _Lookup()
        self.numbers = itertools.count()
        self.ids: dict[int, str] = {}  # by the driver's handle of a program
        self.launches: set[object] = set()

    def filter_log(self, record: logging.LogRecord) -> bool:
        """Keep the reason for a miss. Let through what the application would have seen."""
        origin = getattr(record, "origin", None)  # the runtime logs more than lookups
        if origin and not origin.tier:
            self.lookup.miss, self.lookup.logger_file = origin, record.pathname
        return log.level != _TRACING or logging.getLogger().isEnabledFor(record.levelno)

    def start_clock(self, *unused: object) -> bool:
        """Start timing a build. Return False, so that bundles are still asked."""
        self.lookup.started = time.perf_counter()
        return False

    def hit(self, program: cl.Program, *unused: object) -> None:
        self.report(program, Code.HIT, vars(program)[ORIGIN].reason)

    def build(self, build: Any, program: cl.Program, *args: Any, **kwargs: Any) -> Any:
        """Call pyopencl's `build`, and report the program unless a bundle served it."""
        devices = hooks.before_compiling(self.folder, program)
        chosen = args[1] if len(args) > 1 else kwargs.get("devices")
        obstacle = _obstacle(program, is_for_all=chosen is None or chosen == devices)
        self.start_clock()
        try:
            result = build(program, *args, **kwargs)
            origin = vars(program).get(ORIGIN)
            if programs.source_of(program) is not None and not (origin and origin.tier):
                self.miss(program, self.lookup.miss or origin, obstacle)
            return result
        finally:
            self.lookup.miss = None

    def miss(self, program: cl.Program, origin: Any, obstacle: tuple[str, str] | None) -> None:
        if obstacle:
            reason, step = obstacle
            code = Code.REBUILT if getattr(origin, "code", None) == Code.REBUILT else Code.NO_BUNDLE
            self.report(program, code, reason, step=step)
        elif origin:
            # An installed pack has its own runtime. That of 0.2 has no codes, and 0.3 no defines.
            code, defines = getattr(origin, "code", Code.UNKNOWN), getattr(origin, "defines", ())
            self.report(program, code, origin.reason, defines=defines)
        else:
            self.report(program, Code.NO_BUNDLE, "no bundle was asked for it")

    def compile(self, compile: Any, program: cl.Program, *args: Any, **kwargs: Any) -> Any:
        """Call pyopencl's `compile`, and report the program."""
        hooks.before_compiling(self.folder, program)
        self.start_clock()
        result = compile(program, *args, **kwargs)
        reason = "it is compiled and linked in separate steps, which no bundle can serve"
        self.report(program, Code.NO_KEY, reason, step="join its sources, and call `build` once")
        return result

    def report(self, program: cl.Program, code: str, reason: str, **advice: object) -> None:
        seconds = time.perf_counter() - (self.lookup.started or time.perf_counter())
        bundles = _bundles(self.lookup.logger_file if self.lookup.miss else "")
        self.lookup.miss = self.lookup.started = None
        program_id = f"{events.process_name()}-{next(self.numbers)}"
        self.ids[program.int_ptr] = program_id
        events.write(
            self.folder,
            program=program_id,
            at=time.time(),
            gpus=hooks.gpu_families(program.devices),
            kernels=hooks.kernel_names(program),
            bundles=list(dict.fromkeys(bundles)),
            code=code,
            reason=reason,
            caller=_caller(),
            seconds=seconds,
            **advice,
        )

    def launched(
        self, kernel: cl.Kernel, launch: hooks.Launch, global_size: tuple[int, ...], at: float
    ) -> None:
        program_id = self.ids.get(kernel.program.int_ptr)
        # A much larger grid may need other code.
        kind = (program_id, launch, max(global_size).bit_length())
        if kind not in self.launches:
            self.launches.add(kind)
            events.write(self.folder, launch=launch, of=program_id, at=at)


def _obstacle(program: cl.Program, is_for_all: bool) -> tuple[str, str] | None:
    """Return why no bundle will be asked for a build, however it was packed, and the remedy."""
    if _QUERIED in vars(program):
        return (
            f"it was queried before its build, at {vars(program).pop(_QUERIED)}, so pyopencl had "
            "already made it from source",
            "move the query that the reason names after `build`, or ask the context instead",
        )
    if not programs.is_untouched(program):
        return "this Program was built or compiled before", "make a new Program for each build"
    if not is_for_all:
        remedy = "build for a context that has just those devices"
        return "it is built for only some of its context's devices", remedy
    return None


def _bundles(logger_file: str) -> list[str]:
    """Return the folders of the bundles that this build asks. For a hit, its own comes first."""
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe())]
    for provider in internals.shared("providers"):
        files.append(os.path.join(getattr(provider, "place", ""), ""))
    files.append(logger_file)
    mark = f"{os.sep}{FOLDER}{os.sep}"
    return [os.path.join(file.rpartition(mark)[0], FOLDER) for file in files if mark in file]


def _callers() -> list[str]:
    """Return the lines that led here, the innermost first, without pyopencl's and ours."""
    lines = []
    for frame, number in traceback.walk_stack(sys._getframe()):
        parts = str(frame.f_globals.get("__name__")).split(".")
        if parts[0] not in _PLUMBING and not any(part.startswith("_clkernels") for part in parts):
            lines.append(f"{frame.f_code.co_filename}:{number}")
    return lines or ["unknown"]


def _caller() -> str:
    """Return the innermost line of the user's own code, or else the line that called pyopencl."""
    folders = [*site.getsitepackages(), site.getusersitepackages()]
    folders += map(sysconfig.get_path, ("stdlib", "scripts"))
    installed = ("<frozen", *(os.path.join(folder, "") for folder in folders))
    lines = _callers()
    own = [line for line in lines if not line.startswith(installed) and "site-packages" not in line]
    return (own or lines)[0]


def install(folder: str) -> None:
    """Start tracing this process, with its events in `folder`."""
    tracer = _Tracer(folder)
    log.setLevel(_TRACING)
    log.addFilter(tracer.filter_log)
    internals.shared("providers").insert(0, tracer.start_clock)
    internals.shared("observers").append(tracer.hit)
    hooks.before_loading_binaries(tracer.start_clock)  # a hit of `kernels.program` calls no `build`
    hooks.watch_launches(tracer.launched)

    kind: Any = cl.Program
    build, compile, plain_get_prg = kind.build, kind.compile, kind._get_prg

    # Every query goes through `_get_prg`, which gives the source to the driver if it must:
    # https://github.com/inducer/pyopencl/blob/59d89515f87e/pyopencl/__init__.py
    def get_prg(program: cl.Program) -> Any:
        if vars(program).get("_prg") is None:
            vars(program)[_QUERIED] = _callers()[0]
        return plain_get_prg(program)

    def traced(plain: Any, call_and_report: Any) -> Any:
        return functools.wraps(plain)(lambda *args, **more: call_and_report(plain, *args, **more))

    kind._get_prg = get_prg
    kind.build, kind.compile = traced(build, tracer.build), traced(compile, tracer.compile)
