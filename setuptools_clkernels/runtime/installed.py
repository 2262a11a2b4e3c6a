"""Opens a bundle by its path, or by the name of an installed package, without importing that."""

import os
import re
from importlib.util import find_spec

from .api import FOLDER, PACK_PREFIX, Kernels
from .errors import BundleError


def load(where: str | os.PathLike[str]) -> Kernels:
    """Open a bundle, given the name of an installed package or pack, or the path of its folder.

    Raises:
        BundleError: there is no bundle there, or it is damaged.
    """
    if isinstance(where, str) and "/" not in where and os.sep not in where:
        kernels = Kernels(*locate(where))
    else:
        kernels = Kernels(os.fspath(where))
    kernels._open_bundle()  # now, so that a wrong path is an error here
    return kernels


def locate(package: str) -> tuple[str, str | None]:
    """Return the bundle's folder, and the zip file that it lies in, if any."""
    places = []
    for name in (package, PACK_PREFIX + re.sub(r"[-_.]+", "_", package).lower()):
        try:
            spec = find_spec(name)
        except (ImportError, ValueError):
            continue
        if spec and spec.submodule_search_locations:
            archive = getattr(spec.loader, "archive", None)
            for folder in spec.submodule_search_locations:
                places.append((os.path.join(folder, FOLDER), archive))
    if not places:
        raise BundleError(
            f'no package "{package}" is installed. To name a folder, write it as ./{package}'
        )
    for folder, archive in places:
        if os.path.isdir(folder):
            return folder, archive
    return places[-1]  # which is in a zip file, or has no bundle
