"""Computes a program's key: a hash of its text, its options and the headers that it reaches.

No path or file name goes into a key. Recordings and old bundles rely on these exact hashes.
"""

import hashlib
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from ..patches import internals
from .directives import code_of, words_used
from .includes import Sources, pyopencl_folders

# A key starts with a hash of the main text, and goes on with one of the options. So most misses
# are known before a header is read.
TEXT_DIGITS, STEM_DIGITS = 12, 16

FILE_NAME = ("__FILE__", "__FILE_NAME__", "__builtin_FILE", "__builtin_FILE_NAME")
# The text of a declared program starts with its defines, any traps, and the name of its file.
PASTED_START = re.compile(r'(#(define|undef|ifn?def|endif|pragma clang).*\n)*#line 1 "(?!/|\w:)')
_NAMED_LINE = re.compile(r'(\n[ \t]*#[ \t]*(?:line[ \t]+)?\d+)[ \t]+"[^"\n]*"[ \t\d]*(?=\n)')
_ABSOLUTE_INCLUDE = re.compile(
    r'(\n[ \t]*#[ \t]*include[ \t]*["<])(?:/|[A-Za-z]:[/\\])(?:[^">\n]*[/\\])?'
)
_DEFINE_LINE = re.compile(r"#define (\w+(?:\([\w,. ]*\))?) (.*)\n")

Options = str | Iterable[str | bytes] | None


def text_key(text: str, flags: Sequence[str], headers: Sequence[object] = ()) -> str:
    """Return the key of a text whose headers are pasted in, or are described by `headers`."""
    digest, options = _text_digest(text), ascii(list(flags))
    stem = (digest[:TEXT_DIGITS] + _digest(options))[:STEM_DIGITS]
    return stem + _digest(digest + options + ascii(list(headers)))[STEM_DIGITS:]


def sources_key(sources: Sources, flags: Sequence[str]) -> str:
    """Return the key of one text and its headers. Only a `checked_key` gets into a bundle."""
    files, main = dict(sources.walk()), sources.main[0]
    if not any(files[main]):
        return text_key(sources.texts[main], flags)
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(files)}
    headers = []
    for name, included in files.items():
        headers.append((_text_digest(sources.texts[name]), list(map(numbers.get, included))))
    return text_key(sources.texts[main], flags, headers)


def without_paths(text: str) -> str:
    """Drop the folders from absolute includes, and the names from #line unless they may show.

    They show through __FILE__, which only the text of a declared program may expand.
    """
    may_show_names = PASTED_START.match(text) and re.search(r"FILE|##|\\\n", text)
    text = "\n" + text
    if not (may_show_names and words_used(code_of(text), FILE_NAME)):
        text = _NAMED_LINE.sub(r"\1", text)
    return _ABSOLUTE_INCLUDE.sub(r"\1/", text)[1:]


@lru_cache(maxsize=8)  # a lookup asks for the same text several times
def _text_digest(text: str) -> str:
    return _digest(without_paths(text))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()


def split_options(options: Options) -> tuple[list[str], list[str]]:
    """Return the flags, each as one word, and the -I folders, as pyopencl passes them on."""
    items = shlex.split(options) if isinstance(options, str) else options or ()
    words = iter(re.findall(r'(?:"[^"]*"|\S)+', " ".join(map(os.fsdecode, items))))
    flags, folders = [], []
    for word in words:
        if word in ("-D", "-U", "-I"):
            word += next(words, "")
        if word.startswith("-I"):
            folders.append(word[2:])
        else:
            flags.append(word)
    return flags, folders


def options_in_force(options: Options) -> tuple[list[str], list[str]]:
    """Return `split_options`, with what pyopencl adds to every build in this process."""
    flags, folders = split_options(options)
    defaults = split_options(internals.default_options())
    forced = split_options([os.environ.get("PYOPENCL_BUILD_OPTIONS", "")])
    return flags + defaults[0] + forced[0], folders + defaults[1] + pyopencl_folders() + forced[1]


def is_plain(flag: str) -> bool:
    """Return whether every driver reads this as one option, letter for letter."""
    return bool(re.fullmatch(r"""-[^\s"'\\]*""", flag))


def sort_defines(flags: Sequence[str]) -> list[str]:
    """Put -D and -U last, sorted by name. Those of one name keep their order."""

    def macro(flag: str) -> str:
        found = re.match(r"-[DU](\w+)", flag)
        return found[1] if found else ""

    return sorted(flags, key=macro) if all(map(is_plain, flags)) else list(flags)


def define_lines(defines: Mapping[str, str]) -> str:
    return "".join(f"#define {name} {value}\n" for name, value in defines.items())


def split_define_lines(text: str) -> tuple[dict[str, str], str]:
    """Undo `define_lines`: return the defines at the start of a text, and the rest of it."""
    defines = {}
    while found := _DEFINE_LINE.match(text):
        defines[found[1]], text = found[2], text[found.end() :]
    return defines, text
