"""A program's files, and which of them each #include means."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from importlib.util import find_spec

from ..errors import SourceError
from .directives import HAS_INCLUDE, HEADER_NAME, as_text, check_size, is_once, part_that_names_files, scan, searchable

NEXT = "next "  # before a spelling: it is from #include_next
TEXT = "program.cl"  # the name of a source that was given as text

_NAME_AS_ARGUMENT = re.compile(rf"\w\s*\(\s*({HEADER_NAME.pattern})\s*\)")
_CONDITION_WITH_A_NAME = re.compile(r'#[ \t]*(?:el)?if\b.*\(\s*["<]')


class Tree:
    """Files by name. A spelling is what follows #include, with its quotes or brackets."""

    def __init__(self, sources: Sequence[str], texts: dict[str, str], links: dict[str, dict[str, str]]):
        self.sources = list(sources)
        self.texts = texts
        self.links = links
        self.missing: set[str] = set()  # where `flatten` met a header that is surely needed and wasn't found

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
            asked = [self._find_readable(name, spelling) for spelling in _asked_of_macros(self.texts[name])]
            for header in named + asked:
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
        elif not (directive.name == "define" and HAS_INCLUDE.match(directive.argument)):
            for is_next, spelling in HAS_INCLUDE.findall(directive.argument):
                yield (NEXT if is_next else "") + spelling


def _asked_of_macros(text: str) -> Iterator[str]:
    """The names that conditions pass to macros, any of which may be an alias of __has_include."""
    if _CONDITION_WITH_A_NAME.search(searchable(text)):
        for directive in scan(text):
            if directive.name in ("if", "elif"):
                yield from _NAME_AS_ARGUMENT.findall(HAS_INCLUDE.sub("", directive.argument))


class DiskTree(Tree):
    """A tree that grows as its headers are looked up on disk, in the order that compilers look."""

    def __init__(self, folders: Sequence[str], root: str | None = None) -> None:
        super().__init__([], {}, {})
        self.paths: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._root = root
        # Compilers drop a folder that is named again, which #include_next can tell.
        self._folders = list({os.path.realpath(one): os.path.abspath(one) for one in folders}.values())
        self._found_in: dict[str, int] = {}

    @classmethod
    def of_files(cls, root: str, sources: Sequence[str], folders: Sequence[str]) -> DiskTree:
        tree = cls([*(os.path.join(root, folder) for folder in folders), *pyopencl_folders()], root)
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
        own_path, wanted = self.paths.get(includer), spelling.removeprefix(NEXT)[1:-1]
        if (
            own_path
            and spelling[0] == '"'
            and os.path.isfile(beside := os.path.join(os.path.dirname(own_path), wanted))
        ):
            return beside
        start = self._found_in.get(own_path or "", -1) + 1 if spelling.startswith(NEXT) else 0
        places = enumerate((os.path.join(folder, wanted) for folder in self._folders[start:]), start)
        number, path = next((place for place in places if os.path.isfile(place[1])), (-1, None))
        if path:
            self._found_in.setdefault(path, number)
        if self._root is None and os.path.isfile(wanted):
            # For text built at run time, some drivers look in the working directory first, and some never.
            if spelling.startswith(NEXT) or (path and not os.path.samefile(path, wanted)):
                raise SourceError(f"{wanted} is both in the working directory and in an include folder")
            return os.path.abspath(wanted)
        return path

    def _add(self, path: str) -> str:
        real = os.path.realpath(path)
        if real not in self._names:
            name = self._name(path)
            try:
                with open(path, "rb") as file:
                    check_size(os.fstat(file.fileno()).st_size, name)
                    text = as_text(file.read(), name)
                twin = self._hard_link(path, text)
            except OSError as error:
                raise SourceError(f"cannot read {path}: {error.strerror}") from None
            self._names[real] = twin or name
            if not twin:
                self.texts[name], self.paths[name] = text, path
        return self._names[real]

    def _hard_link(self, path: str, text: str) -> str | None:
        """Another name of this file, if it has #pragma once, for which hard links are one file."""
        for name, other in self.paths.items():
            if self.texts[name] == text and os.path.samefile(path, other) and any(map(is_once, scan(text))):
                return name
        return None

    def _name(self, path: str) -> str:
        """Its path within the project, or else its bare name: the layout of a machine never ships."""
        path = os.path.abspath(path)
        inside = self._root and path.startswith(self._root + os.sep) and "site-packages" not in path[len(self._root) :]
        name = os.path.relpath(path, self._root).replace(os.sep, "/") if inside else os.path.basename(path)
        while name in self.texts:
            name = "other/" + name
        return name


def pyopencl_folders() -> list[str]:
    """The folder of headers that pyopencl adds to every build, if it is installed."""
    spec = find_spec("pyopencl")
    return [os.path.join(os.path.dirname(spec.origin), "cl")] if spec and spec.origin else []
