"""Installs, lists and removes compilers.

Each is put together in a hidden folder of the store, and renamed into place when it is whole. So
builds need no lock. Those who change the store take turns.
"""

import importlib.util
import json
import math
import os
import platform
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from ...errors import Error
from ..parallel import Progress, in_parallel
from ..process.job import Call, Job, JobFailed
from ..process.workspace import Workspace
from . import catalogue, conda_worker, debian, store
from .catalogue import Source

Say = Callable[[str], None]
_STAGING = re.compile(r"\.clkernels-[0-9a-f]{12}")  # as `Workspace.temporary_folder` names it


@dataclass
class _Step:
    """Stands for fetching one compiler, and shows how far that is."""

    source: Source
    staging: Path

    def __str__(self) -> str:
        size = _size(self.staging) // 10**6
        return f"{self.source.name} ({size} MB so far)" if size else self.source.name


def list_compilers() -> tuple[Path, list[tuple[Source, str, int]]]:
    """Return the store's folder, and each compiler in it with its version and its size in bytes."""
    found = []
    for source in catalogue.SOURCES:
        if fetched := store.find(source.name):
            found.append((source, fetched.version, _size(fetched.folder)))
    return store.folder(), found


def install_compilers(names: Sequence[str], progress: Progress, say: Say) -> list[str]:
    """Fetch each named compiler that isn't installed. Return why some of them failed."""
    sources = catalogue.named(names)
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise Error("these compilers run only on x86-64 Linux. Build there, as in a container.")
    with _changing_the_store(say) as (workspace, staging):
        steps = []
        for source in sources:
            if store.find(source.name):
                say(f"{source.name} is installed already. For a newer one, remove it first.")
                continue
            if source.notice:
                say(source.notice)
            steps.append(_Step(source, staging / source.name))

        def install(step: _Step) -> str | None:
            try:
                _install(workspace, step.source, step.staging)
            except (Error, JobFailed, OSError) as error:
                return f"{step.source.name} was not installed: {error}"
            finally:
                shutil.rmtree(step.staging, ignore_errors=True)  # the next may need the room
            return None

        return list(filter(None, in_parallel(workspace, install, steps, progress, "fetching")))


def remove_compilers(names: Sequence[str], say: Say) -> list[str]:
    """Delete the named compilers. Return the names of those that were installed."""
    sources, removed = catalogue.named(names), []
    if store.folder().exists():
        with _changing_the_store(say) as (_, staging):
            for source in sources:
                home = store.folder() / source.name
                if (home / store.RECORD).exists():
                    home.rename(staging / source.name)
                    removed.append(source.name)
    return removed


@contextmanager
def _changing_the_store(say: Say) -> Iterator[tuple[Workspace, Path]]:
    """Wait for our turn, and yield a folder in the store that is deleted however this ends."""
    folder = store.folder()
    lock = FileLock(folder / ".clkernels.lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        say(f"waiting for another `clkernels compilers` to finish with {folder}")
        lock.acquire()
    except OSError as error:
        problem = f"cannot write {folder} ({error.strerror})"
        raise Error(f"{problem}. {store.VARIABLE} moves it.") from None
    try:
        for path in folder.iterdir():
            if _STAGING.fullmatch(path.name):  # which only a stopped machine or container leaves
                shutil.rmtree(path, ignore_errors=True)
        with Workspace() as workspace:
            yield workspace, workspace.temporary_folder(folder)
    finally:
        lock.release()


def _install(workspace: Workspace, source: Source, staging: Path) -> None:
    home, folder = store.folder() / source.name, staging / "files"
    if os.path.lexists(home):
        raise Error(f"{home} is in the way, and has no record of ours. Move it, or delete it.")
    if re.search("[:;]", str(home)):
        problem = f"{home} has a ':' or ';', which a path to libraries can't have"
        raise Error(f"{problem}. Set {store.VARIABLE} to another folder.")
    folder.mkdir(parents=True)
    with Job(workspace, math.inf, staging) as job:
        if source.suites:
            files = debian.download(job, source.suites, source.packages)
            versions = debian.unpack(job, files, folder)
            record = {"version": versions[source.packages[0]], "glibc": versions["libc6"]}
        elif importlib.util.find_spec("rattler"):
            places = {"folder": str(folder), "home": str(home)}
            work = Call(conda_worker.install, packages=source.packages, **places)
            record = {"version": job.call(Call(conda_worker.open_rattler), work)}
        else:
            raise Error('it needs py-rattler, so install "setuptools-clkernels[compilers]"')
    file = max(folder.glob(source.file), default=None)
    if not file:
        raise Error(f"its packages no longer have {source.file}")
    record["file"] = str(file.relative_to(folder))
    (folder / store.RECORD).write_text(json.dumps(record), encoding="ascii")
    folder.rename(home)


def _size(folder: Path) -> int:
    """Return the bytes in a folder, which may be changing. Hard links count once."""
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                status = os.lstat(os.path.join(parent, name))
                sizes[status.st_ino] = status.st_size
    return sum(sizes.values())
