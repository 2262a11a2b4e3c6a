"""Finds the dynamic defines that some kernel reads, if that kernel also waits at a barrier.

PoCL miscompiles some branches around a barrier. A -D folds such a branch away, and a bound value
leaves it in. So we compile a probe, in which each read and each barrier refers to a string of its
own. PoCL makes a library for each kernel, and that has only the strings that the kernel can reach.
"""

import itertools
from dataclasses import replace

from ....plan.programs import Program
from ....runtime.drivers.pocl.archive import Archive
from ....runtime.source.directives import words_used

_WAITS, _READS = "clkernels-waits.", "clkernels-reads-{}."
_BARRIERS = ("barrier", "work_group_barrier", "sub_group_barrier")
_GROUPS = ("work_group_", "sub_group_")
_ACTIONS = ("all", "any", "broadcast", "reduce", "scan_inclusive", "scan_exclusive")
_COLLECTIVES = list(
    map("".join, itertools.product(_GROUPS, _ACTIONS, ("", "_add", "_min", "_max")))
)


def probe(program: Program) -> Program:
    """Return the probe of a program whose dynamic defines have no values. It is never run."""
    # A volatile read hides a value from the optimiser, which must not drop any branch. The fence
    # hides what memory holds, as other work-items may have changed that.
    lines = [
        "#define CLKERNELS_READ(text) ((int)*(volatile __constant int *)text)",
        "int clkernels_wait(void) {",
        f'    __sync_synchronize(); return CLKERNELS_READ("{_WAITS}");',
        "}",
    ]
    for name in program.dynamic:
        lines.append(f'#define {name} CLKERNELS_READ("{_READS.format(name)}")')
    for name in words_used(program.all_text, [*_BARRIERS, *_COLLECTIVES]):
        lines += [f"#undef {name}", f"#define {name}(x, ...) (clkernels_wait() + (x))"]
    text = "\n".join([*lines, program.text])
    options = (*program.options, "-w")
    return replace(program, key=f"{program.key}-probe", text=text, options=options, is_probe=True)


def defines_beside_barriers(archive: Archive, kernel: str, names: tuple[str, ...]) -> list[str]:
    """Return those of `names` that a kernel of a compiled probe reads, if it also waits."""
    code = b"".join(archive.kernels[kernel][1].values())
    # If the IR still has a barrier, another built-in implies it, and any kernel may call that.
    if _WAITS.encode() not in code and b"pocl.barrier" not in (archive.ir or b"pocl.barrier"):
        return []
    return [name for name in names if not code or _READS.format(name).encode() in code]
