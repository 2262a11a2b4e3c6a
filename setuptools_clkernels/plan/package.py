"""Chooses which of the project's packages gets the bundle."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from ..errors import ConfigError
from ..runtime.wording import suggest
from ..settings.config import Config
from ..settings.pyproject import TABLE, dig
from . import patterns
from .folders import is_bundle

_KEY = f"{TABLE}.package"
_NOT_SHIPPED = {"tests", "test", "docs", "doc", "examples", "benchmarks", "tools", "scripts"}
_NOT_SHIPPED |= {"build", "dist"}
_DECLARES_NAMESPACE = re.compile(rb"(?m)^[^#\n]*\b(extend_path|declare_namespace)\s*\(")


@dataclass(frozen=True)
class Packages:
    """Lists a project's packages, as its backend sees them."""

    project_name: str
    names: Collection[str]
    folder_of: Callable[[str], Path]


def choose(config: Config, packages: Packages) -> str:
    names = packages.names
    if config.package:
        if not any(f"{name}.".startswith(f"{config.package}.") for name in names):
            hint = suggest(config.package, names) or f". It has: {', '.join(names) or 'none'}."
            raise ConfigError(_KEY, f'the project has no package "{config.package}"{hint}')
        return config.package
    regular = [name for name in names if (packages.folder_of(name) / "__init__.py").exists()]
    regular = regular or list(names)
    tops = [name for name in regular if not any(name.startswith(f"{other}.") for other in regular)]
    candidates = [name for name in tops if name.partition(".")[0] not in _NOT_SHIPPED] or tops
    if len(candidates) != 1:
        found = f"several: {', '.join(sorted(candidates))}" if candidates else "none"
        raise ConfigError(_KEY, f"name the package that gets the bundle; the project has {found}")
    (package,) = candidates
    is_named_after_project = _letters(package) == _letters(packages.project_name)
    if _is_namespace(packages.folder_of(package)) and not is_named_after_project:
        raise ConfigError(
            _KEY,
            f'name the package that gets the bundle. "{package}" is a namespace, where the bundle '
            "of another distribution would overwrite this one. Name a package inside it that only "
            "this project ships.",
        )
    return package


def _is_namespace(folder: Path) -> bool:
    marker = folder / "__init__.py"
    return not marker.is_file() or bool(_DECLARES_NAMESPACE.search(marker.read_bytes()))


def _letters(name: str) -> str:
    return canonicalize_name(name).replace("-", "")


def on_disk(config: Config, pyproject: dict[str, Any]) -> Packages:
    """Return the packages that are found without a backend."""
    root, project_name = config.root, str(dig(pyproject, "project", "name") or "")
    listed = dig(pyproject, "tool", "setuptools", "packages")
    if config.package:
        listed = [config.package]
    if isinstance(listed, list):
        folders = dig(pyproject, "tool", "setuptools", "package-dir") or {}
        return Packages(project_name, listed, lambda name: _folder_of(root, name, folders))
    found = {}
    for path in _packages_below(root, 3):
        found[".".join(path.relative_to(root).parts).removeprefix("src.")] = path
    return Packages(project_name, list(found), found.__getitem__)


def _folder_of(root: Path, package: str, folders: dict[str, str]) -> Path:
    top, *below = package.split(".")
    places = [root / folders[package]] if package in folders else []
    tops = [folders.get(top), f"{folders.get('', 'src')}/{top}", top]
    tops += patterns.matches(root, f"*/{top}")
    places += [root.joinpath(one, *below) for one in tops if one]
    existing = list(filter(Path.is_dir, places))
    if not existing:
        problem = f'found no folder for "{package}". Correct it, or build with --out.'
        raise ConfigError(_KEY, problem)
    return next((folder for folder in existing if (folder / "__init__.py").exists()), existing[0])


def _packages_below(folder: Path, depth: int) -> Iterator[Path]:
    if depth == 0:
        return
    for child in sorted(folder.iterdir()):
        may_ship = child.name.isidentifier() and child.name not in _NOT_SHIPPED
        if not (may_ship and child.is_dir()) or is_bundle(child):
            continue
        if (child / "__init__.py").exists():
            yield child
        else:
            yield from _packages_below(child, depth - 1)
