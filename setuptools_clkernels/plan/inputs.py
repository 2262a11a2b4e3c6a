"""The project's files that a build reads. An sdist needs them in order to give the same wheel."""

from __future__ import annotations

from pathlib import Path

from ..runtime.text.flatten import flatten
from ..settings.config import Config
from . import patterns, recording
from .declarations import declarations
from .programs import check_size


def inputs(config: Config, *, recordings_optional: bool) -> set[Path]:
    # Excluded files too, or an sdist could lack all that some pattern matches.
    paths = {config.root / path for pattern in config.files for path in patterns.matches(config.root, pattern)}
    paths.update(recording.find(config, optional=recordings_optional))
    for declaration in declarations(config, strict=False):
        tree = declaration.tree
        if any("" in named for _, named in list(tree.walk())):  # a header is named by a macro
            check_size([declaration])
            for defines in declaration.matrix():
                flatten(tree, defines, declaration.table.settings.options)
            list(tree.walk())
        paths.update(map(Path, tree.paths.values()))
    return set(filter(Path.is_file, paths))
