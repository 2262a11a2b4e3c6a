"""Spells the values of defines, and selects the variant of a program that they mean."""

import re
from collections.abc import Iterable, Mapping, Sequence

from ..errors import UsageError

_NAME = r"[A-Za-z_][A-Za-z0-9_]*(?:\([\w,. ]*\))?"  # perhaps with parameters
_LITERAL_OR_CLOSED_COMMENT = re.compile(r""""(\\.|[^"\\])*"|'(\\.|[^'\\])*'|//.*|/\*.*?\*/""")


def spell(name: object, value: object) -> str:
    """Return the body of a #define line. Raises UsageError if it could reach past that line."""
    if not re.fullmatch(_NAME, str(name)):
        raise UsageError(f"{name!r} is not a valid name for a macro")
    if hasattr(value, "item") and getattr(value, "shape", None) == ():  # a numpy scalar
        value = value.item()
    if not isinstance(value, (str, int, float)):
        raise UsageError(
            f"the value of {name} must be a string, a number or a boolean, not {value!r}"
        )
    if isinstance(value, float) and value - value != 0:
        raise UsageError(f'the value of {name} is {value}. Use "INFINITY" or "NAN".')
    text = value.strip(" \t") if isinstance(value, str) else str(value + 0)
    is_one_line = text.replace("\t", " ").isprintable() and not text.endswith(("\\", "??/"))
    if not is_one_line or "/*" in _LITERAL_OR_CLOSED_COMMENT.sub(" ", text):
        raise UsageError(
            f"the value of {name} must be one line, with no open comment and no backslash "
            f"at its end: {value!r}"
        )
    return text


def axes(variants: Sequence[Mapping[str, str]]) -> dict[str, list[str]]:
    """Return the defines that tell variants apart, with their values."""
    varying = {}
    for name in variants[0]:
        values = list(dict.fromkeys(variant[name] for variant in variants))
        if len(values) > 1:
            varying[name] = values
    return varying


def select(
    name: str, variants: Sequence[Mapping[str, str]], given: Mapping[str, object]
) -> dict[str, str]:
    """Return all the defines that a caller means: those given, over those that never vary."""
    varying = axes(variants)
    if missing := [define for define in varying if define not in given]:
        listed = "; ".join(
            f"{define} is one of {', '.join(values)}" for define, values in varying.items()
        )
        raise UsageError(
            f'"{name}" has variants, so defines must give {" and ".join(missing)}: {listed}'
        )
    return {**variants[0], **{define: spell(define, value) for define, value in given.items()}}


def label(name: str, defines: Mapping[str, str], shown: Iterable[str]) -> str:
    """Return a name such as `reduce [T=int]`."""
    values = ", ".join(f"{define}={defines[define]}" for define in shown)
    return f"{name} [{values}]" if values else name
