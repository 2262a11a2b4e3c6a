"""The header of PoCL's binary, and the two fields of it that are rewritten as it is loaded."""

from __future__ import annotations

import os

from .identity import Identity
from .matching import TARGET

MAGIC = b"poclbin\0"
# By format, where the name of the binary's cache folder starts. PoCL 1.8 and 3.0 write format 8, 3.1 writes 9,
# 4.0 to 7.1 write 11, and 7.2 writes 12.
FOLDER_NAME_AT = {8: 32, 9: 36, 11: 36, 12: 36}
FOLDER_NAME_SIZE = 41
_DEVICE = slice(8, 16)
_FORMAT = slice(16, 20)


class UnknownFormat(Exception):
    pass


def format_of(binary: bytes) -> int:
    number = int.from_bytes(binary[_FORMAT], "little")
    if not binary.startswith(MAGIC) or number not in FOLDER_NAME_AT:
        raise UnknownFormat(f"format {number}")
    return number


def fitted(binary: bytes, built: Identity, here: Identity) -> bytes:
    """The bytes to give this device. Raises UnknownFormat if they need a change that can't be made."""
    if TARGET in built:
        # PoCL takes only a binary that names this very CPU. A target's has machine code alone, which is safe.
        format_of(binary)
        binary = binary[: _DEVICE.start] + _device_hash(here["CPU target"]) + binary[_DEVICE.stop :]
    if not os.environ.get("POCL_KERNEL_CACHE", "1").startswith("1"):
        # With its cache off, PoCL deletes a program's folder at its release. So no two loads may share one.
        binary = with_folder(binary, os.urandom(20).hex())
    return binary


def with_folder(binary: bytes, digits: str) -> bytes:
    """`binary`, with its cache folder named after some hexadecimal digits, in PoCL's own style."""
    letters = bytes(ord("A") + int(digit, 16) for digit in digits[:39])
    start = FOLDER_NAME_AT[format_of(binary)]
    return binary[:start] + letters[:2] + b"/" + letters[2:] + b"\0" + binary[start + FOLDER_NAME_SIZE :]


def _device_hash(name: str) -> bytes:
    """64-bit FNV-1."""
    value = 0xCBF29CE484222325
    for byte in name.encode():
        value = (value * 0x100000001B3) % 2**64 ^ byte
    return value.to_bytes(8, "little")
