"""Finds the files that the table's patterns name."""

import glob
import os
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath

from ..errors import ConfigError
from ..runtime.wording import suggest
from .folders import is_bundle


def matches(root: Path, pattern: str) -> list[str]:
    """Return the paths that a pattern names, relative to `root`, without a build's own copies."""
    if os.path.lexists(root / pattern):
        return [PurePosixPath(os.path.normpath(pattern)).as_posix().replace(os.sep, "/")]
    globbed = glob.glob(pattern, root_dir=root, recursive=True)
    found = [Path(os.path.normpath(path)) for path in globbed]
    return sorted({path.as_posix() for path in found if not _is_copy(root, path, pattern)})


def _is_copy(root: Path, path: Path, pattern: str) -> bool:
    return (
        (path.parts[:1] == ("build",) and not pattern.removeprefix("./").startswith("build/"))
        or ("site-packages" in path.parts and "site-packages" not in pattern)
        or (path.parent.name in ("sources", "flat") and is_bundle(root / path.parent.parent))
    )


def find(
    root: Path,
    key: str,
    patterns: Iterable[str],
    wanted: Callable[[Path], bool] = Path.is_file,
    advice: str = "",
) -> list[str]:
    """Return what the patterns name, in their order. One that names nothing is a mistake."""
    found = []
    for pattern in patterns:
        paths = [path for path in matches(root, pattern) if wanted(root / path)]
        if not paths:
            raise no_match(root, key, pattern, advice)
        found += paths
    return list(dict.fromkeys(found))


def existing(root: Path, patterns: Iterable[str]) -> list[str]:
    """Return the patterns that name something."""
    return [pattern for pattern in patterns if matches(root, pattern)]


def no_match(root: Path, key: str, pattern: str, advice: str) -> ConfigError:
    return ConfigError(key, f'"{pattern}" matches nothing{_hint(root, pattern)} {advice}'.rstrip())


def _hint(root: Path, pattern: str) -> str:
    if (root / pattern).is_dir():
        return f' but a folder (did you mean "{pattern.rstrip("/")}/*.cl"?)'
    if matches(root, f"src/{pattern}"):
        return f' (did you mean "src/{pattern}"?)'
    siblings = matches(root, str(PurePosixPath(pattern).parent / "*"))
    return suggest(pattern, siblings) or f". Paths are relative to {root}."
