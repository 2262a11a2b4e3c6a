"""Finds the files that an sdist needs to give the same wheel, and keeps private ones out."""

import ast
import os
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from .plan.planner import inputs
from .project import Project
from .runtime.source.includes import pyopencl_folders
from .runtime.wording import first_few
from .settings.config import Config

_SET_IN_HOOKS = {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"}


@dataclass(frozen=True)
class SourceFiles:
    paths: list[str]  # relative to the project's root
    warnings: list[str]


class _GitFailed(Exception):
    """Git could not say what it ignores."""


def source_files(project: Project, *, for_sdist: bool) -> SourceFiles:
    """Return the files that the table names. Unless `for_sdist`, recordings may be absent."""
    if for_sdist:
        project.prebuilt.required()  # which refuses a pattern that matches nothing
    paths = inputs(project.config, recordings_optional=not for_sdist) | project.prebuilt.files
    found = _within(project.config.root, paths)
    return found if for_sdist else SourceFiles(found.paths, [])


def files_for_record(
    project: Project, shipped: Collection[str], is_excluded: Callable[[str], bool]
) -> SourceFiles:
    """Return the files that only the commands of `record` need. No wheel may get these.

    Args:
        project: from `Project.read`.
        shipped: the paths that the sdist has anyway.
        is_excluded: says whether the backend was told to leave a path out.
    """
    root = project.config.root
    named = _within(root, named_by_commands(project.config) - {root / path for path in shipped})
    paths, warnings = set(named.paths), named.warnings

    def leave_out(private: Collection[str], why: str) -> None:
        if private:
            names = first_few(sorted(private), 12)
            warnings.append(f"the sdist lacks {names}, which `record` names but {why}")
            paths.difference_update(private)

    outside = [path for path in paths if not (root / path).resolve().is_relative_to(root)]
    leave_out(outside, "which lies behind a link out of the project")
    real = {path: (root / path).resolve().relative_to(root).as_posix() for path in paths}
    excluded = {path for path in paths if is_excluded(path) or is_excluded(real[path])}
    try:
        leave_out(_ignored_by_git(root, paths) | excluded, "the project ignores")
    except _GitFailed as error:
        remedy = "Mend that, or have your build backend include what is public."
        why = f"which may be private, as Git could not be asked: {error}. {remedy}"
        leave_out(list(paths), why)
    return SourceFiles(sorted(paths), warnings)


def named_by_commands(config: Config) -> set[Path]:
    """Return the files that the commands name, and the project's modules that those import."""
    pending = [path for words in config.record for path in _named(config.root, words)]
    found = set()
    while pending:
        path = pending.pop()
        if path not in found and os.path.isfile(path):
            found.add(path)
            if path.suffix == ".py" and path.is_relative_to(config.root):
                pending += _imported(config.root, path)
    return found


def _within(root: Path, paths: Iterable[Path]) -> SourceFiles:
    inside, warnings = [], []
    for path in sorted(paths):
        plain = Path(os.path.abspath(path))  # with a symlink, this may be another file, or none
        if any(plain.is_relative_to(folder) for folder in pyopencl_folders()):
            continue
        if plain.is_relative_to(root) and plain.exists() and plain.samefile(path):
            inside.append(plain.relative_to(root).as_posix())
        else:
            warnings.append(f"the sdist lacks {path.resolve()}, which is outside the project")
    return SourceFiles(inside, warnings)


def _ignored_by_git(root: Path, paths: Collection[str]) -> set[str]:
    """Return the paths that Git ignores, or that lead to or through something that it ignores."""
    # Git refuses a path behind a link or in a submodule, so each part is checked in its own folder.
    parts: dict[Path, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for path in paths:
        for way in (root / path, (root / path).resolve()):
            for part in (way, *way.parents):
                if root in part.parents:
                    parts[part.parent.resolve()][part.name].add(path)
    has_repository = any((folder / ".git").exists() for folder in (root, *root.parents))
    if not parts or not (has_repository or any((one / ".gitignore").exists() for one in parts)):
        return set()
    with tempfile.TemporaryDirectory() as empty:
        options = []
        # A repository that ignores the whole project is not the project's own.
        is_top = (root / ".git").exists()
        if not has_repository or (not is_top and _check_ignore(root.parent, [root.name], [])):
            if (root / "PKG-INFO").exists():  # this is an sdist, so all of it is public
                return set()
            _git(Path(empty), ["init", "--quiet"], b"")
            options = [f"--git-dir={empty}/.git", f"--work-tree={root}"]
        ignored = set()
        for folder, by_name in parts.items():
            for name in _check_ignore(folder, by_name, options):
                ignored |= by_name[name]
    return ignored


def _check_ignore(folder: Path, names: Iterable[str], options: Sequence[str]) -> list[str]:
    asked = b"".join(os.fsencode(f"./{name}\0") for name in names)
    answer = _git(folder, [*options, "check-ignore", "--stdin", "-z"], asked)
    return [os.fsdecode(name).removeprefix("./") for name in answer.split(b"\0") if name]


def _git(folder: Path, arguments: Sequence[str], asked: bytes) -> bytes:
    # In a hook, these would make Git take `folder` for the top of the checkout.
    variables = {name: os.environ[name] for name in os.environ.keys() - _SET_IN_HOOKS}
    try:
        command = ["git", *arguments]
        done = subprocess.run(command, input=asked, cwd=folder, env=variables, capture_output=True)
    except OSError as error:
        raise _GitFailed(f"cannot run git ({error.strerror})") from None
    if done.returncode not in (0, 1):  # 1 means that nothing is ignored
        raise _GitFailed(done.stderr.decode(errors="replace").strip().partition("\n")[0])
    return done.stdout


def _named(root: Path, words: Sequence[str]) -> Iterator[Path]:
    """Yield each path that a command may mean. Most of them don't exist."""
    for previous, word in zip(["", *words], words, strict=False):
        if previous == "-m":
            yield from _module_files(root, [*word.split("."), "__main__"])
        # A path may be an option's value, or stand before the name of one of pytest's tests.
        name = word.partition("=")[2] if word.startswith("-") else word.partition("::")[0]
        if os.path.isabs(name):
            continue
        path = Path(os.path.normpath(root / name))
        yield path
        if root in path.parents and os.path.isdir(path):
            yield from path.rglob("*.py")
        if "pytest" in words:
            yield from (one / "conftest.py" for one in path.parents if one.is_relative_to(root))


def _imported(root: Path, script: Path) -> Iterator[Path]:
    """Yield each file that the imports of `script` may mean, beside it or in the root."""
    try:
        tree = ast.parse(script.read_bytes())
    except (SyntaxError, ValueError):  # the command will say so
        return
    for node in ast.walk(tree):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            level, module = getattr(node, "level", 0), getattr(node, "module", None) or ""
            folders = script.parents[level - 1 : level] if level else [script.parent, root]
            for folder in folders:
                for alias in node.names:
                    yield from _module_files(folder, f"{module}.{alias.name}".strip(".").split("."))


def _module_files(folder: Path, parts: Sequence[str]) -> Iterator[Path]:
    for part in parts:
        yield folder / f"{part}.py"
        folder /= part
        yield folder / "__init__.py"
