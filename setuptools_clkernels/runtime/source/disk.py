"""Reads a program's files from disk, and finds which of them each plain #include means."""

import os
from collections.abc import Sequence

from ..errors import SourceError
from .directives import as_text, check_size
from .includes import NEXT, TEXT, AmbiguousInclude, Sources, pyopencl_folders


class DiskSources(Sources):
    """Adds headers as they are looked up on disk, in the order that clang looks.

    What an #include means also depends on the route to its file: a link gives the file other
    neighbours, and #include_next goes on from the folder that the file was found in. `find` raises
    AmbiguousInclude if two routes disagree.
    """

    def __init__(self, folders: Sequence[str], root: str | None = None) -> None:
        super().__init__([], {}, {})
        self.root = root  # of the project; None for text that is built at run time
        self.main_paths: list[str] = []
        self.paths: dict[str, str] = {}  # by name
        self.spelled: set[str] = set()  # every path by which a file was reached
        self._names: dict[tuple[int, int] | str, str] = {}  # by the identity of a file on disk
        # For each file, its routes: a folder, and the index at which #include_next resumes.
        self._routes: dict[str, dict[tuple[str, int | None], str]] = {}
        self._asked: dict[str, dict[str, str | None]] = {}  # `links`, and the missing headers
        self._searches_working_directory = True
        first: dict[str, str] = {}
        for folder in folders:  # compilers drop a repeated folder, which #include_next can tell
            first.setdefault(os.path.realpath(folder), folder)
        self.folders = list(first.values())

    @classmethod
    def of_files(cls, root: str, main: Sequence[str], folders: Sequence[str]) -> "DiskSources":
        """Read the files of a declared program. Paths are relative to `root`."""
        found = cls([*(os.path.join(root, one) for one in folders), *pyopencl_folders()], root)
        found.main_paths = [os.path.join(root, path) for path in main]
        found.main = [found._add(path, None) for path in found.main_paths]
        return found

    @classmethod
    def of_text(
        cls, text: str, folders: Sequence[str], searches_working_directory: bool = True
    ) -> "DiskSources":
        """Take text that is built at run time, by a driver that may search the working folder."""
        found = cls(folders)
        found.main, found.texts, found._routes = [TEXT], {TEXT: text}, {TEXT: {("", None): ""}}
        found._searches_working_directory = searches_working_directory
        return found

    def find(self, includer: str, spelling: str) -> str | None:
        asked = self._asked.setdefault(includer, {})
        if spelling not in asked:
            routes = list(self._routes[includer].items())
            found = {self._follow(folder, resume, spelling) for (_, resume), folder in routes}
            if len(found) > 1:
                raise _ambiguity(includer, spelling)
            asked[spelling] = header = found.pop()
            if header:
                self.links.setdefault(includer, {})[spelling] = header
        return asked[spelling]

    def read(self, path: str) -> str:
        """Read a file into `texts`, and return its name. Links to one file share a name."""
        try:
            with open(path, "rb") as file:
                status = os.fstat(file.fileno())
                # Some network file systems have no inode numbers.
                identity = (status.st_dev, status.st_ino) if status.st_ino else path
                if identity not in self._names:
                    name = self._new_name(path)
                    check_size(status.st_size, name)
                    self.texts[name] = as_text(file.read(), name)
                    self._names[identity], self.paths[name] = name, path
        except OSError as error:
            raise SourceError(f"cannot read {path}: {error.strerror}") from None
        self.spelled.add(path)
        return self._names[identity]

    def _follow(self, own_folder: str, resume: int | None, spelling: str) -> str | None:
        wanted = spelling.removeprefix(NEXT)[1:-1]
        if os.path.isabs(wanted):
            return self._add(wanted, None) if os.path.isfile(wanted) else None
        start = resume if spelling.startswith(NEXT) else None
        is_quoted = start is None and spelling.endswith('"')
        if own_folder and is_quoted and os.path.isfile(os.path.join(own_folder, wanted)):
            return self._add(os.path.join(own_folder, wanted), resume)
        path, after = None, 0
        for index in range(start or 0, len(self.folders)):
            if _holds(self.folders[index], wanted):
                path, after = os.path.join(self.folders[index], wanted), index + 1
                break
        if self.root is None and os.path.isfile(wanted):
            # Some drivers look in the working directory first, and some hardly ever.
            if spelling.startswith(NEXT) or (path and not os.path.samefile(path, wanted)):
                raise SourceError(
                    f"{wanted} is both in the working directory and in an include folder"
                )
            if not (path or self._searches_working_directory or (is_quoted and not own_folder)):
                raise SourceError(
                    f"{wanted} is only in the working directory, where this driver may not look"
                )
            in_working_directory = self._add(os.path.abspath(wanted), 0)
            return self._add(path, after) if path else in_working_directory
        return self._add(path, after) if path else None

    def _add(self, path: str, resume: int | None) -> str:
        """Read a file, and check that a new route to it changes none of its #include lines."""
        name, folder = self.read(path), os.path.dirname(path)
        routes, route = self._routes.setdefault(name, {}), (os.path.realpath(folder), resume)
        if route not in routes:
            routes[route] = folder
            try:
                for spelling, header in list(self._asked.get(name, {}).items()):
                    if self._follow(folder, resume, spelling) != header:
                        raise _ambiguity(name, spelling)
            except SourceError:
                del routes[route]  # so that this route is refused again
                raise
        return name

    def _new_name(self, path: str) -> str:
        """Name a file by its path in the project, or else by its last part, so no path ships."""
        path = os.path.abspath(path)
        inside = path.removeprefix(os.path.join(self.root, "")) if self.root else path
        is_outside = inside == path or "site-packages" in inside
        name = os.path.basename(path) if is_outside else inside.replace(os.sep, "/")
        while name in self.texts:
            name = "other/" + name
        return name


def _holds(folder: str, header: str) -> bool:
    for quote in "\"'":
        if quote in folder and os.path.isfile(os.path.join(folder.replace(quote, ""), header)):
            raise SourceError(
                f"{header} is in {folder}, and drivers differ on quotes around an -I folder"
            )
    return os.path.isfile(os.path.join(folder, header))


def _ambiguity(name: str, spelling: str) -> AmbiguousInclude:
    return AmbiguousInclude(
        f"{name} is reached in two ways, through a link or from two folders, and the header "
        f"{spelling.removeprefix(NEXT)} that it names is another file in each"
    )
