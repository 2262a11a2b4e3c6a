"""Reads and writes PoCL's binary, which is an archive of the program's cache folder.

After a header come the program's own files, chiefly its IR. Then comes a record for each kernel,
which ends in its libraries, `/<kernel>/<shape>/<kernel>.so`.
https://github.com/pocl/pocl/blob/v7.1/lib/CL/pocl_binary.c#L685
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from ...errors import Refused

MAGIC = b"poclbin\0"
# Only these releases' binaries are edited. A later one may keep the format's number, and yet not
# run the machine code that we put in it. The first is PyPI's.
TESTED_RELEASES = ("3.0-rc2", "3.1", "5.0", "6.0", "7.1")
FOLDER_AT = {8: 32, 9: 36, 11: 36}  # where the header names the cache folder, by format
_FOLDER_SIZE = 41
_HAS_GLOBALS = 1 << 1  # a flag of the header
IR = "/program.bc"
# We add this file to a kernel. It maps a global size and a core count to PoCL's local size.
PICKS = "/picks.json"
GENERIC = "0-0-0"  # the shape that serves any launch, more slowly
_SMALL_GRID = 65535  # which global x and y, and the square of local z, must be under

Files = dict[str, bytes]


class Archive(NamedTuple):
    """The parts of a binary."""

    format: int
    header: bytes
    roots: list[Files]
    kernels: dict[str, tuple[bytes, Files]]  # for each, its metadata and its files

    @property
    def ir(self) -> bytes | None:
        return next((files[IR] for files in self.roots if IR in files), None)

    def shapes(self, kernel: str) -> set[str]:
        """Return the shapes for which a kernel has machine code."""
        return {shape_of(path) for path in self.kernels[kernel][1] if path != PICKS}

    def to_bytes(self) -> bytes:
        """Return the binary."""
        parts = [self.header[:20], struct.pack("<I", len(self.kernels)), self.header[24:]]
        for packed in map(_pack, self.roots):
            if self.format >= 9:
                parts.append(struct.pack("<Q", len(packed)))
            parts.append(packed)
        for metadata, files in self.kernels.values():
            packed = _pack(files)
            sizes = struct.pack("<QQ", 16 + len(metadata) + len(packed), len(packed))
            parts += [sizes, metadata, packed]
        return b"".join(parts)


def parse(binary: bytes) -> Archive:
    """Split a binary into its parts, or raise Refused."""
    version = _format_of(binary)
    try:
        kernel_count, flags = struct.unpack_from("<IQ", binary, 20)
        (root_count,) = struct.unpack_from("<I", binary, 32) if version >= 9 else (1,)
        globals_size = 8 if version >= 10 and flags & _HAS_GLOBALS else 0
        at = header_end = FOLDER_AT[version] + _FOLDER_SIZE + globals_size
        roots, kernels = [], {}
        for _ in range(root_count):
            if version >= 9:
                start, at = at + 8, at + 8 + struct.unpack_from("<Q", binary, at)[0]
            else:  # exactly one path and its content
                start, at = at, field(binary, field(binary, at)[1])[1]
            roots.append(_unpack(binary, start, at))
        for _ in range(kernel_count):
            size, packed_size = struct.unpack_from("<QQ", binary, at)
            name, middle = field(binary, at + 20)[0].decode(), at + size - packed_size
            kernels[name] = binary[at + 16 : middle], _unpack(binary, middle, at + size)
            at += size
        if at != len(binary):
            raise ValueError
    except (struct.error, ValueError, OverflowError):
        raise Refused("PoCL's binary has an unexpected layout") from None
    return Archive(version, binary[:header_end], roots, kernels)


def is_tested(driver_version: str) -> bool:
    """Return whether we edit the binaries of a PoCL of this version, such as "5.0+debian"."""
    return driver_version.partition("+")[0] in TESTED_RELEASES


def _format_of(binary: bytes) -> int:
    number = int.from_bytes(binary[16:20], "little")
    if not binary.startswith(MAGIC) or number not in FOLDER_AT:
        raise Refused(f"PoCL's format {number} is unknown")
    return number


def folder_of(binary: bytes) -> str:
    """Return the folder, inside PoCL's cache, that a binary or a header names."""
    start = FOLDER_AT[_format_of(binary)]
    return binary[start : start + _FOLDER_SIZE].rstrip(b"\0").decode()


def with_folder(binary: bytes, folder: str) -> bytes:
    """Return a binary or a header that names another folder, of at most 40 characters."""
    start = FOLDER_AT[_format_of(binary)]
    name = folder.encode().ljust(_FOLDER_SIZE, b"\0")
    return b"".join([binary[:start], name, memoryview(binary)[start + _FOLDER_SIZE :]])


def shape_of(path: str) -> str:
    """Return the shape in the path of a kernel's library, such as "64-1-1-goffs0-smallgrid"."""
    return path.replace("\\", "/").split("/")[-2]


def shape_name(local_size: Sequence[int], has_offset: bool, is_small: bool) -> str:
    """Name a shape as https://github.com/pocl/pocl/blob/v7.1/lib/CL/pocl_cache.c#L172 does."""
    name = "-".join(map(str, local_size))
    return name + ("" if has_offset else "-goffs0") + ("-smallgrid" if is_small else "")


def is_small_grid(global_size: Sequence[int], local_size: Sequence[int]) -> bool:
    return max(*global_size[:2], local_size[2] ** 2) < _SMALL_GRID


def field(data: bytes, at: int) -> tuple[bytes, int]:
    """Return the bytes that follow their 32-bit length, and where they end."""
    end = at + 4 + struct.unpack_from("<I", data, at)[0]
    return data[at + 4 : end], end


def _unpack(binary: bytes, at: int, end: int) -> Files:
    files = {}
    while at < end:
        path, at = field(binary, at)
        content, at = field(binary, at)
        files[path.decode()] = content
    return files


def _pack(files: Files) -> bytes:
    parts = [part for path in sorted(files) for part in (path.encode(), files[path])]
    return b"".join(struct.pack("<I", len(part)) + part for part in parts)
