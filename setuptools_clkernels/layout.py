"""Where things are in a project: the files that a pattern names, and the package's folder."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath

from . import pyproject
from .config import Config
from .errors import ConfigError
from .pyproject import TABLE
from .runtime.api import FOLDER
from .runtime.manifest import GENERATOR, MANIFEST
from .runtime.variants import suggest

# The last lines of a bundle's __init__.py. They tell a bundle even when its manifest is damaged.
SIGNATURE = f"# Written by {GENERATOR}, which replaces this whole folder at every build."
_NOT_SHIPPED = {"tests", "test", "docs", "doc", "examples", "benchmarks", "tools", "scripts", "build", "dist"}


def is_bundle(folder: Path) -> bool:
    for name, mark in ((MANIFEST, f'"generator": "{GENERATOR}"'), ("__init__.py", SIGNATURE)):
        if (folder / name).is_file() and mark.encode() in (folder / name).read_bytes():
            return True
    return False


def matches(root: Path, pattern: str) -> list[str]:
    """The paths that a pattern names, relative to `root`. A wildcard never finds a build's own copies."""
    if os.path.lexists(root / pattern):
        return [PurePosixPath(os.path.normpath(pattern)).as_posix().replace(os.sep, "/")]
    found = (Path(os.path.normpath(path)) for path in glob.glob(pattern, root_dir=root, recursive=True))
    return sorted({path.as_posix() for path in found if not _is_copy(root, path, pattern)})


def _is_copy(root: Path, path: Path, pattern: str) -> bool:
    return (
        (path.parts[:1] == ("build",) and not pattern.removeprefix("./").startswith("build/"))
        or ("site-packages" in path.parts and "site-packages" not in pattern)
        or (path.parent.name == "sources" and is_bundle(root / path.parent.parent))
    )


def find(root: Path, key: str, patterns: Iterable[str], wanted: Callable[[Path], bool] = Path.is_file) -> list[str]:
    """What the patterns name, in their order. One that names nothing is a mistake."""
    found = []
    for pattern in patterns:
        if not (paths := [path for path in matches(root, pattern) if wanted(root / path)]):
            raise ConfigError(key, f'"{pattern}" matches nothing{_hint(root, pattern)}')
        found += paths
    return list(dict.fromkeys(found))


def _hint(root: Path, pattern: str) -> str:
    if (root / pattern).is_dir():
        return f' but a folder (did you mean "{pattern.rstrip("/")}/*.cl"?)'
    if matches(root, f"src/{pattern}"):
        return f' (did you mean "src/{pattern}"?)'
    siblings = matches(root, str(PurePosixPath(pattern).parent / "*"))
    return suggest(pattern, siblings) or f". Paths are relative to {root}."


def only_package(names: Iterable[str]) -> str:
    """The package that gets the bundle when the table names none."""
    names = set(names)
    tops = {name for name in names if name.rpartition(".")[0] not in names}
    if len(candidates := (tops - _NOT_SHIPPED) or tops) != 1:
        found = f"several: {', '.join(sorted(candidates))}" if candidates else "none"
        raise ConfigError(f"{TABLE}.package", f"name the package that gets the bundle; the project has {found}")
    return candidates.pop()


def bundle_in_place(config: Config) -> Path:
    """Where the bundle goes in the source tree, worked out without a build backend."""
    root = config.root
    folders: dict[str, str] = pyproject.dig(pyproject.read(root), "tool", "setuptools", "package-dir") or {}
    bases = [root / base for base in (folders.get(""), "src", ".") if base]
    # The bundle's `__init__.py` makes a folder of prebuilt binaries look like a package.
    package = config.package or only_package(
        path.parent.name for base in bases for path in base.glob("*/__init__.py") if not is_bundle(path.parent)
    )
    top, *below = package.split(".")
    places = [root / folders[top]] if top in folders else []
    places += [base / top for base in bases] + [root / path for path in matches(root, f"*/{top}")]
    existing = [place.joinpath(*below) for place in places if place.joinpath(*below).is_dir()]
    if not existing:
        raise ConfigError(f"{TABLE}.package", f'found no folder for "{package}". Correct it, or use --out.')
    return next((place for place in existing if (place / "__init__.py").exists()), existing[0]) / FOLDER
