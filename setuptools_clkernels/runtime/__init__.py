"""The setuptools-clkernels runtime gives a program from its prebuilt binary, or else from source.

A bundle is a folder with a manifest, sources and binaries. This package is copied into each, so it
needs only pyopencl. There the build appends `kernels` to this file.

To follow a hit, read `load` in loader.py. drivers/ says which binaries fit a device, patches/ holds
all that changes pyopencl, and source/ reads kernel text, to find its key or to build it.
"""

from importlib import import_module

from .api import Kernels
from .errors import BundleError, DamagedBinaryWarning, Error, MissError, SourceError, UsageError

__all__ = ["BundleError", "DamagedBinaryWarning", "Error", "MissError", "SourceError", "UsageError"]
__all__ += ["Interception", "Kernels", "Origin", "load"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .installed import load
    from .origin import Origin
    from .patches.intercept import Interception
else:
    _MODULES = {"load": ".installed", "Origin": ".origin", "Interception": ".patches.intercept"}

    def __getattr__(name: str) -> object:
        """Import those three on first use, so that importing a package stays quick."""
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULES[name], __name__), name)
