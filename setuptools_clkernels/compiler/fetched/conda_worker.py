"""Runs in a worker, and installs packages of conda-forge with py-rattler."""

import asyncio
import importlib
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType


def open_rattler() -> ModuleType:
    return importlib.import_module("rattler")


def install(rattler: ModuleType, packages: Sequence[str], folder: str, home: str) -> str:
    """Install into `folder`, which is to be renamed to `home`. Return the first one's version."""
    try:
        return asyncio.run(_install(rattler, packages, folder, home))
    except Exception as error:  # whose cause is in its later lines
        raise RuntimeError(" ".join(str(error).split())) from None


async def _install(rattler: ModuleType, packages: Sequence[str], folder: str, home: str) -> str:
    cache = Path("cache").absolute()  # in the job's folder, so that nothing else stays behind
    records = await rattler.solve(
        ["conda-forge"],
        packages,
        gateway=rattler.Gateway(cache),
        virtual_packages=rattler.VirtualPackage.detect(),
        strategy="lowest-direct",
    )
    # A package has its own path written into its files, so that must be the final one.
    await rattler.install(
        records, folder, cache, show_progress=False, alternative_target_prefix=home
    )
    versions = {record.name.normalized: str(record.version) for record in records}
    return versions[packages[0].split()[0]]
