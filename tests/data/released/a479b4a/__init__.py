"""The setuptools-clkernels runtime: gives a program from its prebuilt binary, or else from source.

It is copied into wheels, so it needs only pyopencl. Start reading at `api.py`.
"""

from .api import Interception, Kernels, Origin, load
from .errors import BundleError, DamagedBinaryWarning, Error, MissError, SourceError, UsageError

__all__ = [
    "BundleError",
    "DamagedBinaryWarning",
    "Error",
    "Interception",
    "Kernels",
    "MissError",
    "Origin",
    "SourceError",
    "UsageError",
    "load",
]
