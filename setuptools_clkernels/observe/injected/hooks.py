"""Patches pyopencl in an observed process, to show both observers its builds and launches."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pyopencl as cl

from ...runtime import drivers
from ...runtime.patches import programs
from ...runtime.patches.launches import sizes_of
from ...settings.targets import family_of
from . import events

# These are the arguments of `settings.config.Launch.of`, which this process may be unable to
# import: the kernel's name, the local size, the global size, and whether there is an offset.
Launch = tuple[str, tuple[int, ...], tuple[int, ...], bool]


def watch_launches(launched: Callable[[cl.Kernel, Launch, tuple[int, ...], float], None]) -> None:
    """Call `launched` with each kernel, its launch, its global size and the time of the call."""
    enqueue: Any = cl.enqueue_nd_range_kernel

    def watched_enqueue(queue: Any, kernel: Any, *args: Any, **kwargs: Any) -> Any:
        started = time.time()
        event = enqueue(queue, kernel, *args, **kwargs)
        grid, group, has_offset = sizes_of(queue, kernel, *args, **kwargs)
        size, local = tuple(map(int, grid)), tuple(map(int, group))
        if all(size):
            # The global size matters only where the driver chooses the local size from it.
            chosen_from = () if local and all(local) else size
            launched(kernel, (kernel.function_name, local, chosen_from, has_offset), size, started)
        return event

    module: Any = cl
    # Calling a Kernel uses the second of these names.
    module.enqueue_nd_range_kernel = module._cl.enqueue_nd_range_kernel = watched_enqueue


def before_loading_binaries(call: Callable[[Sequence[bytes]], object]) -> None:
    """Have `call` see the binaries that a program is about to be made from."""

    def watch_class(kind: Any) -> None:
        make = kind.__init__

        def watched_make(self: object, *args: Any, **kwargs: Any) -> None:
            if len(args) == 3:  # a context, devices and binaries
                call(args[2])
            make(self, *args, **kwargs)

        kind.__init__ = watched_make

    watch_class(cl.Program)
    watch_class(cl._cl._Program)  # the runtime's own class derives from this


def before_compiling(folder: str, program: cl.Program) -> list[cl.Device]:
    """Report a program's source, work round its drivers' faults, and return its devices."""
    source, context = programs.source_of(program), programs.context_of(program)
    if source is not None:
        # Any other source that the driver gets did not come through pyopencl.
        events.write(folder, source=events.digest(source))
    devices = list(context.devices) if context else []
    for device in devices:
        drivers.prepare(device)  # the command may have no bundle to do this
    return devices


def kernel_names(program: cl.Program) -> list[str]:
    try:
        return sorted(filter(None, str(program.get_info(cl.program_info.KERNEL_NAMES)).split(";")))
    except cl.Error:  # it has none, or is not linked yet
        return []


def gpu_families(devices: Iterable[cl.Device]) -> list[str]:
    """Return the families of the GPUs in `devices`."""
    gpus = [device for device in devices if device.type & cl.device_type.GPU]
    return sorted({family_of(gpu.platform.name) for gpu in gpus})
