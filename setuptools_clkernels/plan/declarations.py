"""Finds the programs that the table declares, and the files of each."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

from ..errors import ConfigError
from ..runtime.declared import axes
from ..runtime.errors import SourceError
from ..runtime.source.assemble import Assembled, assemble
from ..runtime.source.directives import code_of, words_used
from ..runtime.source.disk import DiskSources
from ..runtime.source.keys import is_plain, sort_defines, sources_key
from ..runtime.source.limits import check_key_covers_all
from ..runtime.wording import suggest
from ..settings.config import Config, ProgramTable
from ..settings.pyproject import TABLE
from . import patterns

# A driver's own header may define these names. It is read after a -D and before a #define, so for
# them the two differ.
_BUILT_IN = re.compile(
    r"[_a-z]|(M|FLT|DBL|HALF|FP|CHAR|CLK?|ATOMIC)_|HUGE_VAL|\w*_(MAX|MIN)$"
    r"|(MAXFLOAT|INFINITY|NAN|NULL)$"
)


@dataclass(frozen=True)
class DeclaredProgram:
    """A program of the table, with its files read."""

    name: str
    table: ProgramTable
    paths: list[str]
    sources: DiskSources
    # The defines and the key of each variant, which the planner fills in.
    variants: list[tuple[dict[str, str], str]] = field(default_factory=list)

    @cached_property
    def assembled(self) -> Assembled:
        return assemble(self.sources, self.matrix(), self.table.settings.options)

    def matrix(self) -> list[dict[str, str]]:
        """Return the defines of each variant."""
        defines = self.table.settings.defines
        combinations = itertools.product(*defines.values())
        return [dict(zip(defines, values, strict=True)) for values in combinations]

    @cached_property
    def axes(self) -> list[str]:
        """Return the defines that tell its variants apart."""
        return list(axes(self.matrix()))

    @cached_property
    def dynamic_defines_in_files(self) -> list[str]:
        code = "\n".join(map(code_of, self.sources.texts.values()))
        return words_used(code, self.table.settings.dynamic_defines)

    def key_as_options(self, defines: Mapping[str, str]) -> str | None:
        """Return the key of its own file with `defines` as -D options, if that means the same."""
        flags = [f"-D{define}={value}" for define, value in defines.items()]
        if any(map(_BUILT_IN.match, defines)) or not all(map(is_plain, flags)) or not self._has_key:
            return None
        return sources_key(self.sources, sort_defines([*self.table.settings.options, *flags]))

    @cached_property
    def _has_key(self) -> bool:
        defines = self.table.settings.defines
        macros = [f"-D{name}={value}" for name in defines for value in defines[name]]
        try:
            check_key_covers_all(self.sources, [*self.table.settings.options, *macros])
        except SourceError:
            return False
        return len(self.paths) == 1


def declarations(config: Config, *, strict: bool = True) -> Iterator[DeclaredProgram]:
    """Yield each program. Unless `strict`, files that the build is yet to write may be missing."""
    root = config.root
    # An sdist holds only the files that were read, and no excluded ones.
    is_sdist = (root / "PKG-INFO").is_file()

    def find(
        key: str, listed: Sequence[str], wanted: Callable[[Path], bool], must_match: bool
    ) -> list[str]:
        listed = listed if must_match else patterns.existing(root, listed)
        return patterns.find(root, key, listed, wanted)

    exclude = find(f"{TABLE}.exclude", config.exclude, Path.exists, strict and not is_sdist)
    excluded = set(map(PurePosixPath, exclude))
    found: dict[str, list[str]] = {name: [] for name in config.programs}
    for path in map(PurePosixPath, find(f"{TABLE}.files", config.files, Path.is_file, strict)):
        if excluded.isdisjoint([path, *path.parents]):
            found.setdefault(path.stem, []).append(str(path))
    for name, files in sorted(found.items()):
        table = config.programs.get(name) or ProgramTable(TABLE, config.defaults)
        # A file may be listed twice, to be compiled twice with other macros.
        sources = []
        for pattern in table.sources:
            sources += find(f"{table.key}.sources", [pattern], Path.is_file, strict)
        rivals = [path for path in files if path not in sources]
        if sources:
            rivals.append(f"{table.key}.sources")
        if strict and len(rivals) > 1:
            problem = f'two programs are named "{name}": {rivals[0]} and {rivals[1]}'
            raise ConfigError(f"{TABLE}.files", f"{problem}. Rename one, or exclude it.")
        if strict and not rivals:
            hint = suggest(name, (other for other in found if found[other])) or ". Give it sources."
            raise ConfigError(table.key, f'it has no sources, and files finds no "{name}"{hint}')
        for folder in table.settings.include_dirs:
            if strict and not is_sdist and not (root / folder).is_dir():
                problem = f'"{folder}" is not a folder. Paths are relative to {root}.'
                raise ConfigError(table.key_of("include-dirs"), problem)
        paths = sources or files
        if paths:
            on_disk = DiskSources.of_files(str(root), paths, table.settings.include_dirs)
            yield DeclaredProgram(name, table, paths, on_disk)
