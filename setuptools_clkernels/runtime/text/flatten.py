"""Turns a program's files into one text that means the same to a compiler.

Drivers can't be trusted with -I paths, and a zipped package has none, so headers are put in place here.
Every #if stays in the text and the compiler decides it. Conditions are followed only to learn which
#include is dead, which ends cycles and repeats. What is left out as dead is replaced by an #error, so a
wrong guess can't pass unnoticed.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

from ..errors import SourceError
from .conditions import Macro, Macros, assume, definition, evaluate, expand, merge, tested_macro
from .directives import HAS_INCLUDE, HEADER_NAME, OPEN_COMMENT, Directive, scan
from .tree import NEXT, Tree

MAX_DEPTH = 200  # clang's own limit
MAX_INCLUSIONS = 20_000
MAX_SIZE = 64 << 20

_ONCE = "CLKERNELS_ONCE_"
_DEAD = "#error clkernels left this branch out, as it seemed never to be taken"
_OPENING = {"if": "{}", "ifdef": "defined {}", "ifndef": "!defined {}"}
_CONTINUING = {"elif": "{}", "elifdef": "defined {}", "elifndef": "!defined {}", "else": "1"}
_PREDEFINED = re.compile(r"cl_|CL_|FP_FAST_|__opencl|__OPENCL_(C_)?VERSION__")
_LINE = re.compile(r'(\d+)(?:\s+(".*"))?')


def flatten(tree: Tree, defines: Mapping[str, str], flags: Sequence[str]) -> str:
    """The text of a program: `defines` as #define lines, then its sources in order."""
    macros: Macros = {}
    for flag in flags:
        if flag.startswith("-D"):
            name, has_value, value = flag[2:].partition("=")
            macros.update([definition(f"{name} {value if has_value else 1}")])
        elif flag.startswith("-U"):
            macros[flag[2:]] = Macro.UNKNOWN  # compilers differ on the order of -D and -U
    macros.update(definition(f"{name} {value}") for name, value in defines.items())
    output = _Output(tree, [f"#define {name} {value}" for name, value in defines.items()])
    for source in tree.sources:
        macros = _Inclusion(output, source, macros, certain=True).run()
    return "\n".join(output.lines) + "\n"


@dataclass
class _Output:
    tree: Tree
    lines: list[str]
    open_files: list[tuple[str, Macros]] = field(default_factory=list)
    numbers: dict[str, int] = field(default_factory=dict)
    inclusions: int = 0
    size: int = 0

    def enter(self, name: str, macros: Macros) -> None:
        self.open_files.append((name, dict(macros)))
        self.inclusions += 1
        if len(self.open_files) > MAX_DEPTH:
            raise SourceError(f"{name}: #include is nested deeper than the limit of {MAX_DEPTH}")
        if self.inclusions > MAX_INCLUSIONS or self.size > MAX_SIZE:
            raise SourceError(
                f"{self.tree.sources[0]}: with its headers expanded, the size passes the limit of "
                f"{MAX_INCLUSIONS:,} inclusions or {MAX_SIZE >> 20} MiB (at {name}). "
                "Give headers that are included repeatedly an include guard."
            )


@dataclass
class _Conditional:
    untaken: Macros | None  # the macros if no branch so far was taken; None once one surely was
    outcomes: list[Macros] = field(default_factory=list)
    undecided: bool = False


