"""The half of `pocl` that runs in workers."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...launch import EVERY_KERNEL
from ...runtime.identity import Identity
from .. import worker
from ..worker import EXPORT, Kernel

if TYPE_CHECKING:
    import pyopencl as cl

GENERIC = "0-0-0"  # the shape that serves any launch, more slowly

Size = tuple[int, ...]
Shape = tuple[str, Sequence[int], bool]  # kernel, local size, whether there is an offset


def specialise(
    identity: Identity, options: Sequence[str], shapes: Sequence[Shape], small: bool, stubs: bool
) -> dict[str, Any]:
    """Export the program with machine code for `shapes`, on small or on large grids.

    An export compiles generic code, and each shape, for every kernel. It skips what seems to exist already,
    so links stand in for all that isn't wanted. With `stubs`, that includes the generic code.
    """
    program = worker.build(identity, options)
    kernels = worker.describe(program, options)
    made: dict[str, list[str]] = {}
    refused = set()
    for kernel in kernels:
        names = set()
        for size, offset in _launches(kernel, shapes):
            if math.prod(size) > kernel["work_group_limit"]:
                refused.add(f"local size {size}, which is over the limit of {kernel['work_group_limit']}")
            else:
                names.add("-".join(map(str, size)) + "-goffs0" * (not offset) + "-smallgrid" * small)
        made[kernel["name"]] = sorted(names)
    if kernels:
        folder, every_shape = _program_folders().pop(), sorted({shape for own in made.values() for shape in own})
        links = {folder / name / shape: Path(GENERIC) for name in made for shape in {*every_shape} - {*made[name]}}
        if stubs:
            links |= {folder / stub.parent.name / GENERIC: stub for stub in _stubs(program.context, made)}
        for link, target in links.items():
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(target)
        os.environ["POCL_BINARY_SPECIALIZE_WG"] = ",".join(every_shape)
        Path(EXPORT).write_bytes(program.binaries[0])
        for link in links:
            link.unlink()
    return {"kernels": kernels, "made": made, "refused": sorted(refused)}


def _launches(kernel: Kernel, shapes: Sequence[Shape]) -> list[tuple[Sequence[int], bool]]:
    listed = [(size, offset) for name, size, offset in shapes if name in (EVERY_KERNEL, kernel["name"])]
    if all(required := kernel["required_size"]):
        return [(required, False)] + [(size, offset) for size, offset in listed if size == required]
    return listed


def _program_folders() -> set[Path]:
    return {path.parent for path in Path(os.environ["POCL_CACHE_DIR"]).glob("*/*/program.bc")}


def _stubs(context: cl.Context, names: Iterable[str]) -> list[Path]:
    """The generic code of empty kernels with these names. Real generic code can take minutes, only to be dropped."""
    import pyopencl as cl

    kept, before = Path("stubs").absolute(), _program_folders()
    if not kept.exists():
        with suppress(cl.Error):  # which costs only time
            cl.Program(context, "".join(f"__kernel void {name}() {{}}\n" for name in names)).build().binaries  # noqa: B018
        for folder in _program_folders() - before:  # none if the program is itself just such kernels
            folder.rename(kept)
    return list(kept.glob(f"*/{GENERIC}"))


_TELL_LOCAL_SIZE = """
__kernel void tell(__global uint *size) {
    if (get_global_id(0) + get_global_id(1) + get_global_id(2) == 0)
        for (int axis = 0; axis < 3; axis++) size[axis] = get_local_size(axis);
}
"""


def choose(identity: Identity, sizes: Sequence[Size]) -> list[list[int]]:
    """The local size that PoCL picks for each global size."""
    import numpy as np
    import pyopencl as cl

    os.environ["POCL_WORK_GROUP_SPECIALIZATION"] = "0"  # one generic kernel serves every launch
    context = worker.context_for(identity)
    queue = cl.CommandQueue(context)
    tell = cl.Program(context, _TELL_LOCAL_SIZE).build().tell
    answer = np.zeros(3, np.uint32)
    buffer = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, answer.nbytes)
    chosen = []
    for size in sizes:
        tell(queue, tuple(size), None, buffer)
        cl.enqueue_copy(queue, answer, buffer)
        chosen.append(answer.tolist())
    return chosen
