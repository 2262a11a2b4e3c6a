"""Writes a binary's files into PoCL's cache folder, which is where PoCL runs them from.

PoCL would write and sync every file at load, ignore a failure, and trust any file that exists:
https://github.com/pocl/pocl/blob/v7.1/lib/CL/pocl_binary.c#L528
A launch without its code then aborts, or does nothing. So PoCL gets a binary without libraries, and
we write each one when a launch needs it.
"""

import contextlib
import errno
import json
import math
import os
import shutil
import time
import weakref

from ...errors import Error
from ..base import CacheFull, ClDevice, Create, Launch, Refused
from . import archive as pocl_archive
from . import library as pocl_library
from .archive import GENERIC, PICKS, SMALL_GRID, Archive, Files, shape_of, with_folder

PRIVATE = "private/"  # starts the name of a folder that is removed with its program
_ROOM_TO_COMPILE = 256 << 10  # bytes that a launch may need, besides twice the size of the IR
# A launch that is repeated within this many seconds needs no file, as PoCL keeps its last 128
# libraries open: https://github.com/pocl/pocl/blob/v7.1/lib/CL/devices/common.c#L975
_STILL_OPEN = 0.002
# For each PoCL in this process: its cache folder, and whether a program's folder outlives it.
_caches: dict[int, tuple[str, bool]] = {}


class CachedProgram:
    """Keeps the files of one loaded program in the cache. `binary` is what PoCL is to load."""

    def __init__(self, archive: Archive, device: ClDevice, create: Create) -> None:
        if device.platform.int_ptr not in _caches:
            _caches[device.platform.int_ptr] = _find_cache(archive, device, create)
        cache, is_kept = _caches[device.platform.int_ptr]
        name = pocl_archive.folder_of(archive.header)
        if not is_kept or name.startswith(PRIVATE):
            name = PRIVATE + os.urandom(16).hex()
            weakref.finalize(self, shutil.rmtree, f"{cache}/{name}", ignore_errors=True)
        self._archive, self._folder = archive, f"{cache}/{name}"
        self._cores = (device.parent_device or device).max_compute_units
        self._safe_until: dict[tuple[str, Launch], float] = {}  # for each launch so far
        # Without IR, a kernel's generic code serves every launch that has no code of its own.
        self._generic = {
            kernel: library
            for kernel in ([] if archive.ir else archive.kernels)
            for library in self._libraries(kernel, {GENERIC}).items()
        }
        if os.path.exists(self._folder):
            self._remove_torn_files()
        for files in archive.roots:  # which PoCL reads as it loads
            self._write(files)
        for kernel in self._generic:  # for launches that we don't see, such as those from C
            self._write(self._libraries(kernel, {GENERIC}))
        bare = {kernel: (metadata, Files()) for kernel, (metadata, _) in archive.kernels.items()}
        header = with_folder(archive.header, name)
        self.binary = archive._replace(header=header, kernels=bare).to_bytes()

    def before_launch(self, kernel: str, launch: Launch) -> bool:
        """See that PoCL will find the code for a launch, or has room to compile it.

        Return whether the launch depends on a file, which PoCL opens only when it is about to run.
        """
        now, generic = time.monotonic(), self._generic.get(kernel)
        if now < self._safe_until.get((kernel, launch), 0):
            return False
        if generic and not self._is_there(*generic):  # someone has cleaned the cache
            self._write(self._libraries(kernel, {GENERIC}))
            self._safe_until.clear()
        if len(self._safe_until) > 1000:  # a program may be launched with ever new sizes
            self._safe_until.clear()
        is_first = (kernel, launch) not in self._safe_until
        if is_first:
            self._prepare(kernel, launch)
        self._safe_until[kernel, launch] = now + _STILL_OPEN if generic else math.inf
        return is_first and generic is not None

    def _prepare(self, kernel: str, launch: Launch) -> None:
        shapes = self._shapes(kernel, launch)
        # A first launch also runs PoCL's own kernel that sets the program's variables.
        for files in (*self._archive.roots, self._libraries(kernel, shapes)):
            self._write(files)
        # PoCL 7 fails only the launch's event if it can't write what it has compiled.
        libraries = [f"{self._folder}/{kernel}/{shape}/{kernel}.so" for shape in shapes]
        if self._archive.ir and not any(map(os.path.exists, libraries)):
            trial = f"/room-{os.urandom(8).hex()}"
            self._write({trial: bytes(_ROOM_TO_COMPILE + 2 * len(self._archive.ir))})
            with contextlib.suppress(FileNotFoundError):
                os.remove(self._folder + trial)

    def _shapes(self, kernel: str, launch: Launch) -> set[str]:
        """Return the shapes that PoCL may want for a launch. It is one, if we know the local size.

        https://github.com/pocl/pocl/blob/v7.1/lib/CL/pocl_cache.c#L172
        """
        grid, local = ((*map(int, size), 1, 1, 1)[:3] for size in launch[:2])
        names = ["-".join(map(str, local))]
        if not launch[1]:
            picks = json.loads(self._archive.kernels[kernel][1].get(PICKS, b"{}"))
            pick = picks.get("-".join(map(str, grid)), {}).get(str(self._cores))
            names = [pick] if pick else list(self._archive.shapes(kernel) - {GENERIC})
        shapes = set()
        for name in names:
            x, y, z = map(int, name.split("-")[:3])
            if x * y * z and not (grid[0] % x or grid[1] % y or grid[2] % z):
                size = "-smallgrid" if max(grid[0], grid[1], z * z) < SMALL_GRID else ""
                shapes.add(f"{x}-{y}-{z}{'' if launch[2] else '-goffs0'}{size}")
        return shapes

    def _libraries(self, kernel: str, shapes: set[str]) -> Files:
        files = self._archive.kernels[kernel][1]
        return {path: code for path, code in files.items() if shape_of(path) in shapes}

    def _remove_torn_files(self) -> None:
        """Remove each file that differs from the binary's. Ours aren't synced, so that happens."""
        for files in (*self._archive.roots, *(own for _, own in self._archive.kernels.values())):
            for path, content in files.items():
                with contextlib.suppress(FileNotFoundError), open(self._folder + path, "rb") as old:
                    if old.read() != content:
                        os.remove(self._folder + path)

    def _is_there(self, path: str, content: bytes) -> bool:
        try:
            return os.stat(self._folder + path).st_size == len(content)
        except OSError:
            return False

    def _write(self, files: Files) -> None:
        """Write the files that are missing."""
        for path, content in files.items():
            try:
                if not self._is_there(path, content):
                    _write_whole(self._folder + path, content)
            except OSError as error:
                raise (CacheFull if error.errno in (errno.ENOSPC, errno.EDQUOT) else Error)(
                    f"can't write to PoCL's cache folder {self._folder} ({error.strerror}). "
                    "Free some space there, or set POCL_CACHE_DIR."
                ) from None


