"""Finds the files that go into the tree of a program that is not ordinary."""

import glob
import os
import posixpath
import re

from ..errors import SourceError
from .directives import HEADER_NAME, scan, without_literals, words_used
from .disk import DiskSources
from .tree import Tree, header_names

_MAX_FILES = 5000  # in a tree; a link to a parent folder can give a file countless paths
# A call with a plain header's name, or a test of whether a macro is defined.
PLAIN_CALL = re.compile(rf"\w+\s*\(\s*({HEADER_NAME.pattern})\s*\)|defined[\s(]+\w+")
_COMPOSES = re.compile(r"#|\).*<[^<> ]+>")  # a macro that uses # or ##, or has <...> in its body
_MAIN = "clkernels-main.cl"  # the name of a main file in its top folder


class TreeCollector:
    """Gathers the files whose names occur in a program's directives or in its defines.

    A name that a macro holds may be used in any file, so it is looked for in every folder so far.
    That may find a few files too many. An #include of one that it misses is a compile error.
    """

    def __init__(self, sources: DiskSources, macros: str) -> None:
        self.sources = sources
        self.include_folders = {f"include-{n}": path for n, path in enumerate(sources.folders)}
        self.folders = dict(self.include_folders)  # on disk, by their paths in the tree
        self.paths: dict[str, str] = {}  # as in a Tree
        self._tried: dict[str, str | None] = {}  # the real file at each path of the tree
        self._names: set[str] = set()  # those that macros hold or conditions ask about
        self._words: set[str] = set()  # from which macros may compose a name
        self._composes_names = self._has_computed_include = False
        self._queue: list[tuple[str, str]] = [("", macros)]  # folders in the tree, and texts

    def tree(self) -> Tree:
        main = []
        for number, path in enumerate(self.sources.main_paths):
            self.folders[f"source-{number}"] = os.path.dirname(path)
            main.append(f"source-{number}/{_MAIN}")
            self._add(main[-1], path)
        while self._queue:
            while self._queue:
                self._read(*self._queue.pop())
            for folder in list(self.folders):
                for name in sorted(self._names):
                    self._try(folder, name, is_guess=True)
            if self._composes_names and self._has_computed_include:
                self._try_composed_names()

        # Deepen each top folder, so that no ".." leads out of it.
        depth = max(path.split("/").count("..") for path in self.paths)

        def deepened(path: str) -> str:
            top, *rest = path.split("/")
            return "/".join([top, *["_"] * depth, *rest])

        paths = {deepened(path): name for path, name in sorted(self.paths.items())}
        folders = [deepened(folder) for folder in self.include_folders]
        return Tree([deepened(path) for path in main], folders, paths, self.sources.texts)

    def _read(self, own_folder: str, text: str) -> None:
        for directive in scan(text):
            argument = directive.argument
            is_include = directive.name in ("include", "include_next", "import")
            if is_include and HEADER_NAME.fullmatch(argument):
                for folder in (own_folder, *self.include_folders):
                    self._try(folder, argument[1:-1], is_guess=False)
            elif not (directive.name in ("error", "warning", "line") or directive.name.isdigit()):
                self._names.update(header_names(argument))
                self._words.update(re.findall(r"[\w./+-]+", argument), re.findall(r"\w+", argument))
                asks_by_macro = "__has_include" in PLAIN_CALL.sub("", argument)
                self._has_computed_include |= is_include or asks_by_macro
                if directive.name == "define" and _COMPOSES.search(without_literals(argument)):
                    self._composes_names = True

    def _try_composed_names(self) -> None:
        """Follow such as `#include STRING(FOLDER/name.h)`, by names whose words all occur."""
        queue = list(self.folders)
        for folder in queue:
            on_disk = self.folders[folder]
            entries = glob.glob("*", root_dir=on_disk)
            known = set(words_used(" ## ".join(self._words), re.findall(r"\w+", " ".join(entries))))
            names = [one for one in entries if known.issuperset(re.findall(r"\w+", one))]
            names += [word for word in self._words if re.search(r"\./\w|^/\w", word)]
            for name in sorted(names):
                self._try(folder, name, is_guess=True)
                path, inner = os.path.join(on_disk, name), _normal(f"{folder}/{name}")
                beside = (self.folders[one] for one in queue if _top(one) == _top(folder))
                is_folder = os.path.isdir(path) and not os.path.isabs(name)
                if is_folder and os.path.realpath(path) not in map(os.path.realpath, beside):
                    self.folders[inner] = path
                    queue.append(inner)

    def _try(self, folder: str, name: str, is_guess: bool) -> None:
        """Add the file that `name` means in a folder of the tree, if there is one."""
        on_disk = os.path.join(self.folders[folder], name)
        if os.path.isabs(name):
            is_folder = name.count("/") > 1 and os.path.isdir(name)  # `(a)/tmp` is a division
            if (os.path.isfile(name) or is_folder) and (self._has_computed_include or not is_guess):
                raise SourceError(
                    f"{name} is named by an absolute path, which users' machines lack. "
                    "Put its folder in include-dirs."
                )
            return
        path = f"{folder}/{name}"
        real = os.path.realpath(on_disk) if os.path.isfile(on_disk) else None
        if real and self._tried.setdefault(_normal(path), real) != real:
            raise SourceError(
                f"{name} is reached through a linked folder and '..', and so means two files"
            )
        if real and path not in self.paths:
            try:
                self._add(path, on_disk)
            except SourceError as error:
                if len(self.paths) > _MAX_FILES:
                    raise
                if not is_guess:  # the compiler reports it, if it comes to that #include
                    self.paths[path] = f"unreadable/{name}"
                    self.sources.texts[self.paths[path]] = f"#error {error}\n"

    def _add(self, path: str, on_disk: str) -> None:
        if len(self.paths) > _MAX_FILES:
            raise SourceError(f"{on_disk}: the program's headers pass the limit of {_MAX_FILES}")
        self.paths[path] = name = self.sources.read(on_disk)
        folder = _normal(posixpath.dirname(path))
        self.folders.setdefault(folder, os.path.dirname(on_disk))
        self._queue.append((folder, self.sources.texts[name]))


def _top(path: str) -> str:
    return path.partition("/")[0]


def _normal(path: str) -> str:
    """Return a path of the tree with its ".." resolved, except those that leave its top folder."""
    top, _, rest = path.partition("/")
    return f"{top}/{posixpath.normpath(rest)}".removesuffix("/.")
