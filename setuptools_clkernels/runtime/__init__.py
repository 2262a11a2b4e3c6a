"""The setuptools-clkernels runtime: gives a program from its prebuilt binary, or else from source.

It is copied into wheels, so it needs only pyopencl. In a wheel, the build appends `kernels = Kernels(...)` here.
To follow a hit, read `api`, `bundle`, `loader`, `decision`, your driver's file in `drivers`, and `internals`.
"""

from .api import Interception, Kernels, load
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

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .origin import Origin
else:

    def __getattr__(name: str) -> object:
        """Import `Origin` on first use, so that importing a package stays quick."""
        if name != "Origin":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .origin import Origin

        return Origin
