"""Puts a bundle on disk, whole or not at all, and deletes only what an earlier build wrote."""

import json
import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePosixPath

from ..compiler.process.workspace import Workspace
from ..errors import BuildError
from ..plan.folders import is_bundle
from ..runtime.manifest import MANIFEST

_GIT_FILES = {".gitignore": b"*\n", ".gitattributes": b"* -text\n"}
# A file whose name has a checksum in it is ours, even if a damaged manifest can't say so.
_HASHED = r"(sources|flat)/[0-9a-f]{16}-[^/]*|binaries/[^/]*-[0-9a-f]{16}-[0-9a-f]{12}\.\w+"


def check_replaceable(folder: Path) -> None:
    """Raise BuildError unless `folder` is absent, empty or a bundle."""
    if is_bundle(Path(os.path.realpath(folder)).parent):
        raise BuildError(f"{folder} would be inside another bundle. Name another folder.")
    try:
        is_empty = not set(os.listdir(folder)) - {"__pycache__"}
    except FileNotFoundError:
        return
    except NotADirectoryError:
        is_empty = False
    except OSError as error:  # such as a loop of links
        raise BuildError(f"cannot write the bundle {folder}: {error.strerror}") from None
    if not is_empty and not is_bundle(folder):
        remedy = "Move it, or name another folder."
        raise BuildError(f"{folder} exists and is not a bundle, so it is left alone. {remedy}")


def write(workspace: Workspace, folder: Path, files: Mapping[str, bytes]) -> list[str]:
    """Write the files beside `folder`, and swap the two. Return the user's files that it keeps."""
    folder = Path(os.path.realpath(folder))
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        staging = workspace.temporary_folder(folder.parent)
        new, old = staging / "new", staging / "old"
        write_files(new, files)
        kept = list(_foreign(folder, _written_earlier(folder, files))) if folder.exists() else []
        for name in kept:
            _carry_over(folder / name, new / name)
        try:
            if folder.exists():
                folder.rename(old)
            new.rename(folder)
        finally:
            if old.exists() and not folder.exists():
                old.rename(folder)
    except OSError as error:
        raise BuildError(f"cannot write the bundle {folder}: {error.strerror or error}") from None
    return kept


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _written_earlier(folder: Path, new_files: Mapping[str, bytes]) -> set[str]:
    """Return the paths of the files that a build wrote in `folder`."""
    try:
        return {MANIFEST, *json.loads((folder / MANIFEST).read_bytes())["files"]}
    except (FileNotFoundError, KeyError, ValueError, TypeError):
        pass  # it is damaged, or of a release before 0.4

    # Without that list, a file that may be the user's is kept.
    ours = {"report.json", "texts.json", *new_files} - _GIT_FILES.keys()
    for path in filter(Path.is_file, folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        is_git_file = name in _GIT_FILES and path.read_bytes() == _GIT_FILES[name]
        if is_git_file or re.fullmatch(_HASHED, name):
            ours.add(name)
    return ours


def _foreign(bundle: Path, ours: Collection[str]) -> Iterator[str]:
    """Yield the files, links and whole folders in `bundle` that no build wrote."""
    our_folders = {str(parent) for name in ours for parent in PurePosixPath(name).parents}
    our_folders |= {"sources", "binaries"}  # which old releases made even if they were empty
    pending = [bundle]
    while pending:
        for path in sorted(pending.pop().iterdir()):
            name = path.relative_to(bundle).as_posix()
            if path.is_dir() and not path.is_symlink():
                if name in our_folders or path.name == "__pycache__":
                    pending.append(path)
                else:
                    yield name
            elif name not in ours and not path.match("__pycache__/*.pyc"):
                yield name


def _carry_over(source: Path, target: Path) -> None:
    """Put a user's file or folder in the new bundle, leaving it in the old one until the swap."""
    if source.is_dir() and not source.is_symlink() and not target.is_file():
        target.mkdir(parents=True, exist_ok=True)
        for child in source.iterdir():
            _carry_over(child, target / child.name)
        shutil.copystat(source, target)
    elif os.path.lexists(target):
        raise BuildError(f"{source} is not the build's, but the bundle needs its name. Move it.")
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(source, target, follow_symlinks=False)  # a process may have it open
        except (OSError, NotImplementedError):  # some file systems have no hard links
            shutil.copy2(source, target, follow_symlinks=False)
