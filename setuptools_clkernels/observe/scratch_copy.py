"""Copies a working folder, so that a command can run without changing the user's files."""

import os
import re
import shutil
import site
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import BuildError
from . import landlock
from .command import Command, shared_folders
from .injected import events

MAX_BYTES = 1 << 30
MAX_FILES = 20_000
_SHARE_FOR_LINKS = 16  # what links lead to may add a sixteenth of those limits
# Some CI systems keep a cache only if it lies in the project.
_CACHE_VARIABLES = ("XDG_CACHE_HOME", "CLKERNELS_COMPILERS_DIR", "PIP_CACHE_DIR", "UV_CACHE_DIR")
_SETTINGS_FOLDERS = (".config", ".local/share")  # in the home folder


@dataclass
class _Room:
    files: int
    size: int


class ScratchCopy:
    """A copy of the folder `original`, which is at `folder`.

    Environments, caches and Git's objects are large and hold no results, so they are not copied.
    What lies beside the folder, or behind a link out of it, is copied if it is small, as results
    often are. If Landlock can keep the command from writing there, the copy has links to all the
    rest, in its ancestors too. So a path such as ../data still leads where it did.
    """

    def __init__(self, command: Command, root: Path) -> None:
        """Copy the folder of `command` to a place under `root`."""
        self.original = command.folder.resolve()
        self._root = root.resolve()
        self.folder = self._counterpart(self.original)
        self._variables = {**os.environ, **command.variables}
        self._may_link, self._is_nested = landlock.is_available(), bool(command.writable)
        self._shared = shared_folders()
        caches = filter(None, map(self._variables.get, _CACHE_VARIABLES))
        self._uncopied = {self._root, *self._shared, *(_real(cache) for cache in caches)}
        self._uncopied.discard(self.original)
        self._followed: set[Path] = set()  # the links that are copied with their content
        self._protected = {self.original, *command.protected}
        try:
            self._make()
        except OSError as error:
            raise BuildError(f"cannot make a scratch copy of {self.original}: {error}") from None
        self._pattern = self._pattern_for(command.folder)

    def redirected(self, command: Command) -> Command:
        """Return a command as it runs in the copy, with the variables of the first command."""
        variables = {name: self.redirect(text) for name, text in self._variables.items()}
        variables[events.COPY] = str(self.folder)
        # The original may be a build's scratch copy itself.
        variables[events.ORIGINAL] = command.variables.get(events.ORIGINAL, str(self.original))
        if (self._root / "home").exists():
            variables |= {"HOME": str(self._root / "home"), "PYTHONUSERBASE": site.getuserbase()}
            variables["XDG_STATE_HOME"] = str(self._root / "home/.local/state")
            variables["JUPYTER_RUNTIME_DIR"] = str(self._root / "home/.jupyter-runtime")
        own = {self._root, _real(variables.get(events.BUILT, self._root))}
        program, *rest = command.arguments
        if program != sys.executable:
            program = self.redirect(program)
        return replace(
            command,
            arguments=[program, *map(self.redirect, rest)],
            folder=self.folder,
            variables=variables,
            writable=self._root,
            protected=frozenset(self._protected - own),
        )

    def redirect(self, text: str) -> str:
        """Return an argument or a variable, with its paths into the original led to the copy."""
        if os.path.isabs(text) and not self._pattern.match(text):
            # It may reach the original through a link.
            real = os.path.realpath(text)
            if self._pattern.match(real):
                text = real
        return self._pattern.sub(lambda match: str(self.folder), text)

    def _make(self) -> None:
        # Measure first, so that a refusal is quick and writes nothing.
        room = _Room(MAX_FILES, MAX_BYTES)
        entries = self._take(self.original.iterdir(), room)
        if entries is None:
            remedy = "Use a smaller folder, such as the sdist"
            if self._may_link:
                remedy += ", or move the data out of this one and leave a link, to read it by"
            raise self._too_large("", remedy)
        small = _Room(MAX_FILES // _SHARE_FOR_LINKS, MAX_BYTES // _SHARE_FOR_LINKS)
        for path in entries:  # which grows, as linked folders may have links of their own
            if path.is_symlink():
                entries += self._follow(path, small if self._may_link else room)
        if self.original.parent not in self._shared:
            with suppress(OSError):
                entries += self._take(_beside(self.original), small) or []

        self.folder.mkdir(parents=True)
        for path in entries:
            self._copy(path)
        if self._may_link:
            for folder in (self.original, *self.original.parents):
                # What lies directly in a temporary folder stays writable, so no link leads to it.
                if folder == self.original or folder.parent not in self._shared:
                    for path in set(_beside(folder)) - set(entries):
                        self._link(path, self._counterpart(path))
                        self._protected |= {_real(path)} - self._shared
            self._make_home()

    def _make_home(self) -> None:
        """Make a home folder that can be written, and that lacks the libraries' hidden caches."""
        real = _real(self._variables.get("HOME") or Path.home())
        if real.is_relative_to(self.original):  # and so has been copied
            return
        self._protected |= {real} - self._shared
        for name in ("", *_SETTINGS_FOLDERS):
            folder = self._root / "home" / name
            folder.mkdir(parents=True)
            with suppress(OSError):
                for path in (real / name).iterdir():
                    if not (path.name.startswith(".") and os.path.isdir(path)):
                        self._link(path, folder / path.name)

    def _too_large(self, detail: str, remedy: str) -> BuildError:
        return BuildError(
            f"the command must run in a scratch copy of {self.original}, which holds more than "
            f"{MAX_BYTES >> 20} MiB or {MAX_FILES:,} files{detail}. {remedy}."
        )

    def _pattern_for(self, given: Path) -> re.Pattern[str]:
        """Return a pattern for the original's path, unless an uncopied folder's name follows it."""
        names = {str(self.original), os.path.abspath(given)}
        by_shell = os.environ.get("PWD", "")  # which keeps the links that led here
        if os.path.isabs(by_shell) and _real(by_shell) == self.original:
            names.add(by_shell)
        start = r"(?:(?<![\w./\\~-])|(?<=(?<![^\s])-\w))"  # of a path, or after an option like -I
        end = r"""(?![^/\\\s"':;,])"""
        is_copied = ""
        for folder in self._uncopied:
            if self.original in folder.parents:
                is_copied += rf"(?![/\\]{re.escape(str(folder.relative_to(self.original)))}{end})"
        alternatives = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        return re.compile(f"{start}(?:{alternatives}){end}{is_copied}")

    def _walk(self, paths: Iterable[Path]) -> Iterator[Path]:
        """Yield paths and what is in them, but nothing within a link or an uncopied folder."""
        for path in paths:
            if not path.is_symlink() and not _is_worth_copying(path):
                self._uncopied.add(path)
            yield path
            if not self._stays_a_link(path) and path.is_dir():
                with suppress(FileNotFoundError):  # another process has just removed it
                    yield from self._walk(path.iterdir())

    def _stays_a_link(self, path: Path) -> bool:
        return path in self._uncopied or (path.is_symlink() and path not in self._followed)

    def _take(self, paths: Iterable[Path], room: _Room) -> list[Path] | None:
        """Return paths with what is in them, and count that against `room`. None if it is over."""
        taken, size = [], 0
        for path in self._walk(paths):
            taken.append(path)
            if not self._stays_a_link(path) and path.is_file():
                with suppress(FileNotFoundError):
                    size += path.stat().st_size
            if len(taken) > room.files or size > room.size:
                return None
        room.files, room.size = room.files - len(taken), room.size - size
        return taken

    def _follow(self, link: Path, room: _Room) -> list[Path]:
        """Have a link out of the folder copied with its content, if that fits, and return that."""
        target = _real(link)
        is_loop = any(_real(parent).is_relative_to(target) for parent in link.parents)
        if is_loop or self._has_counterpart(target) or target in self._uncopied:
            return []
        if not _is_worth_copying(target):
            return []
        self._followed.add(link)
        taken = self._take([link], room)
        if taken:
            return taken[1:]
        self._followed.remove(link)
        if not self._may_link:
            raise self._too_large(
                f" with what {link} leads to",
                "This system can't keep a command from writing through a link, as Linux 6.2 and "
                "later can. Remove the link, and give the command the data's absolute path",
            )
        return []

    def _copy(self, path: Path) -> None:
        if self._stays_a_link(path):
            target = _real(path)
            # The copy's own files, a device such as /dev/null and a temporary folder are no data.
            named = target if self._is_nested else path  # but the user's own link to one is
            is_shared = named in self._shared or target.parent == Path("/dev")
            is_data = not (is_shared or self._has_counterpart(target))
            if is_data:
                self._protected.add(target)
            if self._may_link or not is_data or _is_environment(target):
                self._link(path, self._counterpart(path))
        elif path.is_dir():
            self._counterpart(path).mkdir()
        else:
            with suppress(FileNotFoundError):
                shutil.copy2(path, self._counterpart(path))  # with its date, which `make` reads

    def _link(self, path: Path, link: Path) -> None:
        target = _real(path)
        if self._has_counterpart(target):
            target = self._counterpart(target)
        with suppress(OSError):  # it has been copied, or Windows lets this user make no links
            link.symlink_to(target, os.path.isdir(path))

    def _has_counterpart(self, real: Path) -> bool:
        is_copied = real.is_relative_to(self.original) and real not in self._uncopied
        return is_copied or real in self.original.parents

    def _counterpart(self, path: Path) -> Path:
        return self._root.joinpath("files", *path.parts[1:])


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve would fail on a loop of links


def _beside(folder: Path) -> Sequence[Path]:
    try:
        return [path for path in folder.parent.iterdir() if path != folder]
    except PermissionError:
        return []


def _is_environment(path: Path) -> bool:
    marks = (path / "pyvenv.cfg", path / "conda-meta")
    return path.name == "node_modules" or any(map(os.path.exists, marks))


def _is_worth_copying(path: Path) -> bool:
    if not os.access(path, os.R_OK):
        return False
    if not path.is_dir():
        return path.is_file()  # and not a socket or a pipe
    is_git_store = ".git" in path.parts and path.name in ("objects", "lfs")
    return os.access(path, os.X_OK) and not (is_git_store or _is_environment(path))
