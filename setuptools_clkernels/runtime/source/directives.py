"""Reads OpenCL C as a compiler's lexer would, to find its directives and the words that it uses."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from ..errors import SourceError
from ..wording import named_kernels

MAX_SIZE = 64 << 20  # of one file, and of a program with its headers pasted in

HEADER_NAME = re.compile(r'"[^"]+"|<[^>]+>')
HAS_INCLUDE = re.compile(r'__has_include(_next)?\s*\(\s*("[^"]*"|<[^>]*>|[^)]*?)\s*\)')
# These ask about files, so they mean something else once all files are one.
FILE_WORDS = ("__has_include", "__has_include_next", "__has_embed")
OPEN_COMMENT = "/*"  # the name of a last "directive", if a comment is never closed

# In these patterns "\r" stands for a line end that a backslash or a comment has made meaningless.
# Keeping it lets `scan` count lines.
_LITERAL = r""""(?:[^"\\\n]+|\\\r*.)*"?|'(?:[^'\\\n]+|\\\r*.)*'?"""
_LITERAL_OR_COMMENT = re.compile(_LITERAL + r"|/\r*/[^\n]*|/\r*\*.*?(?:\*\r*/|(\Z))", re.DOTALL)
_DIRECTIVE = re.compile(r"\n[ \t\f\v\r]*#(.*)")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


class Directive(NamedTuple):
    start: int  # its lines, counted from 0, are start to stop - 1
    stop: int
    name: str
    argument: str

    @property
    def macro(self) -> str:
        """Return the name that a #define or an #undef is about."""
        return re.split(r"\W", self.argument)[0]


def check_size(size: int, name: str) -> None:
    if size > MAX_SIZE:
        raise SourceError(
            f"{name} has {size:,} bytes, which passes the limit of {MAX_SIZE >> 20} MiB for a "
            "program's text. Pass large tables to the kernel in a buffer."
        )


def as_text(content: str | bytes, name: str) -> str:
    """Return UTF-8 source with plain line ends, and without a BOM or a C string's final NUL."""
    check_size(len(content), name)
    text = content if isinstance(content, str) else content.decode(errors="surrogateescape")
    text, _, after_nul = text.removeprefix("\ufeff").partition("\0")
    if after_nul.strip("\0 \t\r\n"):
        raise SourceError(f"{name} holds NUL bytes, as UTF-16 does. Save it as UTF-8.")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not text.isascii() and _NOT_UTF8.search(code_of(text)):
        raise SourceError(f"{name} is not UTF-8 outside its comments. Save it as UTF-8.")
    # pyopencl takes only valid UTF-8, so the other bytes in comments become octal escapes.
    return _NOT_UTF8.sub(lambda byte: f"\\{ord(byte[0]) & 255:o}", text)


@lru_cache(maxsize=64)
def scan(text: str) -> tuple[Directive, ...]:
    """Return the directives of a text, in every branch of every #if."""
    code = "\n" + without_comments(text)
    found = []
    line = position = 0
    for match in _DIRECTIVE.finditer(code):
        line += _count_lines(code[position : match.start()])
        position = match.start()
        name, argument = re.findall(r"\s*(\w*)(.*)", match[1].replace("\r", ""))[0]
        found.append(Directive(line, line + _count_lines(match[0]), name, argument.strip()))
    if code.endswith("\0"):
        found.append(Directive(text.count("\n"), text.count("\n") + 1, OPEN_COMMENT, ""))
    return tuple(found)


def header_names(argument: str) -> list[str]:
    """Return all that might name a header in a directive. In `a < b && f(<c.h>)`, that is c.h."""
    return [
        name[1:-1] for name in re.findall(r'"[^"]+"', argument) + re.findall(r"<[^<>]+>", argument)
    ]


def code_of(text: str) -> str:
    """Return a text without its comments, and with continued lines joined."""
    return without_comments(text).replace("\r", "")


def without_literals(code: str) -> str:
    return re.sub(_LITERAL, '""', code)


def words_used(code: str, wanted: Iterable[str]) -> list[str]:
    """Return the wanted words that `code` has, or that its ## could paste together."""
    code = without_literals(code)
    words = set(re.findall(r"\w+", code))

    def can_make(word: str, pieces: int) -> bool:
        starts = (size for size in range(1, len(word)) if pieces > 1 and word[:size] in words)
        return word in words or any(can_make(word[size:], pieces - 1) for size in starts)

    # With more than four pieces, any program with a `_` and one-letter names could make any word.
    return [word for word in wanted if can_make(word, 4 if "##" in code else 1)]


def reads_files_in_assembly(code: str) -> bool:
    has_directive = re.search(r'(?i)"[^"\n]*\.(incbin|include)\b', code)
    return bool(has_directive and words_used(code, ["asm", "__asm", "__asm__"]))


def macros_reaching(texts: Iterable[str], words: Iterable[str]) -> set[str]:
    """Return `words`, and every macro of these texts whose expansion may contain one of them."""
    definitions = [
        re.findall(r"\w+", without_literals(directive.argument))
        for text in texts
        for directive in scan(text)
        if directive.name == "define"
    ]
    found = set(words)
    while True:
        more = {names[0] for names in definitions if not found.isdisjoint(names)} - found
        if not more:
            return found
        found |= more


def kernel_names(text: str) -> list[str]:
    """Guess the kernels of a text. That is good for messages, and never decides what runs."""
    text = re.sub(r"__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)", " ", text)
    # Libraries spell it with macros, as in KERNEL REQD_WG_SIZE(64, 1, 1). Their WITHIN_KERNEL
    # marks other functions.
    names = re.findall(r"(?i)(?<!within_)kernel\s+(?:\w+\s*\([^()]*\)\s*)?void\s+(\w+)\s*\(", text)
    aliases = dict(re.findall(r"(?m)^[ \t]*#[ \t]*define[ \t]+(\w+)[ \t]+(\w+)[ \t]*$", text))
    return list(dict.fromkeys(aliases.get(name, name) for name in names))


def kernels_in_words(source: str | bytes) -> str:
    """Name the kernels of a text, for a message."""
    text = source if isinstance(source, str) else source.decode(errors="replace")
    return named_kernels(kernel_names(text))


@lru_cache(maxsize=64)
def without_comments(text: str) -> str:
    for spelling, meaning in ("??=", "#"), ("??/", "\\"), ("??'", "^"), ("%:", "#"):
        text = text.replace(spelling, meaning)  # trigraphs and digraphs
    return _LITERAL_OR_COMMENT.sub(_blank_comment, re.sub(r"\\[ \t\f\v]*\n", "\r", text))


def _blank_comment(match: re.Match[str]) -> str:
    """Keep a literal, and turn a comment into a space. One that is never closed ends in a NUL."""
    if match[0][0] != "/":
        return match[0]
    return " " + "\r" * _count_lines(match[0]) + ("" if match[1] is None else "\0")


def _count_lines(code: str) -> int:
    return code.count("\n") + code.count("\r")
