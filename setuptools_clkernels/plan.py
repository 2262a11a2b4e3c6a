"""From the table and the recordings to the programs that are to be compiled, each under its key."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

from . import layout
from .config import Config, ProgramTable
from .errors import ConfigError, Error
from .launch import Launch
from .pyproject import TABLE
from .recording import file as recording
from .runtime.errors import SourceError
from .runtime.text.flatten import flatten
from .runtime.text.keys import text_key, tree_key
from .runtime.text.tree import DiskTree
from .runtime.variants import axes, label, suggest

MAX_TOTAL_SIZE = 1 << 30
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
    options: tuple[str, ...]
    launches: frozenset[Launch]
    requires: frozenset[str]
    jit: bool
    declared: bool

    def suits(self, abilities: Collection[str]) -> bool:
        return all(need in abilities for need in self.requires)


@dataclass(frozen=True)
class Declared:
    """A program of the table, with the defines and key of each variant."""

    name: str
    table: ProgramTable
    paths: list[str]
    tree: DiskTree
    variants: list[tuple[dict[str, str], str]]


@dataclass
class Plan:
    declared: list[Declared] = field(default_factory=list)
    programs: dict[str, Program] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)  # the key of a file with -D options -> its variant's
    inputs: set[Path] = field(default_factory=set)  # every file that was read
    size: int = 0

    def add(self, program: Program) -> None:
        if twin := self.programs.get(program.key):
            program = replace(
                twin,
                launches=twin.launches | program.launches,
                requires=twin.requires & program.requires if program.declared else twin.requires,
                jit=twin.jit and program.jit if program.declared else twin.jit,
            )
        self.programs[program.key] = program
        self.size += len(program.text)
        if self.size > MAX_TOTAL_SIZE:
            raise ConfigError(TABLE, f"the variants' expanded size passes the limit of {MAX_TOTAL_SIZE >> 30} GiB")


def make_plan(config: Config, *, recordings_optional: bool = False) -> Plan:
    """An editable install does without a missing or damaged recording, since it is needed to make a new one."""
    plan = Plan()
    for name, table, paths in _declarations(config):
        _declare(plan, config, name, table, paths)
    # Excluded files too, or an sdist could lack all that some pattern matches.
    plan.inputs.update(config.root / path for pattern in config.files for path in layout.matches(config.root, pattern))
    for pattern in config.recordings:
        with suppress(*[Error] * recordings_optional):
            for path in layout.find(config.root, f"{TABLE}.recordings", [pattern], advice=recording.REMEDY):
                _replay(plan, config, config.root / path)
    if not plan.programs and not config.recordings:
        raise ConfigError(TABLE, 'it declares no program. Add, say, files = ["mypkg/kernels/*.cl"], or recordings.')
    check_kernel_names(plan, [])
    return plan


def _replay(plan: Plan, config: Config, path: Path) -> None:
    plan.inputs.add(path)
    for own_key, recorded in recording.read(path).items():
        key, options, launches = plan.aliases.get(own_key, own_key), recorded.options, frozenset(recorded.launches)
        text = flatten(recorded.tree, {}, options)
        plan.add(Program(key, recorded.label(key), text, options, launches, frozenset(), config.defaults.jit, False))


def _declarations(config: Config) -> Iterator[tuple[str, ProgramTable, list[str]]]:
    root = config.root
    exclude = [pattern for pattern in config.exclude if layout.matches(root, pattern) or not _is_sdist(root)]
    excluded = {PurePosixPath(path) for path in layout.find(root, f"{TABLE}.exclude", exclude, Path.exists)}
    found: dict[str, list[str]] = {name: [] for name in config.programs}
    for path in map(PurePosixPath, layout.find(root, f"{TABLE}.files", config.files)):
        if excluded.isdisjoint([path, *path.parents]):
            found.setdefault(path.stem, []).append(str(path))
    for name, files in sorted(found.items()):
        table = config.programs.get(name) or ProgramTable(TABLE, config.defaults)
        # A file may be listed twice, to be compiled twice with other macros.
        sources = [path for one in table.sources for path in layout.find(root, f"{table.key}.sources", [one])]
        rivals = [path for path in files if path not in sources] + ([f"{table.key}.sources"] if sources else [])
        if len(rivals) > 1:
            raise ConfigError(
                f"{TABLE}.files",
                f'two programs are named "{name}": {rivals[0]} and {rivals[1]}. Rename one, or exclude it.',
            )
        if not rivals:
            hint = suggest(name, (other for other in found if found[other])) or ". Give it sources."
            raise ConfigError(table.key, f'it has no sources, and files finds no "{name}"{hint}')
        yield name, table, sources or files


def _is_sdist(root: Path) -> bool:
    """An sdist holds only the files that were read, so what they were told apart from may be absent."""
    return (root / "PKG-INFO").is_file()


def _declare(plan: Plan, config: Config, name: str, table: ProgramTable, paths: list[str]) -> None:
    settings = table.settings
    for folder in settings.include_dirs:
        if not (config.root / folder).is_dir() and not _is_sdist(config.root):
            raise ConfigError(
                table.key_of("include-dirs"), f'"{folder}" is not a folder. Paths are relative to {config.root}.'
            )
    tree = DiskTree.of_files(str(config.root), paths, settings.include_dirs)
    matrix = [
        dict(zip(settings.defines, values, strict=True)) for values in itertools.product(*settings.defines.values())
    ]
    varying = axes(matrix)
    launches, requires = frozenset(settings.local_sizes), frozenset(settings.requires)
    variants = []
    for defines in matrix:
        text = flatten(tree, defines, settings.options)
        key = text_key(text, settings.options)
        variants.append((defines, key))
        plan.add(
            Program(key, label(name, defines, varying), text, settings.options, launches, requires, settings.jit, True)
        )
        if len(paths) == 1 and not any(map(_BUILT_IN.match, defines)):
            with suppress(SourceError):
                flags = [*settings.options, *(f"-D{define}={value}" for define, value in defines.items())]
                plan.aliases[tree_key(tree, flags)] = key
    list(tree.walk())  # defines that no variant has may need headers that no variant reached
    plan.inputs.update(map(Path, tree.paths.values()))
    plan.declared.append(Declared(name, table, paths, tree, variants))


def check_kernel_names(plan: Plan, reports: Iterable[tuple[str, Sequence[Mapping[str, Any]]]]) -> None:
    """Refuse a local size for a kernel that no variant has. `reports` has the kernels of keys that were compiled."""
    compiled: dict[str, set[str]] = {}
    for key, kernels in reports:
        compiled.setdefault(key, set()).update(kernel["name"] for kernel in kernels)
    users: dict[str, tuple[set[str], list[str]]] = {}
    for declared in plan.declared:
        named = {launch.kernel for launch in declared.table.settings.local_sizes if launch.kernel}
        if named:
            _, keys = users.setdefault(declared.table.key_of("local-sizes"), (named, []))
            keys += (key for _, key in declared.variants)
    for dotted, (named, keys) in users.items():
        known = {kernel for key in keys for kernel in compiled.get(key, ())}
        texts = [plan.programs[key].text + " ".join(plan.programs[key].options) for key in keys if key not in compiled]
        for kernel in sorted(named - known):
            # Without a compiler's word, a name is surely wrong only if it is neither written nor pasted together.
            if not any("##" in text or re.search(rf"\b{re.escape(kernel)}\b", text) for text in texts):
                known.update(name for text in texts for name in recording.kernel_names(text))
                hint = suggest(kernel, known) or f". The kernels are: {', '.join(sorted(known))}."
                raise ConfigError(f"{dotted}.{kernel}", f'no kernel is named "{kernel}"{hint}')
