"""From the table and the recordings to the programs that are to be compiled, each under its key."""

from __future__ import annotations

import random
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ..errors import ConfigError, Error
from ..runtime.errors import SourceError
from ..runtime.text.flatten import flatten
from ..runtime.text.keys import text_key, tree_key
from ..runtime.text.options import is_plain, sort_defines
from ..runtime.variants import axes, label
from ..settings.config import Config
from ..settings.launch import Launch
from ..settings.pyproject import TABLE
from . import recording
from .declarations import Declaration, declarations
from .recording import Recorded

MAX_TOTAL_SIZE = 1 << 30
_SAMPLE = 16  # variants of a program, from which the size of them all is estimated
# Names that a driver's own header may define. It is read after a -D and before a #define, so for these the two differ.
_BUILT_IN = re.compile(
    r"[_a-z]|(M|FLT|DBL|HALF|FP|CHAR|CLK?|ATOMIC)_|HUGE_VAL|\w*_(MAX|MIN)$|(MAXFLOAT|INFINITY|NAN|NULL)$"
)


@dataclass(frozen=True)
class Program:
    """One text to compile, with its headers and defines in place."""

    key: str
    label: str
    text: str
    options: tuple[str, ...] = ()
    listed_launches: frozenset[Launch] = frozenset()  # by the table
    recorded_launches: frozenset[Launch] = frozenset()
    requires: frozenset[str] = frozenset()
    jit: bool = True
    declared: bool = True

    @property
    def launches(self) -> frozenset[Launch]:
        return self.listed_launches | self.recorded_launches

    def suits(self, abilities: Collection[str]) -> bool:
        return all(need in abilities for need in self.requires)


@dataclass(frozen=True)
class Declared:
    declaration: Declaration
    variants: list[tuple[dict[str, str], str]]  # the defines and the key of each


@dataclass
class Plan:
    declared: list[Declared] = field(default_factory=list)
    recorded: dict[str, Recorded] = field(default_factory=dict)  # those that no declared program has the key of
    programs: dict[str, Program] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)  # other keys that programs answer to
    warnings: list[str] = field(default_factory=list)
    size: int = 0

    def add(self, program: Program) -> None:
        if twin := self.programs.get(program.key):
            program = replace(
                twin,
                listed_launches=twin.listed_launches | program.listed_launches,
                recorded_launches=twin.recorded_launches | program.recorded_launches,
                requires=twin.requires & program.requires if program.declared else twin.requires,
                jit=twin.jit and program.jit if program.declared else twin.jit,
            )
        self.programs[program.key] = program
        self.size += len(program.text)
        _check_total(self.size)

    def alias(self, other: str, key: str) -> None:
        if other != key:
            self.aliases[other] = key


def make_plan(config: Config, *, recordings_optional: bool = False) -> Plan:
    """An editable install does without a missing or damaged recording, since it is needed to make a new one."""
    plan = Plan()
    found = list(declarations(config))
    check_size([one for one in found if len(one.matrix()) > _SAMPLE])
    for declaration in found:
        _declare(plan, declaration)
    for path in recording.find(config, optional=recordings_optional):
        try:
            _replay(plan, config, recording.read(path))
        except Error:
            if not recordings_optional:
                raise
    if not plan.programs and not config.recordings:
        raise ConfigError(TABLE, 'it declares no program. Add, say, files = ["mypkg/kernels/*.cl"], or recordings.')
    return plan


def check_size(found: Iterable[Declaration]) -> None:
    """Refuse a huge matrix from a sample of it, rather than after minutes of expanding it."""
    estimate = 0
    for declaration in found:
        matrix, options = declaration.matrix(), declaration.table.settings.options
        sample = random.Random(0).sample(matrix, min(len(matrix), _SAMPLE))
        estimate += sum(len(flatten(declaration.tree, one, options)) for one in sample) * len(matrix) // len(sample)
        _check_total(estimate)


def _check_total(size: int) -> None:
    if size > MAX_TOTAL_SIZE:
        raise ConfigError(
            TABLE,
            f"the variants' expanded size passes the limit of {MAX_TOTAL_SIZE >> 30} GiB. "
            "List the usual values only: others still build from source.",
        )


def _declare(plan: Plan, declaration: Declaration) -> None:
    settings, tree, matrix = declaration.table.settings, declaration.tree, declaration.matrix()
    varying, options = axes(matrix), settings.options
    common = Program("", "", "", options, frozenset(settings.local_sizes), requires=frozenset(settings.requires))
    variants = []
    for defines in matrix:
        text = flatten(tree, defines, options)
        key = text_key(text, options)
        variants.append((defines, key))
        plan.add(replace(common, key=key, label=label(declaration.name, defines, varying), text=text, jit=settings.jit))
        plan.alias(text_key(text, sort_defines(options)), key)
        if (flags := _as_options(declaration, defines)) is not None:
            with suppress(SourceError):
                plan.alias(tree_key(tree, sort_defines(flags)), key)
    list(tree.walk())  # defines that no variant has may need headers that no variant reached
    plan.declared.append(Declared(declaration, variants))


def _as_options(declaration: Declaration, defines: Mapping[str, str]) -> list[str] | None:
    """The options with which the program's own file means the same as this variant, if there are any."""
    flags = [f"-D{define}={value}" for define, value in defines.items()]
    if len(declaration.paths) > 1 or any(map(_BUILT_IN.match, defines)) or not all(map(is_plain, flags)):
        return None
    return [*declaration.table.settings.options, *flags]


def _replay(plan: Plan, config: Config, found: recording.Recording) -> None:
    plan.warnings += found.warnings
    for own_key, recorded in found.programs.items():
        sorted_key = tree_key(recorded.tree, sort_defines(recorded.options))
        key = sorted_key if sorted_key in plan.programs else plan.aliases.get(sorted_key, own_key)
        try:
            text = flatten(recorded.tree, {}, recorded.options)
        except SourceError as error:
            plan.warnings.append(f"{recorded.label(key)} is left out, and will build from source: {error}")
            continue
        if key not in plan.programs:
            plan.recorded[key] = recorded
        plan.alias(sorted_key, key)
        program = Program(key, recorded.label(key), text, recorded.options, jit=config.defaults.jit, declared=False)
        plan.add(replace(program, recorded_launches=frozenset(recorded.launches)))
