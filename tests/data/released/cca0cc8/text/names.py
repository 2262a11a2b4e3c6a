"""Guesses about a program's text. They are good for messages, and never decide what runs."""

from __future__ import annotations

import re
from collections.abc import Sequence

_KERNEL = re.compile(r"kernel\s+(?:__attribute__\s*\(\(.*\)\)\s*)?void\s+(\w+)\s*\(", re.IGNORECASE)
_TOKEN = re.compile(r"\w+|\S")
_SHOWN = 3


def kernel_names(text: str) -> list[str]:
    """The kernels that a text seems to define."""
    return list(dict.fromkeys(_KERNEL.findall(text)))


def kernels_in_words(source: str | bytes) -> str:
    """Such as "kernels blur, edges", which is the nearest thing to a name that a text has."""
    names = kernel_names(source if isinstance(source, str) else source.decode(errors="replace"))
    if len(names) < 2:
        return f"kernel {names[0]}" if names else "kernels of unknown names"
    return f"kernels {first_few(names, _SHOWN)}"


def first_few(names: Sequence[str], count: int) -> str:
    """Such as "blur, edges and 2 more"."""
    return ", ".join(names[:count]) + (f" and {len(names) - count} more" if len(names) > count else "")


def is_reordering(text: str, other: str) -> bool:
    """Whether two texts are the same tokens in another order."""
    if len(text) != len(other):
        return False
    tokens, other_tokens = _TOKEN.findall(text), _TOKEN.findall(other)
    return tokens != other_tokens and sorted(tokens) == sorted(other_tokens)
