"""Edits what PoCL exports, so that it has only what will be used and nothing of the builder."""

import json
import os
import re
import struct
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from ....runtime.drivers.pocl.archive import IR, PICKS, Archive, Files, field, shape_of, with_folder
from ....runtime.drivers.pocl.archive import parse as parse
from ....runtime.manifest import checksum

PLACEHOLDER = "placeholder"  # a file that marks a shape's library as one that does nothing
_HAS_SUBGROUP_INFO, _HAS_WORK_GROUP_INFO = 1 << 2, 1 << 1  # flags of a kernel
# PoCL copies the source to a file with a random name, which the compiler puts in its output.
_SOURCE_NAME = re.compile(rb"(?<=cache/tempfile[-_])[-\w]{6,14}(?=\.cl)")
_BUILD_ID = re.compile(rb"(\x04\0\0\0\x14\0\0\0\x03\0\0\0GNU\0).{20}", re.DOTALL)  # an ELF note

Picks = Mapping[str, Mapping[int, str]]  # local sizes, by global size and then by core count


def real_shapes(archive: Archive, kernel: str) -> set[str]:
    """Return the shapes for which a kernel has code that isn't a placeholder."""
    paths = archive.kernels[kernel][1]
    return archive.shapes(kernel) - {shape_of(one) for one in paths if one.endswith(PLACEHOLDER)}


def with_shapes(archive: Archive, wanted: Mapping[str, Mapping[str, str]]) -> Archive:
    """Drop all other libraries. `wanted` maps each kernel's shapes to those with their code."""
    kernels = {}
    for name, (metadata, files) in archive.kernels.items():
        kept = {
            shape.join(path.rsplit(compiled, 1)): code
            for shape, compiled in wanted[name].items()
            for path, code in files.items()
            if shape_of(path) == compiled
        }
        kernels[name] = metadata, kept
    return archive._replace(kernels=kernels)


def with_picks(archive: Archive, picks: Mapping[str, Picks]) -> Archive:
    """Store what `local_size=None` means for some kernels, so that a launch writes one library."""
    kernels = dict(archive.kernels)
    for name in picks:
        metadata, files = kernels[name]
        table = json.dumps(picks[name], sort_keys=True, separators=(",", ":"))
        kernels[name] = metadata, {**files, PICKS: table.encode()}
    return archive._replace(kernels=kernels)


def with_preferred_multiples(archive: Archive, multiples: Mapping[str, int]) -> Archive:
    """Put in each kernel's preferred multiple. PoCL 7 writes 0 if it has a __local array."""
    if archive.format < 11:
        return archive
    kernels = {}
    for name, (metadata, files) in archive.kernels.items():
        kernels[name] = _with_preferred_multiple(metadata, multiples[name]), files
    return archive._replace(kernels=kernels)


def _with_preferred_multiple(metadata: bytes, multiple: int) -> bytes:
    at = field(metadata, 4)[1]  # past the size of the argument info, and the name
    _, local_count = struct.unpack_from("<II", metadata, at)
    at += 8 + 8 * (3 + local_count)  # past the counts, the required size and the local arrays
    at = field(metadata, at)[1]  # past the attributes
    _, flags = struct.unpack_from("<II", metadata, at)
    if not flags & _HAS_WORK_GROUP_INFO:
        return metadata
    at += 8 + (8 if flags & _HAS_SUBGROUP_INFO else 0) + 4  # the last is the work-group limit
    return metadata[:at] + struct.pack("<I", multiple) + metadata[at + 4 :]


def without_ir(archive: Archive) -> Archive:
    """Take out the IR, so that PoCL runs generic code. It insists on some file in its place."""
    roots = [{"/no-ir": b"\n"} if IR in files else files for files in archive.roots]
    return archive._replace(roots=roots)


def finished(archive: Archive, job_folder: Path, text: str) -> bytes:
    """Return the binary, without temporary names, and with its folder named after its content.

    Under PoCL's own name, the user's cache could hold the IR that `jit = false` removed.
    """
    # Debug info names the working directory, and the part of it that PoCL's own headers share.
    folders = [os.fsencode(os.path.realpath(one)) for one in (job_folder, tempfile.gettempdir())]
    folders = [one for one in folders if len(one) > len("/var/tmp") and one not in text.encode()]
    names = set(_SOURCE_NAME.findall(archive.ir or b""))

    def anonymous(path: str, content: bytes) -> bytes:
        for folder in folders:
            content = content.replace(folder, b"/" * len(folder))
        content = _SOURCE_NAME.sub(lambda name: b"0" * len(name[0]), content)
        for name in names if path == IR else ():
            content = _replace_in_bitcode(content, name + b".cl", b"0" * len(name) + b".cl")
        return content

    binary = with_folder(_with_contents(archive, anonymous).to_bytes(), "")
    digits = checksum(binary)
    return with_folder(binary, f"{digits[:2]}/{digits[2:39]}")


def without_hashes(binary: bytes) -> bytes:
    """Blank the parts of a binary that only hash the rest: its folder and its ELF build ids."""
    return _BUILD_ID.sub(lambda note: note[1] + bytes(20), with_folder(binary, ""))


def _with_contents(archive: Archive, change: Callable[[str, bytes], bytes]) -> Archive:
    def changed(files: Files) -> Files:
        return {path: change(path, content) for path, content in files.items()}

    kernels = {name: (one[0], changed(one[1])) for name, one in archive.kernels.items()}
    return archive._replace(roots=list(map(changed, archive.roots)), kernels=kernels)


def _replace_in_bitcode(bitcode: bytes, old: bytes, new: bytes) -> bytes:
    """Replace the module's file name, which has 7 bits to a character and starts at any bit."""
    # Bitcode starts with the lowest bit of each byte, so these strings are it in reverse.
    bits = f"{int.from_bytes(bitcode, 'little'):0{8 * len(bitcode)}b}"
    old_bits, new_bits = ("".join(f"{byte:07b}" for byte in text[::-1]) for text in (old, new))
    return int(bits.replace(old_bits, new_bits), 2).to_bytes(len(bitcode), "little")