class _Inclusion:
    """One pass over one file. `macros` is None in a dead branch."""

    def __init__(self, output: _Output, name: str, macros: Macros, certain: bool) -> None:
        self.output, self.name, self.certain = output, name, certain
        self.macros: Macros | None = macros
        self.repeated = name in output.numbers
        number = output.numbers.setdefault(name, len(output.numbers))
        text = _guard_once(output.tree.texts[name], f"{_ONCE}{number}")
        self.lines, self.directives = text.removesuffix("\n").split("\n"), scan(text)
        self.conditionals: list[_Conditional] = []
        self.label = '"' + re.sub(r'["\\?\x00-\x1f\ud800-\udfff]', "_", name) + '"'
        self.shift = 1  # from an index in `lines` to the line number that the compiler should report
        self.moved = False  # whether lines were added or dropped, so that numbers need restating

    def run(self) -> Macros:
        output, before = self.output, self.macros
        assert before is not None
        if fault := _malformed(self.directives):
            self.refuse(*fault)
            return before
        output.enter(self.name, before)
        self.restate(0)
        done = 0
        for index, directive in enumerate(self.directives):
            self.copy(done, directive.start)
            self.handle(index, directive)
            done = directive.stop
        self.copy(done, len(self.lines))
        output.lines.append("")  # a last backslash may swallow this, and nothing else
        output.open_files.pop()
        assert self.macros is not None
        return self.macros

    def copy(self, start: int, stop: int) -> None:
        if self.macros is not None or not self.repeated:
            self.output.lines += self.lines[start:stop]
            self.output.size += sum(map(len, self.lines[start:stop])) + stop - start
        elif start < stop and self.output.lines[-1] != _DEAD:
            self.output.lines.append(_DEAD)
            self.moved = True

    def restate(self, index: int) -> None:
        self.output.lines.append(f"#line {index + self.shift} {self.label}")

    def refuse(self, directive: Directive, problem: str) -> None:
        """Fail now if this line is surely compiled, and otherwise when the compiler comes to it."""
        if self.is_certain():
            raise SourceError(f"{self.name}:{directive.start + self.shift}: {problem}")
        self.restate(directive.start)
        self.output.lines.append(f"#error {problem}")
        self.moved = True

    def is_certain(self) -> bool:
        return self.certain and not any(conditional.undecided for conditional in self.conditionals)

    def handle(self, index: int, directive: Directive) -> None:
        kind = directive.name
        if kind in _OPENING or kind in _CONTINUING or kind == "endif":
            self.branch(index, directive)
        elif kind in ("include", "include_next", "import", "embed"):
            self.moved = True
            if self.macros is None:
                self.output.lines.append(_DEAD)
            else:
                self.include(directive, self.macros)
                self.restate(directive.stop)
        elif self.macros is None:
            self.copy(directive.start, directive.stop)
        else:
            self.note(directive, self.macros)

    def note(self, directive: Directive, macros: Macros) -> None:
        kind, argument = directive.name, directive.argument
        if kind == "define" and not argument.startswith("__has_include"):
            macros.update([definition(self.emit(directive, macros))])
            return
        if kind == "pragma" and argument.endswith(" system_header"):  # outside a header it is a warning
            self.output.lines += [""] * (directive.stop - directive.start)
            return
        self.copy(directive.start, directive.stop)
        if kind == "undef":
            macros[argument] = Macro.UNDEFINED
        elif kind == "pragma" and argument.startswith("pop_macro"):
            macros.update(dict.fromkeys(re.findall(r'"(\w+)"', argument), Macro.UNKNOWN))
        elif kind == "line" and (line := _LINE.fullmatch(argument)):
            self.shift, self.label = int(line[1]) - directive.stop, line[2] or self.label

    def emit(self, directive: Directive, macros: Macros | None) -> str:
        """Write a directive with each __has_include answered, and give its argument as written."""

        def answer(question: re.Match[str]) -> str:
            spelling = expand(question[2], macros or {})
            if not HEADER_NAME.fullmatch(spelling):
                return "clkernels_needs_a_plain_header_name_here()"
            if self.output.tree.find(self.name, (NEXT if question[1] else "") + spelling):
                return "1"
            return "0" if spelling[0] == '"' else question[0]  # the driver has <headers> of its own

        argument = directive.argument if macros is None else HAS_INCLUDE.sub(answer, directive.argument)
        if argument == directive.argument:
            self.output.lines += self.lines[directive.start : directive.stop]
            self.output.size += len(argument)
        else:
            self.output.lines += [f"#{directive.name} {argument}"] + [""] * (directive.stop - directive.start - 1)
        return argument

    def branch(self, index: int, directive: Directive) -> None:
        if directive.name in _OPENING:
            self.conditionals.append(_Conditional(self.macros))
        elif self.macros is not None:
            self.conditionals[-1].outcomes.append(self.macros)
        conditional = self.conditionals[-1]
        untaken, self.macros = conditional.untaken, None
        template = _OPENING.get(directive.name, "")
        guarded = untaken is not None and self.guard(index, template.format(directive.argument), untaken)
        if self.repeated and untaken is None and not conditional.outcomes:
            self.copy(directive.start, directive.stop)  # the whole of it is inside a dead branch
            argument = ""
        else:
            argument = self.emit(directive, untaken)
            if self.moved and directive.name not in _OPENING:
                self.restate(directive.stop)  # the compiler skips a #line in a branch that it doesn't take
        if directive.name == "endif":
            self.conditionals.pop()
            outcomes = conditional.outcomes + ([] if untaken is None else [untaken])
            self.macros = reduce(merge, outcomes) if outcomes else None
        elif untaken is not None:
            condition = (_OPENING | _CONTINUING)[directive.name].format(argument)
            holds = guarded or evaluate(condition, untaken)
            if holds:
                self.macros, conditional.untaken = untaken, None
            elif holds is None:
                self.macros = assume(condition, True, untaken)
                conditional.untaken, conditional.undecided = assume(condition, False, untaken), True

    def guard(self, index: int, condition: str, macros: Macros) -> bool:
        """Take a guard's macro to be undefined, and have the compiler confirm it."""
        if not self.opens_guard(index, condition, macros):
            return False
        if _ONCE not in condition:
            self.output.lines += [f"#if !({condition})", "#error clkernels took this for an include guard", "#endif"]
            self.restate(self.directives[index].start)
            self.moved = True
        return True

    def opens_guard(self, index: int, condition: str, macros: Macros) -> bool:
        """Whether this tests a macro that no compiler should predefine: a guard, or a default for a header's name."""
        name, holds_if_defined = tested_macro(condition) or ("", True)
        if holds_if_defined or name in macros:
            return False
        if name.startswith(_ONCE):
            return True
        before, (following, *rest) = self.directives[:index], self.directives[index + 1 :]
        defined, body = definition(following.argument) if following.name == "define" else ("", "")
        if defined != name or _PREDEFINED.match(name):
            return False
        if HEADER_NAME.match(str(body)):
            return rest[0].name == "endif"
        is_first = all(other.name == "pragma" for other in before)
        return is_first and body in ("", "1") and len(rest) > 1 and _is_one_branch(rest)

    def include(self, directive: Directive, macros: Macros) -> None:
        output = self.output
        named = HEADER_NAME.match(expand(directive.argument, macros))
        if directive.name in ("import", "embed") or not named:
            problem = f"clkernels cannot follow #{directive.name} {directive.argument}"
            self.refuse(directive, f"{problem}. Use #include with a plain name, under #if where it varies.")
            return
        header = output.tree.find(self.name, (NEXT if directive.name == "include_next" else "") + named[0])
        if header is None:
            output.lines.append(f"#include {named[0]}")  # it is the driver's own, or its error to report
            if self.is_certain():
                output.tree.missing.add(f"{self.name}:{directive.start + self.shift}: {named[0]}")
        elif (header, macros) in output.open_files:
            self.refuse(directive, f"{named[0]} includes itself without end. Give it an include guard.")
        else:
            self.macros = _Inclusion(output, header, macros, self.is_certain()).run()


