"""Runs in a worker, and calls the compiler of NVIDIA's OpenCL driver.

That is a library which loads without a card. NVIDIA doesn't document its entry point, but the
tool clcc has the signature:
https://github.com/ljbade/clcc/blob/8dfa8d3224f4/clcc/compiler.h#L1
"""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ....runtime.drivers.pocl.library import library_at
from ...process.worker import EXPORT, SOURCE, DoesNotCompile

# The driver passes these. Without -nv-m64 the code is 32-bit, and doubles silently become floats.
# Without the last, image writes are converted in software, and round otherwise than on the card.
_DRIVERS_OPTIONS = ("-cl-nv-cstd=CL3.0", "-nv-m64", "-cl-nv-use-sust-p")
_PROBE = b"__kernel void probe(__global int *out) { *out = 1; }"


def open_library(path: str) -> Any:
    return ctypes.CDLL(path).NvCliCompileProgram


def describe_library(compiler: Any, architectures: Sequence[int]) -> dict[str, Any]:
    """Return the library's file, and a sample of PTX for each architecture that it knows."""
    samples = {}
    for architecture in architectures:
        status, _, ptx = _compile(compiler, _PROBE, architecture, [])
        if status == 0:
            samples[str(architecture)] = ptx.decode("ascii")
    address = ctypes.cast(compiler, ctypes.c_void_p).value or 0
    return {"file": library_at(address)[0], "samples": samples}


def export_ptx(compiler: Any, architecture: int, options: Sequence[str]) -> str:
    """Compile the job's source to PTX, and return the compiler's log."""
    status, log, ptx = _compile(compiler, Path(SOURCE).read_bytes(), architecture, options)
    if status:
        raise DoesNotCompile(log or f"the compiler refused it, with the options {list(options)}")
    Path(EXPORT).write_bytes(ptx)
    return log


def _compile(
    compiler: Any, text: bytes, architecture: int, options: Sequence[str]
) -> tuple[int, str, bytes]:
    words = " ".join([*_DRIVERS_OPTIONS, "-cl-nv-arch", f"sm_{architecture}", *options])
    texts, lengths = (ctypes.c_char_p * 1)(text), (ctypes.c_size_t * 1)(len(text))
    log, ptx = ctypes.c_char_p(), ctypes.c_char_p()
    status = compiler(texts, 1, lengths, words.encode(), ctypes.byref(log), ctypes.byref(ptx))
    return status, (log.value or b"").decode(errors="replace"), ptx.value or b""
