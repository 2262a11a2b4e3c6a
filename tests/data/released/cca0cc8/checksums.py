"""The checksums in a manifest."""

from __future__ import annotations

import zlib
from collections.abc import Mapping


def checksum(content: bytes) -> str:
    import hashlib

    return hashlib.sha256(content).hexdigest()


def quick_checksum(content: bytes, sha256: str) -> int:
    """A CRC of a file and its SHA-256. The loader checks this one, and so need not import hashlib."""
    return zlib.crc32(content, zlib.crc32(ascii(sha256).encode()))


def seal(entry: Mapping[str, object]) -> int:
    """The checksum of a program's entry: a flipped digit in a define would be a wrong answer.

    The entry must be as JSON gives it back: with lists for tuples, and its keys in the order that was written.
    """
    return zlib.crc32(ascii({**entry, "seal": None}).encode())
