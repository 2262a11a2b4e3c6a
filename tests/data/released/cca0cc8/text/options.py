"""Build options, as a driver sees them once pyopencl has passed them."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence

from .. import internals
from .tree import pyopencl_folders

_WORD = re.compile(r'(?:"[^"]*"|\S)+')
_PLAIN = re.compile(r"""-[^\s"'\\]*""")
_DEFINE = re.compile(r"-[DU](\w+)")


def split_options(options: str | Sequence[str | bytes] | None) -> tuple[list[str], list[str]]:
    """The flags, each as one word, and the -I folders: as a driver sees them once pyopencl has passed them."""
    items = shlex.split(options) if isinstance(options, str) else options or ()
    words = iter(_WORD.findall(" ".join(map(os.fsdecode, items))))
    flags, folders = [], []
    for word in words:
        if word in ("-D", "-U", "-I"):
            word += next(words, "")
        if word.startswith("-I"):
            folders.append(word[2:].strip('"'))
        else:
            flags.append(word)
    return flags, folders


def options_in_force(options: str | Sequence[str] | None) -> tuple[list[str], list[str]]:
    """`split_options`, with what pyopencl adds to every build in this process."""
    flags, folders = split_options(options)
    defaults = split_options(internals.default_options())
    forced = split_options([os.environ.get("PYOPENCL_BUILD_OPTIONS", "")])
    return flags + defaults[0] + forced[0], folders + defaults[1] + pyopencl_folders() + forced[1]


def reads_files(flag: str) -> bool:
    """Whether this is -include, -isystem or their like."""
    return flag.startswith(("-i", "--include", "-Wp,", "-X", "@"))


def is_plain(flag: str) -> bool:
    """Whether every driver reads this as one option, letter for letter."""
    return bool(_PLAIN.fullmatch(flag))


def sort_defines(flags: Sequence[str]) -> list[str]:
    """The same options, with -D and -U last and sorted by name. Those of one name keep their order."""

    def macro(flag: str) -> str:
        return found[1] if (found := _DEFINE.match(flag)) else ""

    return sorted(flags, key=macro) if all(map(is_plain, flags)) else list(flags)
