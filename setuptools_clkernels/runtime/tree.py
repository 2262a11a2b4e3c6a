"""A program's files, and which of them each #include means."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from importlib.util import find_spec

from .directives import HAS_INCLUDE, HEADER_NAME, as_text, part_that_names_files, scan
from .errors import SourceError

NEXT = "next "  # before a spelling: it is from #include_next
TEXT = "program.cl"  # the name of a source that was given as text


class Tree:
    """Files by name. A spelling is what follows #include, with its quotes or brackets."""

    def __init__(self, sources: Sequence[str], texts: dict[str, str], links: dict[str, dict[str, str]]):
        self.sources = list(sources)
        self.texts = texts
        self.links = links

    def find(self, includer: str, spelling: str) -> str | None:
        return self.links.get(includer, {}).get(spelling)

    def walk(self) -> Iterator[tuple[str, list[str | None]]]:
        """Each file that might be read, in any branch of any #if, with the files that it names.

        A header that isn't there is None. One that only the compiler can work out is "".
        """
        queue = list(dict.fromkeys(self.sources))
        seen = set(queue)
        for name in queue:
            named = [self._find_readable(name, spelling) for spelling in _spellings(self.texts[name])]
            for header in named:
                if header and header not in seen:
                    seen.add(header)
                    queue.append(header)
            yield name, named

    def _find_readable(self, includer: str, spelling: str) -> str | None:
        try:
            return self.find(includer, spelling) if HEADER_NAME.fullmatch(spelling.removeprefix(NEXT)) else ""
        except SourceError:
            return ""


def _spellings(text: str) -> Iterator[str]:
    for directive in scan(part_that_names_files(text)):
        if directive.name in ("include", "include_next"):
            yield (NEXT if directive.name == "include_next" else "") + directive.argument
        elif directive.name in ("import", "embed"):
            yield directive.name
        else:
            for is_next, spelling in HAS_INCLUDE.findall(directive.argument):
                yield (NEXT if is_next else "") + spelling


class DiskTree(Tree):
    """A tree that grows as its headers are looked up on disk, in the order that compilers look."""

    def __init__(self, folders: Sequence[str], root: str | None = None) -> None:
        super().__init__([], {}, {})
        self.paths: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._root = root
        self._folders = [os.path.abspath(folder) for folder in folders]
        if (pyopencl := find_spec("pyopencl")) and pyopencl.origin:
            self._folders.append(os.path.join(os.path.dirname(pyopencl.origin), "cl"))

    @classmethod
    def of_files(cls, root: str, sources: Sequence[str], folders: Sequence[str]) -> DiskTree:
        tree = cls([os.path.join(root, folder) for folder in folders], root)
        tree.sources = [tree._add(os.path.join(root, source)) for source in sources]
        return tree

    @classmethod
    def of_text(cls, text: str, folders: Sequence[str]) -> DiskTree:
        tree = cls(folders)
        tree.sources, tree.texts = [TEXT], {TEXT: text}
        return tree

    def find(self, includer: str, spelling: str) -> str | None:
        if name := super().find(includer, spelling):
            return name
        if path := self._search(includer, spelling):
            name = self.links.setdefault(includer, {})[spelling] = self._add(path)
        return name

    def _search(self, includer: str, spelling: str) -> str | None:
        folders, own_path = self._folders, self.paths.get(includer)
        wanted = spelling.removeprefix(NEXT)[1:-1]
        beside = [os.path.dirname(own_path)] if own_path and spelling[0] == '"' else []
        if own_path and spelling.startswith(NEXT):
            holders = (at for at, folder in enumerate(folders) if own_path.startswith(folder + os.sep))
            folders = folders[next(holders, -1) + 1 :]
        path = _first_file([*beside, *folders], wanted)
        if self._root is None and not _first_file(beside, wanted) and os.path.isfile(wanted):
            # For text built at run time, some drivers look in the working directory first, and some never.
            if path and not os.path.samefile(path, wanted):
                raise SourceError(f"{wanted} is both in the working directory and in an include folder")
            return os.path.abspath(wanted)
        return path

    def _add(self, path: str) -> str:
        real = os.path.realpath(path)
        if real not in self._names:
            name = self._name(path)
            try:
                with open(path, "rb") as file:
                    self.texts[name] = as_text(file.read(), name)
            except OSError as error:
                raise SourceError(f"cannot read {path}: {error.strerror}") from None
            self._names[real], self.paths[name] = name, path
        return self._names[real]

    def _name(self, path: str) -> str:
        """Its path within the project, or else its bare name: the layout of a machine never ships."""
        path = os.path.abspath(path)
        inside = self._root and path.startswith(self._root + os.sep) and "site-packages" not in path[len(self._root) :]
        name = os.path.relpath(path, self._root).replace(os.sep, "/") if inside else os.path.basename(path)
        while name in self.texts:
            name = "other/" + name
        return name


def _first_file(folders: Sequence[str], wanted: str) -> str | None:
    return next(filter(os.path.isfile, (os.path.join(folder, wanted) for folder in folders)), None)
