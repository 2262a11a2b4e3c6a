"""Finds what a program depends on besides its text, headers and options, which no key covers."""

import re
from collections.abc import Iterable, Sequence

from ..errors import SourceError
from .directives import FILE_WORDS, HAS_INCLUDE, code_of, scan, without_literals, words_used
from .includes import Sources
from .keys import FILE_NAME, PASTED_START, sources_key

# These have other values once a program's files are pasted together, or lie in a tree.
LAYOUT_WORDS = ("__INCLUDE_LEVEL__", "__BASE_FILE__", "__TIMESTAMP__")
_CLOCK_WORDS = ("__DATE__", "__TIME__")
TRAP = "clkernels_cannot_keep_this_value"
_TEST_FOR_HAS_INCLUDE = re.compile(r"(defined|#\s*if(n?def))[\s(]*__has_\w+")


def checked_key(sources: Sources, flags: Sequence[str]) -> str:
    """Return `sources_key`. Raises SourceError if the program reads files that it doesn't cover."""
    for flag in filter(reads_files, flags):
        raise SourceError(f"the option {flag} makes it depend on more than its text")
    code = _code(sources, flags)
    rest = HAS_INCLUDE.sub("", _TEST_FOR_HAS_INCLUDE.sub("", code))
    for word in words_used(rest, FILE_WORDS):
        raise SourceError(f"only the compiler can tell which files its {word} asks about")
    if reads_files_in_assembly(code):
        raise SourceError("its inline assembly reads a file")
    return sources_key(sources, flags)


def check_key_covers_all(sources: Sources, flags: Sequence[str]) -> None:
    """Raise SourceError unless the key suits a binary that was compiled without `traps`."""
    checked_key(sources, flags)
    for word in varying_words(sources, flags):
        raise SourceError(f"it uses {word}, which changes from build to build")


def varying_words(sources: Sources, flags: Sequence[str]) -> list[str]:
    """Return the words, such as __FILE__, that a text has and whose values vary between builds."""
    words = [*_CLOCK_WORDS, *LAYOUT_WORDS]
    texts = [sources.texts[name] for name, _ in sources.walk()]
    has_absolute_name = re.search(r'\d\s+"(/|\w:)', texts[0])
    if len(texts) > 1 or not PASTED_START.match(texts[0]) or has_absolute_name:
        words += FILE_NAME  # in a declared program's text, #line settles these
    return words_used(_code(sources, flags), words)


def traps(words: Iterable[str]) -> str:
    """Return the lines that make it a compile error to expand one of these words.

    Each becomes a macro's call that lacks an argument. That fails even where the result is only
    turned into a string, and is harmless in a macro or a branch that is never used.
    """
    lines = []
    for word in words:
        trap = f"#define {word} {TRAP}()"
        is_macro = word.isupper()  # and not a built-in function
        lines += [f"#ifdef {word}", f"#undef {word}", trap, "#endif"] if is_macro else [trap]
    if not lines:
        return ""
    quiet = [
        "#pragma clang diagnostic push",
        '#pragma clang diagnostic ignored "-Wbuiltin-macro-redefined"',
    ]
    return "\n".join([*quiet, f"#define {TRAP}(a, b)", *lines, "#pragma clang diagnostic pop\n"])


def reads_files(flag: str) -> bool:
    """Return whether this is -include, -isystem or their like."""
    return flag.startswith(("-i", "--include", "-Wp,", "-X", "@"))


def reads_files_in_assembly(code: str) -> bool:
    has_directive = re.search(r'(?i)"[^"\n]*\.(incbin|include)\b', code)
    return bool(has_directive and words_used(code, ["asm", "__asm", "__asm__"]))


def macros_reaching(texts: Iterable[str], words: Iterable[str]) -> set[str]:
    """Return `words`, and every macro of these texts whose expansion may contain one of them."""
    definitions = []  # each is a macro's name, and then the other words of its #define
    for text in texts:
        for directive in scan(text):
            if directive.name == "define":
                definitions.append(re.findall(r"\w+", without_literals(directive.argument)))
    found = set(words)
    while True:
        more = {names[0] for names in definitions if not found.isdisjoint(names)} - found
        if not more:
            return found
        found |= more


def _code(sources: Sources, flags: Sequence[str]) -> str:
    """Return all that the compiler may read, without comments."""
    parts = [" ".join(flag[2:] for flag in flags)]
    for name, _ in sources.walk():
        parts.append(code_of(sources.texts[name]))
    return "\n".join(parts)
