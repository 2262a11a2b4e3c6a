"""Reads OpenCL C as a compiler's lexer would, to find its directives and the words that it uses."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from ..errors import SourceError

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
# After this start of a line, the compiler takes /* and // as text: in a message or a header's name.
_BEFORE_PLAIN_TEXT = re.compile(
    r"\s*#\s*(warning\b|error\b|pragma\s+mark\b"
    r"|(include(_next)?|import|.*__has_include(_next)?\s*\()\s*<[^>]*$)"
)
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


@lru_cache(maxsize=64)
def without_comments(text: str) -> str:
    """Return a text with a space for each comment. One that is never closed leaves a NUL."""
    for spelling, meaning in ("??=", "#"), ("??/", "\\"), ("??'", "^"), ("%:", "#"):
        text = text.replace(spelling, meaning)  # trigraphs and digraphs
    text = re.sub(r"\\[ \t\f\v]*\n", "\r", text)
    pieces, line = [], ""  # what is kept so far, and the last line of that
    kept_until = position = 0
    while found := _LITERAL_OR_COMMENT.search(text, position):
        position = found.end()
        if found[0][0] != "/":
            continue
        pieces.append(text[kept_until : found.start()])
        line = (line + pieces[-1]).rpartition("\n")[2]
        if _BEFORE_PLAIN_TEXT.match(line.replace("\r", "")):
            kept_until, position = found.start(), found.start() + 1
        else:
            is_closed = found[1] is None
            pieces.append(" " + "\r" * _count_lines(found[0]) + ("" if is_closed else "\0"))
            kept_until, line = position, line + " "
    return "".join(pieces) + text[kept_until:]


def _count_lines(code: str) -> int:
    return code.count("\n") + code.count("\r")