def _write_whole(path: str, content: bytes, retries: int = 5) -> None:
    """Write a file so that other processes never see a part of it."""
    partial = f"{path}.{os.urandom(4).hex()}"
    try:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        with open(partial, "xb") as file:
            file.write(content)
        os.replace(partial, path)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.remove(partial)
        if error.errno != errno.ENOENT or not retries:
            raise
        _write_whole(path, content, retries - 1)  # someone is cleaning the cache at this moment


def _find_cache(archive: Archive, device: ClDevice, create: Create) -> tuple[str, bool]:
    """Load an empty program, and see where its folder is and whether a release deletes that.

    PoCL read its variables as it started, and they may have changed since. With its cache off, it
    deletes the folder: https://github.com/pocl/pocl/blob/v7.1/lib/CL/pocl_cache.c#L710
    """
    name = f"probe-{os.urandom(8).hex()}"
    roots = [{"/.": b"\n"}] * len(archive.roots)  # a path that exists, so nothing is written
    empty = Archive(archive.format, with_folder(archive.header, name), roots, {})
    probe = create([empty.to_bytes()])
    path = pocl_library.ir_path(device, probe.int_ptr)
    cache = os.path.dirname(os.path.dirname(path)) if path else cache_folder()
    if not os.path.isdir(f"{cache}/{name}"):
        raise Refused(f"PoCL's cache folder isn't {cache}. Was that named after PoCL had started?")
    del probe
    is_kept = os.path.isdir(f"{cache}/{name}")
    shutil.rmtree(f"{cache}/{name}", ignore_errors=True)
    return cache, is_kept


def cache_folder() -> str:
    """Return the cache folder that the variables name now.

    https://github.com/pocl/pocl/blob/v7.1/lib/CL/pocl_cache.c#L550
    """
    home = f"{os.environ['HOME']}/.cache" if "HOME" in os.environ else "/tmp"
    name = "kcache" if os.environ.get("POCL_KERNEL_CACHE", "1").startswith("1") else "uncached"
    return os.getenv("POCL_CACHE_DIR") or f"{os.getenv('XDG_CACHE_HOME') or home}/pocl/{name}"
