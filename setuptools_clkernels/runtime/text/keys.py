"""A program's key: a hash of its text, the headers that it reaches and its options, and of no path or name."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from functools import lru_cache

from ..errors import SourceError
from .options import reads_files
from .tree import Tree

# A key starts with a hash of the main text, and goes on with one of the options. So most misses read no header.
TEXT_DIGITS, STEM_DIGITS = 12, 16

_LINE_WITH_NAME = re.compile(r'(\n[ \t]*#[ \t]*(?:line[ \t]+)?\d+)[ \t]+"[^"\n]*"[ \t\d]*(?=\n)')
_ABSOLUTE_INCLUDE = re.compile(r'(\n[ \t]*#[ \t]*include[ \t]*["<])(?:/|[A-Za-z]:[/\\])(?:[^">\n]*[/\\])?')
_FILE_NAME = ("__FILE__", "__FILE_NAME__", "__BASE_FILE__", "__builtin_FILE")
_VARYING = re.compile("|".join(["__DATE__", "__TIME__", "__TIMESTAMP__", *_FILE_NAME]))


def without_paths(text: str) -> str:
    """Drop the file names from #line, where they only label errors, and the folders from absolute includes."""
    text = "\n" + text
    if "FILE" not in text or not any(macro in text for macro in _FILE_NAME):
        text = _LINE_WITH_NAME.sub(r"\1", text)
    return _ABSOLUTE_INCLUDE.sub(r"\1/", text)[1:]


def text_key(text: str, flags: Sequence[str], headers: Sequence[object] = ()) -> str:
    """The key of a text whose headers are in place, or are described by `headers`."""
    digest, options = _text_digest(text), ascii(list(flags))
    stem = (digest[:TEXT_DIGITS] + _digest(options))[:STEM_DIGITS]
    return stem + _digest(digest + options + ascii(list(headers)))[STEM_DIGITS:]


def tree_key(tree: Tree, flags: Sequence[str]) -> str:
    """The key of one source and its headers. Raises SourceError where no key could be sure."""
    for flag in flags:
        if reads_files(flag) or _VARYING.search(flag):
            raise SourceError(f"the option {flag} makes it depend on more than its text")
    files = dict(tree.walk())
    for name, named in files.items():
        if "" in named:
            raise SourceError(f"only the compiler can tell which file an #include in {name} reads")
        if varying := _VARYING.search(tree.texts[name]):
            raise SourceError(f"{name} uses {varying[0]}, which changes from build to build")
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(files)}
    headers = [
        (_text_digest(tree.texts[name]), [numbers.get(header) for header in named])
        for name, named in (files.items() if any(files[tree.sources[0]]) else ())
    ]
    return text_key(tree.texts[tree.sources[0]], flags, headers)


@lru_cache(maxsize=8)  # a lookup asks for the same text three times
def _text_digest(text: str) -> str:
    return _digest(without_paths(text))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()
