"""Reports each program that a recorded process builds, and each way that it launches one."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from ...bundle import pack_name
from ...plan.capture import capture
from ...runtime.errors import SourceError
from ...runtime.patches import internals, programs
from . import emulation, events, hooks

_PYOPENCL_HEADERS = os.path.join(os.path.realpath(os.path.dirname(cl.__file__)), "")


class _Recorder:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.keys: dict[int, str | None] = {}  # by the driver's handle of a program
        self.reported: set[object] = set()

    def report_once(self, identity: object, **event: object) -> None:
        if identity not in self.reported:
            events.write(self.folder, **event)
            self.reported.add(identity)

    def built(self, program: cl.Program, source: str | bytes | None, options: Any) -> None:
        key = None if source is None else self.report_text(source, options, program.devices)
        self.keys[program.int_ptr] = key

    def hit(self, program: cl.Program, source: str | bytes, options: Any) -> None:
        self.report_once("hit", is_hit=True)
        self.built(program, source, options)

    def report_text(
        self, source: str | bytes, options: Any, devices: Sequence[cl.Device]
    ) -> str | None:
        """Report a program's text and headers. Return its key, if it can have one."""
        try:
            key, entry, paths = capture(source, options)
        except SourceError as error:
            self.report_once(str(error), skipped=str(error))
            return None
        for path in map(os.path.realpath, paths):
            if not path.startswith(_PYOPENCL_HEADERS):
                self.report_once(path, header=path)
        gpus = hooks.gpu_families(devices)
        self.report_once((key, *gpus), key=key, entry=entry, gpus=gpus)
        return key

    def refused(self, program: cl.Program, options: Any, devices: Any, error: Exception) -> None:
        """Report a program that the emulating driver could not compile, as the GPU still might."""
        source = programs.source_of(program)
        key = source and self.report_text(source, options, devices)
        if key:
            lines = str(error).splitlines()
            why = next((line for line in lines if "error" in line), lines[0])
            self.report_once((key, "refused"), key=key, refused=why)

    def launched(
        self, kernel: cl.Kernel, launch: hooks.Launch, global_size: tuple[int, ...], at: float
    ) -> None:
        key = self.keys.get(kernel.program.int_ptr)
        if key:
            # A much larger grid may need other code, and then the time of its launch counts.
            identity = (key, launch, max(global_size).bit_length())
            self.report_once(identity, key=key, launch=launch, at=at)


def install(folder: str) -> None:
    """Start recording this process, with its events in `folder`."""
    recorder, profile = _Recorder(folder), os.environ.get(events.PROFILE)
    if profile:
        emulation.install(profile, folder)
    if os.environ.get(events.PACK):
        name = os.environ[events.PACK]
        clash = pack_name.overwriting(name) or pack_name.hiding(name)
        if clash:
            events.write(folder, name_clash=clash)

    module: Any = cl
    build, compile, link = module.Program.build, module.Program.compile, module.link_program

    @functools.wraps(build)
    def recording_build(self: cl.Program, options: Any = None, *args: Any, **kwargs: Any) -> Any:
        options = options if options is None or isinstance(options, str) else list(options)
        devices = hooks.before_compiling(folder, self)
        started = time.perf_counter()
        try:
            result = build(self, options, *args, **kwargs)
        except cl.Error as error:
            if profile:
                recorder.refused(self, options, devices, error)
            raise
        seconds, source = time.perf_counter() - started, programs.source_of(self)
        kernels = hooks.kernel_names(self)
        events.write(folder, kernels=kernels, has_source=source is not None, seconds=seconds)
        recorder.built(self, source, options)
        return result

    @functools.wraps(compile)
    def recording_compile(self: cl.Program, *args: Any, **kwargs: Any) -> Any:
        hooks.before_compiling(folder, self)
        return compile(self, *args, **kwargs)

    @functools.wraps(link)
    def recording_link(*args: Any, **kwargs: Any) -> Any:
        program = link(*args, **kwargs)
        recorder.built(program, None, None)  # it may have the handle of a program that is gone
        return program

    module.Program.build, module.Program.compile = recording_build, recording_compile
    module.link_program = recording_link
    hooks.watch_launches(recorder.launched)
    internals.shared("observers").append(recorder.hit)
