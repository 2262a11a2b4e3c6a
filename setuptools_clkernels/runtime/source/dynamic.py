"""Binds dynamic defines: writes their values into a binary that was built to read them.

The build puts a marker before the values, and lists where it lies. See `compiler/dynamic.py`.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..errors import Refused
from ..manifest import Match

# A dynamic define has this value in a key. No source and no option can hold it.
ANY = "\0"
# With bytes over 127, LLVM's bitcode stores the array as it is, though not aligned to a byte.
MARKER = bytes.fromhex("c1 6b e7 92 d4 8e a5 f3 19 bc 7d e0 86 4a db 95")
_INT_MAX = 2**31 - 1

Spelling = tuple[list[str], dict[str, int]]


def int_values(defines: Mapping[str, str], names: Sequence[str]) -> dict[str, int]:
    """Return the value of each of `names` that is a plain `int` literal, perhaps negated."""
    values = {}
    for name in names:
        text = defines.get(name, "")
        is_literal = re.fullmatch(r"-?(0|[1-9][0-9]{0,9}|0[xX][0-9a-fA-F]{1,8})", text)
        if is_literal and abs(int(text, 0)) <= _INT_MAX:
            values[name] = int(text, 0)
    return values


def defines_of(flags: Sequence[str]) -> dict[str, str]:
    """Return the macros of -D flags. One that is named twice counts as having no value."""
    defines: dict[str, str] = {}
    for flag in flags:
        if flag.startswith(("-D", "-U")):
            name, _, value = flag[2:].partition("=")
            defines[name] = "" if name in defines else value
    return defines


def with_any(flags: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return the flags as the key of a dynamic binary has them."""
    starts = tuple(f"-D{name}=" for name in names)
    return [flag.split("=")[0] + f"={ANY}" if flag.startswith(starts) else flag for flag in flags]


def with_any_defines(defines: Mapping[str, str], names: Sequence[str]) -> dict[str, str]:
    """Return the defines as a dynamic binary's key has them, with the dynamic ones last."""
    fixed = {name: value for name, value in defines.items() if name not in names}
    return fixed | dict.fromkeys(sorted(names), ANY)


def matches_of_variant(defines: Mapping[str, str], known: Mapping[str, Any]) -> list[Match]:
    """Return the dynamic binaries that serve these defines. `known` has their defines, by key."""
    matches = []
    for key, theirs in known.items():
        values = int_values(defines, [name for name in theirs if theirs[name] == ANY])
        if with_any_defines(defines, list(values)) == theirs:
            matches.append((key, values))
    return matches


def spellings_of_flags(flags: list[str], known: Iterable[str]) -> list[Spelling]:
    """Return the flags as the keys of dynamic binaries have them, each time with their values.

    `known` has the names of each such binary's defines, with commas between them.
    """
    spellings = []
    for joined in dict.fromkeys(known):
        names = joined.split(",")
        values = int_values(defines_of(flags), names)
        if len(values) == len(names):
            spellings.append((with_any(flags, names), values))
    return spellings


def encoded(values: Sequence[int]) -> bytes:
    return b"".join(value.to_bytes(4, "little", signed=True) for value in values)


def bind(content: bytes, metadata: Mapping[str, Any], values: Mapping[str, int]) -> bytes:
    """Return a dynamic binary with these values in it.

    `metadata["dynamic"]` names the defines in order, and `metadata["markers"]` has the position of
    each copy of their array, in bits.
    """
    if values.keys() != set(metadata.get("dynamic", ())):
        raise Refused("it was built for other dynamic defines")
    unbound = MARKER + encoded([0] * len(values))
    change = int.from_bytes(encoded([values[name] for name in metadata["dynamic"]]), "little")
    patched = bytearray(content)
    for position in metadata["markers"]:
        start, shift = divmod(position, 8)
        stop = start + len(unbound) + 1
        bits = int.from_bytes(patched[start:stop], "little")
        if (bits >> shift).to_bytes(stop - start, "little")[:-1] != unbound:
            raise Refused("its dynamic defines are not where the manifest says")
        bits |= change << (8 * len(MARKER) + shift)
        patched[start:stop] = bits.to_bytes(stop - start, "little")
    return bytes(patched)
