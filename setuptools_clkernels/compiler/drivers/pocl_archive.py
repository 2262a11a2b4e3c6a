"""Edits PoCL's binary, which is an archive of the program's cache folder.

After a header come the program's own files, chiefly its IR, `/program.bc`. Then comes a record for each
kernel, which ends in its libraries, `/<kernel>/<shape>/<kernel>.so`.
"""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

KNOWN_FORMATS = (8, 9, 11)  # PoCL 3.0, 3.1, and 4.0 to 7.1
IR = b"/program.bc"
_FOLDER_NAME = 41  # bytes, with its NUL
_HAS_GLOBALS = 1 << 1

Files = dict[bytes, bytes]


class UnknownFormat(Exception):
    pass


@dataclass(frozen=True)
class Archive:
    format: int
    before_name: bytes  # the header, around the name of the cache folder
    after_name: bytes
    roots: list[Files]
    kernels: dict[str, tuple[bytes, Files]]  # for each, its description and its libraries

    def shapes(self, kernel: str) -> set[str]:
        return {_shape(path) for path in self.kernels[kernel][1]}

    def with_shapes(self, wanted: Mapping[str, Sequence[str]]) -> Archive:
        """Drop every other library. PoCL writes and syncs each one to disk at load."""
        kernels = {
            name: (description, {path: code for path, code in files.items() if _shape(path) in wanted[name]})
            for name, (description, files) in self.kernels.items()
        }
        return replace(self, kernels=kernels)

    def without_ir(self) -> Archive:
        """PoCL runs generic code if it finds no IR to compile. It insists on some file in its place."""
        return replace(self, roots=[{b"/no-ir": b"\n"} if IR in files else files for files in self.roots])

    def to_bytes(self) -> bytes:
        """The binary, with its cache folder named after its content.

        PoCL keeps the files that it finds in that folder. Under PoCL's own name for it, those could be the IR
        that `jit = false` removed or, in a home folder that a cluster shares, code for a CPU with other features.
        """
        body = b""
        for packed in map(_pack, self.roots):
            body += (struct.pack("<Q", len(packed)) if self.format >= 9 else b"") + packed
        for description, files in self.kernels.values():
            packed = _pack(files)
            body += struct.pack("<QQ", 16 + len(description) + len(packed), len(packed)) + description + packed
        letters = bytes(ord("A") + int(digit, 16) for digit in hashlib.sha256(body).hexdigest())
        return self.before_name + letters[:2] + b"/" + letters[2:39] + b"\0" + self.after_name + body


def parse(binary: bytes) -> Archive:
    try:
        magic, version, kernel_count, flags = struct.unpack_from("<8s8xIIQ", binary)
        if magic != b"poclbin\0" or version not in KNOWN_FORMATS:
            raise UnknownFormat(f"format {version}")
        name_at, root_count = (36, *struct.unpack_from("<I", binary, 32)) if version >= 9 else (32, 1)
        at = header_end = name_at + _FOLDER_NAME + (8 if version >= 10 and flags & _HAS_GLOBALS else 0)
        roots, kernels = [], {}
        for _ in range(root_count):
            if version >= 9:
                packed, at = _field(binary, at, "<Q")
            else:
                end = _field(binary, _field(binary, at)[1])[1]
                packed, at = binary[at:end], end
            roots.append(_unpack(packed))
        for _ in range(kernel_count):
            size, packed_size = struct.unpack_from("<QQ", binary, at)
            middle, end = at + size - packed_size, at + size
            kernels[_field(binary, at + 20)[0].decode()] = binary[at + 16 : middle], _unpack(binary[middle:end])
            at = end
        if at != len(binary):
            raise ValueError
    except (struct.error, ValueError, OverflowError):
        raise UnknownFormat("an unexpected layout") from None
    return Archive(version, binary[:name_at], binary[name_at + _FOLDER_NAME : header_end], roots, kernels)


def _field(data: bytes, at: int, length_format: str = "<I") -> tuple[bytes, int]:
    """Bytes that follow their length, and where they end."""
    start = at + struct.calcsize(length_format)
    end = start + struct.unpack_from(length_format, data, at)[0]
    return data[start:end], end


def _unpack(packed: bytes) -> Files:
    files, at = {}, 0
    while at < len(packed):
        path, at = _field(packed, at)
        files[path], at = _field(packed, at)
    return files


def _pack(files: Files) -> bytes:
    return b"".join(struct.pack("<I", len(part)) + part for file in sorted(files.items()) for part in file)


def _shape(path: bytes) -> str:
    return path.split(b"/")[-2].decode()
