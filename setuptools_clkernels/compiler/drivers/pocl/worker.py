"""Runs in workers, and makes PoCL compile the shapes that we want."""

from __future__ import annotations

import ctypes
import json
import math
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ....runtime.drivers.base import Identity
from ....runtime.drivers.pocl import library as pocl_library
from ....runtime.drivers.pocl.archive import GENERIC, is_small_grid, shape_name
from ....settings.config import EVERY_KERNEL
from ...process.worker import EXPORT, Kernel, cl
from .. import opencl_worker
from .archive import PLACEHOLDER

# This file of a job holds an export's folder, its kernels in order, and their shapes.
PLAN = "plan.json"
LIBRARY_IN_TREE = f"pyopencl/.libs/{pocl_library.LIBRARY}"

Size = tuple[int, ...]
Wanted = tuple[str, Sequence[int], bool]  # kernel, local size, whether there is an offset


def open_context_as(identity: Identity, tree: str, cpu: str) -> cl.Context:
    """Open a context in which PyPI's PoCL, loaded from a tree of links, compiles for `cpu`."""
    # PoCL puts its own path in the compiler's options, where a space or a quote would break.
    descriptor = os.open(tree, os.O_RDONLY)
    library = f"/proc/self/fd/{descriptor}/{LIBRARY_IN_TREE}"
    ctypes.CDLL(library)  # before pyopencl loads the same file by its real path
    context = opencl_worker.open_context(identity)
    if pocl_library.library_of(context.devices[0]) != library:
        raise LookupError("PoCL was loaded too early to be given other built-in functions")
    pocl_library.set_cpu(context.devices[0], cpu)
    return context


def specialise(
    context: cl.Context, options: Sequence[str], wanted: list[Wanted], small: bool, generic: bool
) -> dict[str, Any]:
    """Export the program with code for `wanted` on one kind of grid, and generic code if asked.

    An export compiles generic code and every shape for every kernel, which can take minutes. But it
    skips a library that exists. So an empty kernel's is the placeholder for each unwanted one.
    """
    program = opencl_worker.build(context, options)
    kernels = opencl_worker.kernels_of(program, options)
    made: dict[str, list[str]] = {}
    refused = set()
    for kernel in kernels:
        names = set()
        for size, offset in _launches(kernel, wanted):
            if math.prod(size) > kernel["work_group_limit"]:
                limit = kernel["work_group_limit"]
                refused.add(f"local size {size}, which is over the limit of {limit}")
            elif not small or is_small_grid([1], size):
                names.add(shape_name(size, offset, small))
        made[kernel["name"]] = sorted(names)
    if kernels:
        folder = _program_folders().pop()
        every_shape = {shape for own in made.values() for shape in own}
        _remove_placeholders(folder)  # those of a worker that crashed
        unwanted = every_shape if generic else every_shape | {GENERIC}
        unwanted_by_kernel = {name: unwanted - set(own) for name, own in made.items()}
        _add_placeholders(context, folder, unwanted_by_kernel)
        plan = [str(folder.absolute()), program.kernel_names.split(";"), made]
        Path(PLAN).write_text(json.dumps(plan), encoding="ascii")
        # https://github.com/pocl/pocl/blob/v7.1/lib/CL/devices/common_driver.c#L970
        os.environ["POCL_BINARY_SPECIALIZE_WG"] = ",".join(sorted(every_shape))
        Path(EXPORT).write_bytes(program.binaries[0])
        _remove_placeholders(folder)
    return {"kernels": kernels, "made": made, "refused": sorted(refused)}


def _launches(kernel: Kernel, wanted: Sequence[Wanted]) -> list[tuple[Sequence[int], bool]]:
    names = (EVERY_KERNEL, kernel["name"])
    listed = [(size, offset) for name, size, offset in wanted if name in names]
    required = kernel["required_size"]
    if all(required):
        return [(required, False)] + [(size, offset) for size, offset in listed if size == required]
    return listed


def _program_folders() -> set[Path]:
    return {path.parent for path in Path(os.environ["POCL_CACHE_DIR"]).glob("*/*/program.bc")}


def _add_placeholders(context: cl.Context, folder: Path, shapes: dict[str, set[str]]) -> None:
    if not any(shapes.values()):
        return
    for library in _empty_libraries(context, shapes):
        kernel = library.parent.parent.name
        for shape in (folder / kernel / name for name in shapes.get(kernel, ())):
            if not (shape / library.name).exists():  # a stopped worker may have left the folder
                shape.mkdir(parents=True, exist_ok=True)
                (shape / PLACEHOLDER).write_text("\n")  # first, so that it never passes for real
                shutil.copy(library, shape)


def _remove_placeholders(folder: Path) -> None:
    for mark in list(folder.glob(f"*/*/{PLACEHOLDER}")):
        shutil.rmtree(mark.parent)


def _empty_libraries(context: cl.Context, names: Iterable[str]) -> list[Path]:
    """Return the generic code of empty kernels with these names."""
    kept, before = Path("empty").absolute(), _program_folders()
    if not kept.exists():
        text = "".join(f"__kernel void {name}() {{}}\n" for name in names)
        with suppress(cl.Error):  # which costs only time
            cl.Program(context, text).build().binaries  # noqa: B018
        # There is no new folder if the program is itself just such kernels.
        for folder in _program_folders() - before:
            folder.rename(kept)
    return list(kept.glob(f"*/{GENERIC}/*"))


_HELD: list[object] = []  # objects whose release would block


def choose(context: cl.Context, sizes: Sequence[Size]) -> list[list[int]]:
    """Return the local size that PoCL picks for each global size. It needs POCL_DEBUG=general.

    PoCL logs its pick as a launch is queued. None runs, as they wait for an event that never comes.
    """
    queue, never = cl.CommandQueue(context), cl.UserEvent(context)
    kernel = cl.Kernel(cl.Program(context, "__kernel void idle() {}").build(), "idle")
    _HELD.extend([queue, never, kernel])
    with open("picks.log", "w+b") as log:
        os.dup2(log.fileno(), 2)
        for size in sizes:
            launch = cl.enqueue_nd_range_kernel(queue, kernel, tuple(size), None, wait_for=[never])
            _HELD.append(launch)
        picks = re.findall(rb"with local size (\d+) x (\d+) x (\d+)", Path(log.name).read_bytes())
    if len(picks) != len(sizes):
        raise LookupError("this PoCL was built without its log messages")
    return [list(map(int, pick)) for pick in picks]