def _guard_once(text: str, guard: str) -> str:
    """Spell #pragma once as an include guard, since the pragma does nothing in pasted text."""
    pragmas = [found for found in scan(text) if (found.name, found.argument) == ("pragma", "once")]
    if not pragmas:
        return text
    lines = text.split("\n")
    for start, stop, *_ in pragmas:
        lines[start:stop] = [f"#define {guard}"] + [""] * (stop - start - 1)
    return "\n".join([f"#ifndef {guard}", "#line 1", *lines, "", "#endif"])


def _is_one_branch(directives: Sequence[Directive]) -> bool:
    """Whether the #if that is open before these has no #else or #elif, and is closed by the last of them."""
    depth = 1
    for directive in directives[:-1]:
        depth += (directive.name in _OPENING) - (directive.name == "endif")
        if depth == 0 or (depth == 1 and directive.name in _CONTINUING):
            return False
    return True


def _malformed(directives: Sequence[Directive]) -> tuple[Directive, str] | None:
    """A fault that a compiler finds at the end of a file, and that would spread to the next in pasted text."""
    opened = []
    for directive in directives:
        if directive.name == OPEN_COMMENT:
            return directive, "a comment is not closed at the end of the file"
        if directive.name in _OPENING:
            opened.append(directive)
        elif (directive.name in _CONTINUING or directive.name == "endif") and not opened:
            return directive, f"#{directive.name} without #if"
        elif directive.name == "endif":
            opened.pop()
    return (opened[-1], f"#{opened[-1].name} without #endif") if opened else None
