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
import sys
import time
from typing import Any

from ...errors import CacheFull, Error, Refused
from ..base import ClDevice, Launch
from . import archive as archives
from . import library
from .archive import GENERIC, PICKS, Archive, Files, shape_of, with_folder

_ROOM_TO_COMPILE = 256 << 10  # bytes that a launch may need, besides twice the size of the IR
# A launch that is repeated within this many seconds needs no file, as PoCL keeps its last 128
# libraries open: https://github.com/pocl/pocl/blob/v7.1/lib/CL/devices/common.c#L975
_STILL_OPEN = 0.002
# For each PoCL in this process: its cache folder, and whether a program's folder outlives it.
_caches: dict[int, tuple[str, bool]] = {}


class CachedProgram:
    """Keeps the files of one loaded program in the cache. `binary` is what PoCL is to load."""

    def __init__(self, archive: Archive, context: Any, device: ClDevice) -> None:
        if device.platform.int_ptr not in _caches:
            _caches[device.platform.int_ptr] = _find_cache(archive, context, device)
        cache, is_kept = _caches[device.platform.int_ptr]
        name = archives.folder_of(archive.header)
        if not is_kept:  # PoCL deletes the folder with its program, so no other may share it
            name = f"private/{os.urandom(16).hex()}"
        self._archive, self._folder = archive, f"{cache}/{name}"
        self._cores = (device.parent_device or device).max_compute_units
        self._safe_until: dict[tuple[str, Launch], float] = {}  # for each launch so far
        if os.path.exists(self._folder):
            self._remove_torn_files()
        for files in archive.roots:  # which PoCL reads as it loads
            self._write(files)
        # Without IR, a kernel's generic code serves every launch that has no code of its own. It is
        # written now, for launches that we don't see, such as those from C.
        self._generic: dict[str, Files] = {}
        if not archive.ir:
            for kernel in archive.kernels:
                self._generic[kernel] = self._libraries(kernel, {GENERIC})
                self._write(self._generic[kernel])
        bare = {kernel: (metadata, Files()) for kernel, (metadata, _) in archive.kernels.items()}
        header = with_folder(archive.header, name)
        self.binary = archive._replace(header=header, kernels=bare).to_bytes()

    def before_launch(self, kernel: str, launch: Launch) -> bool:
        """See that PoCL will find the code for a launch, or has room to compile it.

        Return whether the launch depends on a file, which PoCL opens only when it is about to run.
        """
        now, generic = time.monotonic(), self._generic.get(kernel, {})
        if now < self._safe_until.get((kernel, launch), 0):
            return False
        was_cleaned = self._write(generic)
        if was_cleaned or len(self._safe_until) > 1000:  # a program may get ever new sizes
            self._safe_until.clear()
        is_first = (kernel, launch) not in self._safe_until
        if is_first:
            self._prepare(kernel, launch)
        self._safe_until[kernel, launch] = now + _STILL_OPEN if generic else math.inf
        return is_first and bool(generic)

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
        """Return the shapes that PoCL may want for a launch: just one, given the local size."""
        global_size, local_size, has_offset = launch
        grid = (*map(int, global_size), 1, 1, 1)[:3]
        names = ["-".join(map(str, (*map(int, local_size), 1, 1)))]
        if not local_size:
            picks = json.loads(self._archive.kernels[kernel][1].get(PICKS, b"{}"))
            pick = picks.get("-".join(map(str, grid)), {}).get(str(self._cores))
            names = [pick] if pick else list(self._archive.shapes(kernel) - {GENERIC})
        shapes = set()
        for name in names:
            x, y, z = local = tuple(map(int, name.split("-")[:3]))
            if x * y * z and not (grid[0] % x or grid[1] % y or grid[2] % z):
                is_small = archives.is_small_grid(grid, local)
                shapes.add(archives.shape_name(local, has_offset, is_small))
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

    def _write(self, files: Files) -> bool:
        """Write the files that are missing or cut short, and return whether there were any."""
        has_written = False
        for path, content in files.items():
            with contextlib.suppress(OSError):
                if os.stat(self._folder + path).st_size == len(content):
                    continue
            try:
                _write_whole(self._folder + path, content)
            except OSError as error:
                kind = CacheFull if error.errno in (errno.ENOSPC, errno.EDQUOT) else Error
                raise kind(
                    f"can't write to PoCL's cache folder {self._folder} ({error.strerror}). "
                    "Free some space there, or set POCL_CACHE_DIR."
                ) from None
            has_written = True
        return has_written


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


def _find_cache(archive: Archive, context: Any, device: ClDevice) -> tuple[str, bool]:
    """Load an empty program, and see where its folder is and whether a release deletes that.

    PoCL read its variables as it started, and they may have changed since. With its cache off, it
    deletes the folder: https://github.com/pocl/pocl/blob/v7.1/lib/CL/pocl_cache.c#L710
    """
    name = f"probe-{os.urandom(8).hex()}"
    roots = [{"/.": b"\n"}] * len(archive.roots)  # a path that exists, so nothing is written
    empty = Archive(archive.format, with_folder(archive.header, name), roots, {})
    probe = sys.modules["pyopencl"]._cl._Program(context, [device], [empty.to_bytes()])
    path = library.ir_path(device, probe.int_ptr)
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
