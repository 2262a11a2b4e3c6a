"""Makes the default context."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from . import repair
from .errors import Error

if TYPE_CHECKING:
    import pyopencl as cl


def default_context() -> cl.Context:
    try:
        import pyopencl as cl
    except ModuleNotFoundError as error:
        raise Error(f"OpenCL programs need pyopencl ({error}). Run: pip install pyopencl") from error
    except ImportError as error:
        raise Error(
            f"pyopencl is installed, but can't be imported ({error}). Releases before 2024.2.7 do not work "
            "with numpy 2. Run: pip install --upgrade pyopencl"
        ) from error
    try:
        context = _first_context()
    except (cl.Error, RuntimeError) as error:
        raise Error(
            f"no OpenCL device is available ({error}). Install a driver (for a CPU: pip install "
            "pocl-binary-distribution) and check PYOPENCL_CTX. PoCL also hides its devices when it can't write "
            "its cache folder: then set XDG_CACHE_HOME to a writable folder, which pyopencl needs too."
        ) from error
    repair.mend_all(context)
    return context


def _first_context() -> cl.Context:
    import pyopencl as cl

    if not os.environ.get("PYOPENCL_CTX"):
        for platform in cl.get_platforms():
            try:
                return cl.Context([platform.get_devices()[0]])
            except (cl.Error, IndexError):
                continue  # pyopencl's own choice would stop at a platform that is broken or empty
    return cl.create_some_context(interactive=False)
