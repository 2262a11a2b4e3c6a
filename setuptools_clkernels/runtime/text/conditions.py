"""What can be known about macros without being the compiler, which predefines some of its own."""

from __future__ import annotations

import enum
import operator
import re


class Macro(enum.Enum):
    UNDEFINED = enum.auto()
    DEFINED = enum.auto()  # with a body that isn't known
    UNKNOWN = enum.auto()


Macros = dict[str, str | Macro]  # a name that is absent has not been touched, and so is unknown too

_DEFINITION = re.compile(r"(\w*)(\(?)(.*)", re.DOTALL)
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


def definition(argument: str) -> tuple[str, str | Macro]:
    """The name and body in what follows #define."""
    ((name, takes_arguments, body), *_) = _DEFINITION.findall(argument)
    return name, Macro.DEFINED if takes_arguments else body.strip()


def expand(word: str, macros: Macros) -> str:
    """Follow a chain of plain macros as far as it is known."""
    seen = set()
    while word not in seen and isinstance(body := macros.get(word), str):
        seen.add(word)
        word = body
    return word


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
    return merged
