"""What can be known about macros without being the compiler, which predefines some of its own."""

from __future__ import annotations

import enum
import operator
import re

from ...runtime.directives import HEADER_NAME
from .words import QUESTIONS


class Macro(enum.Enum):
    UNDEFINED = enum.auto()
    DEFINED = enum.auto()  # with a body that isn't known
    UNKNOWN = enum.auto()


Macros = dict[str, str | Macro]  # a name that is absent has not been touched, and so is unknown too

_DEFINITION = re.compile(r"([\w$\\]*)(\([^)]*\)?)?(.*)", re.DOTALL)
_DEFINED = re.compile(r"(!?)\s*defined(?:\s*\(\s*(\w+)\s*\)|\s+(\w+))")
_COMPARISON = re.compile(r"(\w+)(?:\s*([<>]=?|[=!]=)\s*(\w+))?")
_OPERATORS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def split_definition(argument: str) -> tuple[str, str, str]:
    """What follows #define, as a name, its parameters with their parentheses if it has any, and a body."""
    ((name, parameters, body), *_) = _DEFINITION.findall(argument)
    return name, parameters, body.strip()


def definition(argument: str) -> tuple[str, str | Macro]:
    """The name in what follows #define, and what is known of it from then on."""
    name, parameters, body = split_definition(argument)
    return name, Macro.DEFINED if parameters else body


def expand(word: str, macros: Macros) -> str:
    """Follow a chain of plain macros as far as it is known."""
    seen = set()
    while word not in seen and isinstance(body := macros.get(word), str):
        seen.add(word)
        word = body
    return word


def header_name(argument: str, macros: Macros) -> str | None:
    """The "name" or <name> that follows #include or __has_include, or None if only the compiler can tell."""
    if written := HEADER_NAME.match(argument):
        return written[0]
    named = HEADER_NAME.match(expand(argument, macros))
    return None if not named or has_macro_inside(named[0], macros) else named[0]


def has_macro_inside(name: str, macros: Macros) -> bool:
    """Whether a compiler might replace a word of this <name>, as it does when the name passes through a macro."""
    words = re.findall(r"\w+", name) if name.startswith("<") else []
    return any(macros.get(word, Macro.UNDEFINED) is not Macro.UNDEFINED for word in words)


def tested_macro(condition: str) -> tuple[str, bool] | None:
    """For `defined X` and `!defined X`: the name, and whether the condition holds when it is defined."""
    match = _DEFINED.fullmatch(condition)
    return (match[2] or match[3], not match[1]) if match else None


def evaluate(condition: str, macros: Macros) -> bool | None:
    """The value of an #if, or None to leave it to the compiler."""
    if tested := tested_macro(condition):
        state = macros.get(tested[0], Macro.UNKNOWN)
        return None if state is Macro.UNKNOWN else (state is not Macro.UNDEFINED) == tested[1]
    if match := _COMPARISON.fullmatch(condition):
        left, right = expand(match[1], macros), expand(match[3] or "0", macros)
        if all(re.fullmatch("0|[1-9][0-9]{0,8}", side) for side in (left, right)):
            return bool(_OPERATORS[match[2] or "!="](int(left), int(right)))
    return None


def assume(condition: str, holds: bool, macros: Macros) -> Macros:
    """A copy of `macros` for the branch in which an undecided condition turns out as `holds`."""
    if tested := tested_macro(condition):
        return {**macros, tested[0]: Macro.DEFINED if tested[1] == holds else Macro.UNDEFINED}
    return dict(macros)


def merge(first: Macros, second: Macros) -> Macros:
    """What is known after an #endif, whichever of two branches was taken."""
    merged = dict(first)
    for name, _ in first.items() ^ second.items():
        both = {first.get(name, Macro.UNKNOWN), second.get(name, Macro.UNKNOWN)}
        merged[name] = Macro.UNKNOWN if both & {Macro.UNKNOWN, Macro.UNDEFINED} else Macro.DEFINED
    # Every compiler has __has_include. So an alias of it outlives the branch that is written for one that doesn't.
    for taken, other in (first, second), (second, first):
        for question in QUESTIONS:
            if other.get(question) is Macro.UNDEFINED and taken.get(question) is Macro.DEFINED:
                merged.update((name, body) for name, body in taken.items() if body == question)
    return merged
