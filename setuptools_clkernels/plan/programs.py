"""Defines the plan: the programs that are to be compiled, each under its key."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace

from ..runtime.drivers.base import TARGET, Target
from ..runtime.source.includes import Sources
from ..runtime.source.tree import Tree
from ..settings.config import Launch
from ..settings.targets import family_of
from .declarations import DeclaredProgram
from .recording import HOST, RecordedProgram

TREE_FOLDER = "clkernels-tree"  # in a job's folder, for a program that has a tree


@dataclass(frozen=True)
class Program:
    """Holds one text to compile, with its defines in place."""

    key: str
    label: str
    text: str
    options: tuple[str, ...] = ()  # with the -I options of its tree
    listed_launches: frozenset[Launch] = frozenset()  # by the table
    recorded_launches: frozenset[Launch] = frozenset()
    requires: frozenset[str] = frozenset()
    jit: bool = True
    declared: bool = True
    families: frozenset[str] = frozenset([HOST])  # what it was recorded as
    tree: Tree | None = None
    dynamic: tuple[str, ...] = ()  # the defines whose values are bound at load
    # The dynamic defines that it mentions and has no value of. So it need not compile as it is.
    unlisted: tuple[str, ...] = ()
    is_probe: bool = False  # it is compiled only to learn something, and gives no binary

    @property
    def launches(self) -> frozenset[Launch]:
        return self.listed_launches | self.recorded_launches

    @property
    def all_text(self) -> str:
        """Return all the source that the compiler may read, for searching."""
        return "\n\n".join([self.text, *(self.tree.texts.values() if self.tree else ())])

    def is_wanted_for(self, target: Target) -> bool:
        return is_for(self.families, target) and self.requires.issubset(target.extensions)

    def joined(self, twin: Program) -> Program:
        """Return one program that meets the needs of two that have the same key."""
        return replace(
            self,
            listed_launches=self.listed_launches | twin.listed_launches,
            recorded_launches=self.recorded_launches | twin.recorded_launches,
            requires=self.requires & twin.requires if twin.declared else self.requires,
            jit=self.jit and twin.jit if twin.declared else self.jit,
            families=self.families | twin.families,
        )


def is_for(families: Set[str], target: Target) -> bool:
    """Return whether what was recorded as these families is compiled for a target."""
    return not families.isdisjoint([HOST, family_of(target.platform), target.identity.get(TARGET)])


@dataclass(frozen=True)
class DynamicTemplate:
    """Holds a program with dynamic defines, from which `plan/dynamic.py` takes their values out.

    A declared one has `declared` and its `defines`, and a recorded one its `sources`.
    """

    program: Program
    names: tuple[str, ...]
    flags: tuple[str, ...]  # its options, without those of a tree
    declared: DeclaredProgram | None = None
    defines: Mapping[str, str] = field(default_factory=dict)
    sources: Sources | None = None


@dataclass
class Plan:
    declared: list[DeclaredProgram] = field(default_factory=list)
    recorded: dict[str, RecordedProgram] = field(default_factory=dict)  # those not also declared
    programs: dict[str, Program] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)  # other keys that programs answer to
    templates: list[DynamicTemplate] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add(self, program: Program) -> None:
        twin = self.programs.get(program.key)
        self.programs[program.key] = twin.joined(program) if twin else program

    def alias(self, other: str | None, key: str) -> None:
        if other and other != key:
            self.aliases[other] = key
