"""The variables that decide whether any binary may be used."""

import os

from .errors import UsageError
from .origin import Miss

# Drivers read these out of pyopencl's sight, and make other code. Workers run without them, so a process
# that sets one must not get our binaries.
CODE_VARIABLES = (
    # What PoCL puts in the hash of its own cache, or passes to its compiler.
    "POCL_BITCODE_FINALIZER",
    "POCL_EXTRA_BUILD_FLAGS",
    "POCL_FORCE_PARALLEL_OUTER_LOOP",
    "POCL_FULL_REPLICATION_THRESHOLD",
    "POCL_IGNORE_CL_STD",
    "POCL_LLVM_ALWAYS_INLINE",
    "POCL_PREGION_VALUE_REMAT",
    "POCL_VECTORIZER_FORCE_VECTOR_WIDTH",
    "POCL_VECTORIZER_PREFER_VECTOR_WIDTH",
    "POCL_WILOOPS_MAX_UNROLL_COUNT",
    "POCL_WORK_GROUP_METHOD",
    # Oclgrind
    "OCLGRIND_BUILD_OPTIONS",
    # ROCm
    "AMD_OCL_BUILD_OPTIONS",
    "AMD_OCL_BUILD_OPTIONS_APPEND",
    "AMD_OCL_LINK_OPTIONS",
    "AMD_OCL_LINK_OPTIONS_APPEND",
    "GPU_ENABLE_WAVE32_MODE",
    "GPU_ENABLE_WGP_MODE",
)


def mode() -> str:
    value = os.environ.get("CLKERNELS_LOAD", "").strip().lower() or "auto"
    if value not in ("auto", "source", "binary"):
        raise UsageError(f'CLKERNELS_LOAD is "{value}"; it must be auto, source or binary')
    return value


def check_environment() -> None:
    """Raise Miss if a variable rules out every binary."""
    if mode() == "source":
        raise Miss("CLKERNELS_LOAD is source")
    for variable in CODE_VARIABLES:
        if os.environ.get(variable):
            raise Miss(f"{variable} is set, which changes the driver's code, and binaries are built without it")
