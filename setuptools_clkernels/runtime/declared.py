"""Looks a declared program up by its name and defines, which select one of its variants."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from .drivers.base import Target
from .errors import Miss, UsageError
from .lookup import check_no_options_are_added
from .manifest import Match
from .origin import Code
from .reader import Bundle

_NAME = r"[A-Za-z_][A-Za-z0-9_]*(?:\([\w,. ]*\))?"  # perhaps with parameters
_LITERAL_OR_CLOSED_COMMENT = re.compile(r""""(\\.|[^"\\])*"|'(\\.|[^'\\])*'|//.*|/\*.*?\*/""")


class Variant:
    """A `Request` for a declared program, with the values that a caller gives its defines."""

    is_declared = True

    def __init__(self, bundle: Bundle, name: str, given: Mapping[str, object]) -> None:
        """Raises UsageError if there can be no such variant."""
        programs = bundle.manifest.programs
        if name not in programs:
            from .wording import unknown_program

            raise unknown_program(str(name), programs, bool(bundle.manifest.project))
        self.bundle, self.name, self.program = bundle, name, programs[name]
        self.options = self.program.options
        self.defines = _select(name, self.program.variants, given)
        self.label = variant_label(name, self.defines, given)
        self.key = None  # unless the table lists these defines
        if self.defines in self.program.variants:
            self.key = self.program.keys[self.program.variants.index(self.defines)]

    def matches(self, devices: Sequence[Target]) -> list[Match]:
        program, manifest = self.program, self.bundle.manifest
        for device in devices:
            if lacking := [need for need in program.requires if need not in device.extensions]:
                raise Miss(Code.UNMET_REQUIREMENT, ", ".join(lacking))
        check_no_options_are_added()
        if self.bundle.editable_root():
            listed = self if self.key else Variant(self.bundle, self.name, program.variants[0])
            if listed.key_of_source() != listed.key:
                raise Miss(Code.STALE)

        matches: list[Match] = []
        if self.key:
            matches.append((self.key, {}))
        elif manifest.recorded and self.key_of_source() in manifest.binaries:
            matches.append((self.key_of_source(), {}))  # a recorded command asked for it
        if program.dynamic:
            from .source.dynamic import matches_of_variant

            matches += matches_of_variant(self.defines, program.dynamic)
        if not matches:
            raise Miss(Code.NO_VARIANT, self)
        return matches

    @cached_property
    def assembled(self) -> Any:
        """Return its `Assembled`. A hit has no need of that."""
        from .source.assemble import assemble_declared

        return assemble_declared(self.bundle, self.program, self.defines)

    def source(self) -> str:
        return str(self.assembled.source(self.defines))

    def key_of_source(self) -> str:
        return str(self.assembled.key(self.defines, self.options))


def listed_variants(bundle: Bundle) -> Iterator[Variant]:
    for name, program in sorted(bundle.manifest.programs.items()):
        varying = axes(program.variants)
        for defines in program.variants:
            yield Variant(bundle, name, {define: defines[define] for define in varying})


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


def _select(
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


def variant_label(name: str, defines: Mapping[str, str], shown: Iterable[str]) -> str:
    """Return a name such as `reduce [T=int]`."""
    values = ", ".join(f"{define}={defines[define]}" for define in shown)
    return f"{name} [{values}]" if values else name
