"""Where things are in a project: the files that a pattern names, and the package's folder."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Collection, Iterable, Iterator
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


def find(
    root: Path, key: str, patterns: Iterable[str], wanted: Callable[[Path], bool] = Path.is_file, advice: str = ""
) -> list[str]:
    """What the patterns name, in their order. One that names nothing is a mistake."""
    found = []
    for pattern in patterns:
        if not (paths := [path for path in matches(root, pattern) if wanted(root / path)]):
            raise ConfigError(key, f'"{pattern}" matches nothing{_hint(root, pattern)} {advice}'.rstrip())
        found += paths
    return list(dict.fromkeys(found))


def _hint(root: Path, pattern: str) -> str:
    if (root / pattern).is_dir():
        return f' but a folder (did you mean "{pattern.rstrip("/")}/*.cl"?)'
    if matches(root, f"src/{pattern}"):
        return f' (did you mean "src/{pattern}"?)'
    siblings = matches(root, str(PurePosixPath(pattern).parent / "*"))
    return suggest(pattern, siblings) or f". Paths are relative to {root}."


def only_package(names: Collection[str]) -> str:
    """The package that gets the bundle when the table names none."""
    tops = [name for name in names if not any(name.startswith(f"{other}.") for other in names)]
    if len(candidates := [name for name in tops if name.partition(".")[0] not in _NOT_SHIPPED] or tops) != 1:
        found = f"several: {', '.join(sorted(candidates))}" if candidates else "none"
        raise ConfigError(f"{TABLE}.package", f"name the package that gets the bundle; the project has {found}")
    return candidates[0]


def bundle_in_place(config: Config) -> Path:
    """Where the bundle goes in the source tree, worked out without a build backend."""
    root, settings = config.root, pyproject.dig(pyproject.read(config.root), "tool", "setuptools")
    if not config.package:
        listed = pyproject.dig(settings, "packages")
        if not isinstance(listed, list):
            found = {".".join(path.relative_to(root).parts): path for path in _packages_below(root, 3)}
            return found[only_package(found)] / FOLDER
    package = config.package or only_package(listed)
    folders: dict[str, str] = pyproject.dig(settings, "package-dir") or {}
    top, *below = package.split(".")
    places = [root / folders[package]] if package in folders else []
    tops = [folders.get(top), f"{folders.get('', 'src')}/{top}", top, *matches(root, f"*/{top}")]
    places += [root.joinpath(one, *below) for one in tops if one]
    if not (existing := list(filter(Path.is_dir, places))):
        raise ConfigError(f"{TABLE}.package", f'found no folder for "{package}". Correct it, or build with --out.')
    return next((place for place in existing if (place / "__init__.py").exists()), existing[0]) / FOLDER


def _packages_below(folder: Path, depth: int) -> Iterator[Path]:
    for child in sorted(folder.iterdir()) if depth else ():
        if child.is_dir() and child.name.isidentifier() and child.name not in _NOT_SHIPPED and not is_bundle(child):
            yield from [child] if (child / "__init__.py").exists() else _packages_below(child, depth - 1)


def holds_only_kernels(folder: Path) -> bool:
    """Whether a folder has kernel files or bundles, and no Python of the project's own."""
    found = False
    for place, children, files in os.walk(folder):
        if is_bundle(Path(place)):
            found, children[:] = True, []
        elif any(name.endswith(".py") for name in files):
            return False
        found = found or any(name.endswith((".cl", ".clh", ".h", ".recording")) for name in files)
    return found
