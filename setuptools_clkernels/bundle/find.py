"""Opens the bundles of a wheel, a folder or an installed package."""

from __future__ import annotations

import zipfile
from pathlib import Path

from ..plan.bundles import is_bundle
from ..runtime.api import FOLDER, locate
from ..runtime.bundle import Bundle
from ..runtime.errors import BundleError
from ..runtime.manifest import MANIFEST


def open_bundles(place: str) -> list[Bundle]:
    path = Path(place)
    if path.is_file():
        try:
            with zipfile.ZipFile(path) as wheel:
                names = [name for name in wheel.namelist() if name.endswith(f"/{FOLDER}/{MANIFEST}")]
        except zipfile.BadZipFile:
            raise BundleError(f"{place} is not a wheel. Name a wheel, a folder or an installed package.") from None
        if not names:
            raise BundleError(f"{place} has no bundle. Was it built with setuptools-clkernels and its table?")
        return [Bundle.open(str((path / name).parent), str(path)) for name in names]
    for pattern in (MANIFEST, f"{FOLDER}/{MANIFEST}", f"*/{FOLDER}/{MANIFEST}", f"src/*/{FOLDER}/{MANIFEST}"):
        if found := sorted(path.glob(pattern)):
            return [Bundle.open(str(manifest.parent)) for manifest in found]
    if is_bundle(path):
        return [Bundle.open(place)]  # which says that its manifest is missing
    if not all(part.isidentifier() for part in place.split(".")) or path.suffix == ".whl":
        raise BundleError(f"found no bundle at {place}. Name a wheel, a bundle's folder or an installed package.")
    # The working directory's copy of a package has no bundle, but an installed one may.
    folder, importer = locate(place)
    if not (archive := getattr(importer, "archive", None)) and not Path(folder).exists():
        raise BundleError(f"found no bundle at {folder}. Was the package built with setuptools-clkernels?")
    return [Bundle.open(folder, archive)]
