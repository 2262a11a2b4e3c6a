"""A program's key: a hash of its text, the headers that it reaches and its options, and of no path or name."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from functools import lru_cache

from ..errors import SourceError
from .directives import searchable
from .options import reads_files
from .tree import Tree
from .words import FILE_NAME, VARYING, Vocabulary

# A key starts with a hash of the main text, and goes on with one of the options. So most misses read no header.
TEXT_DIGITS, STEM_DIGITS = 12, 16

_LINE_WITH_NAME = re.compile(r'(\n[ \t]*#[ \t]*(?:line[ \t]+)?\d+)[ \t]+"[^"\n]*"[ \t\d]*(?=\n)')
_ABSOLUTE_INCLUDE = re.compile(r'(\n[ \t]*#[ \t]*include[ \t]*["<])(?:/|[A-Za-z]:[/\\])(?:[^">\n]*[/\\])?')
# A "#" that doesn't start one of the directives which need no closer look.
_UNUSUAL_HASH = re.compile(
    r"#(?<!##)(?!#|[ \t]*(?:(?:define|undef|(?:el)?if(?:n?def)?|else|endif|include|error|warning|line|\d+)\b"
    r"|pragma[ \t]+(?:once[ \t]*\n|(?!once|GCC|clang(?! loop| diagnostic)|include_alias|hdrstop)\w)))"
)


def without_paths(text: str) -> str:
    """Drop the file names from #line, where they only label errors, and the folders from absolute includes."""
    text = "\n" + text
    if "FILE" not in text or not any(macro in text for macro in FILE_NAME):
        text = _LINE_WITH_NAME.sub(r"\1", text)
    return _ABSOLUTE_INCLUDE.sub(r"\1/", text)[1:]


def text_key(text: str, flags: Sequence[str], headers: Sequence[object] = ()) -> str:
    """The key of a text whose headers are in place, or are described by `headers`."""
    digest, options = _text_digest(text), ascii(list(flags))
    stem = (digest[:TEXT_DIGITS] + _digest(options))[:STEM_DIGITS]
    return stem + _digest(digest + options + ascii(list(headers)))[STEM_DIGITS:]


def tree_key(tree: Tree, flags: Sequence[str]) -> str:
    """The key of one source and its headers. Raises SourceError where no key could be sure."""
    vocabulary = Vocabulary()
    for flag in flags:
        if reads_files(flag) or any(word in flag for word in VARYING):
            raise SourceError(f"the option {flag} makes it depend on more than its text")
    vocabulary.add("\n".join(flag.removeprefix("-D") for flag in flags))
    files = dict(tree.walk())
    for name, named in files.items():
        if "" in named:
            raise SourceError(f"only the compiler can tell which file an #include in {name} reads")
        vocabulary.add(tree.texts[name])
        for word in VARYING:
            if word in vocabulary:
                raise SourceError(f"{name} uses {word}, which changes from build to build")
    if vocabulary.concerns_conditions() or any(_has_unusual_directive(tree.texts[name]) for name in files):
        from .flatten import check_plain  # most lookups do without this import

        check_plain(tree, flags)
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(files)}
    headers = [
        (_text_digest(tree.texts[name]), [numbers.get(header) for header in named])
        for name, named in (files.items() if any(files[tree.sources[0]]) else ())
    ]
    return text_key(tree.texts[tree.sources[0]], flags, headers)


def _has_unusual_directive(text: str) -> bool:
    """A quick test, which may also say yes for what is only a comment."""
    text = searchable(text)
    for found in _UNUSUAL_HASH.finditer(text):
        before = text[text.rfind("\n", 0, found.start()) + 1 : found.start()].strip()
        if not before or before.endswith("*/"):
            return True
    return False


@lru_cache(maxsize=8)  # a lookup asks for the same text three times
def _text_digest(text: str) -> str:
    return _digest(without_paths(text))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()
