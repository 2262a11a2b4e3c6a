"""Lets the compiler read the files of a program that is not ordinary, from a tree of folders.

The tree has a top folder for each main file and each include folder, in which the files lie as they
did on the builder. So no path of the builder's ships, and no -I option has a space in it.
"""

from __future__ import annotations

import os
import posixpath
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from ..errors import SourceError
from ..manifest import checksum
from .directives import HAS_INCLUDE, as_text, scan
from .includes import NEXT, Sources, spellings
from .keys import is_plain
from .paste import line_directive

MARK = "// clkernels reads this program from the tree "  # and the tree's checksum


class Tree:
    """Holds the files that the driver is given by -I.

    Attributes:
        main: the paths of the main files.
        folders: the paths of the include folders.
        paths: the name of the file at each path. One file may lie at several.
        texts: the text of each file, by name.
    """

    def __init__(
        self, main: list[str], folders: list[str], paths: dict[str, str], texts: dict[str, str]
    ) -> None:
        self.main, self.folders, self.paths = main, folders, paths
        self.texts = {name: texts[name] for name in paths.values()}
        everything = ascii([main, folders, sorted(paths.items()), sorted(self.texts.items())])
        self.checksum = checksum(everything.encode())[:32]

    @classmethod
    def of_links(cls, sources: Sources) -> Tree:
        """Make a tree of sources whose folders are unknown, as in a recording or an old bundle.

        Each file gets a number, and each plain #include is rewritten to name that.
        """
        numbered = {name: f"clkernels-{number}.h" for number, name in enumerate(sources.texts)}
        paths = {f"include/{path}": name for name, path in numbered.items()}
        texts = {}
        for name, text in sources.texts.items():
            links = sources.links.get(name, {})
            texts[name] = _with_includes(text, {key: numbered[links[key]] for key in links})
            for spelling in sorted(links.keys() - set(spellings(text))):  # macros name these
                path = "include/" + spelling.removeprefix(NEXT)[1:-1]
                if paths.setdefault(path, links[spelling]) != links[spelling] or ".." in path:
                    raise SourceError(
                        f"{name} needs its project's folders. Build the bundle again."
                    )
        return cls(
            [f"include/{numbered[name]}" for name in sources.main], ["include"], paths, texts
        )

    @property
    def text(self) -> str:
        """Return the text to give the driver. Its checksum puts the files in every cache's key."""
        return f"{MARK}{self.checksum}\n" + "".join(f"#include <{path}>\n" for path in self.main)

    def options(self, root: str) -> list[str]:
        """Return the -I options for a copy of the tree at `root`."""
        return [f"-I{root}", *(f"-I{root}/{folder}" for folder in self.folders)]

    def write(self, root: str) -> None:
        written: dict[str, str] = {}
        for path, name in self.paths.items():
            if os.path.isabs(path) or posixpath.normpath(path).startswith("..") or ":" in path:
                raise SourceError(f"the header {path} lies outside its tree")
            path = os.path.join(root, path)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            if name not in written:
                written[name] = path
                with open(path, "wb") as file:
                    file.write(self._content(name))
            elif not os.path.exists(path):
                os.link(written[name], path)  # #pragma once must see that they are one file

    @contextmanager
    def on_disk(self) -> Iterator[list[str]]:
        """Give the -I options for a build from source in this process."""
        self._check_working_directory()
        with ExitStack() as cleanup:
            try:
                root = self._in_cache()
                if not root:
                    parent = tempfile.gettempdir()
                    parent = parent if _suits_options(parent) else "/tmp"
                    root = cleanup.enter_context(
                        tempfile.TemporaryDirectory("", "clkernels-", parent)
                    )
                    self.write(root)
            except OSError as error:
                problem = f"cannot write a program's headers ({error}). Set TMPDIR."
                raise SourceError(problem) from None
            yield self.options(root.replace(os.sep, "/"))

    def _check_working_directory(self) -> None:
        """Refuse another file of a header's name there, as PoCL and Intel look there first.

        https://github.com/pocl/pocl/blob/v7.1/lib/CL/pocl_llvm_build.cc#L398
        """
        for name, text in self._searched_names().items():
            if not os.path.isfile(name):
                continue
            with open(name, "rb") as file:
                if text is None or as_text(file.read(), name) != text:
                    raise SourceError(
                        f"the driver would take {name} in the working directory for a header of "
                        "this program, but it is not the bundle's. Run from another folder, or "
                        "build the bundle again if that header has changed."
                    )

    def _content(self, name: str) -> bytes:
        return f"{line_directive(1, name)}\n{self.texts[name]}".encode()

    def _searched_names(self) -> dict[str, str | None]:
        """Return each name that may be searched for, with the text that it ought to find."""
        names: dict[str, str | None] = {}
        for text in self.texts.values():
            for directive in scan(text):
                if directive.name in ("define", "if", "elif", "include_next", "import"):
                    names.update(dict.fromkeys(header_names(directive.argument)))
        for path, name in sorted(self.paths.items(), reverse=True):  # so the first folder wins
            names[re.sub(r"^[^/]*(/_)*/", "", path)] = self.texts[name]
        return names

    def _in_cache(self) -> str | None:
        """Return a copy at a fixed path, which lets the driver's cache serve the next process."""
        caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        root = os.path.abspath(os.path.join(caches, "clkernels-headers", self.checksum))
        if not _suits_options(root):
            return None
        if not os.path.isdir(root):
            staged = f"{root}.{os.urandom(8).hex()}"
            with suppress(OSError):  # the folder is read-only, or another process came first
                self.write(staged)
                os.rename(staged, root)
            shutil.rmtree(staged, ignore_errors=True)
        try:
            for path, name in self.paths.items():
                with open(os.path.join(root, path), "rb") as file:
                    if file.read() != self._content(name):
                        return None
        except OSError:
            return None
        return root


def header_names(argument: str) -> list[str]:
    """Return all that might name a header in a directive. In `a < b && f(<c.h>)`, that is c.h."""
    quoted = re.findall(r'"[^"]+"', argument)
    bracketed = re.findall(r"<[^<>]+>", argument)
    return [name[1:-1] for name in quoted + bracketed]


def _suits_options(folder: str) -> bool:
    return folder.isascii() and is_plain("-I" + folder.replace(os.sep, "/"))


def _with_includes(text: str, paths: dict[str, str]) -> str:
    """Return a text in which each spelling of `paths` names its path, with no line moved."""

    def renamed(question: re.Match[str]) -> str:
        spelling = (NEXT if question[1] else "") + question[2]
        if spelling in paths:
            return f"__has_include(<{paths[spelling]}>)"
        return question[0]

    lines = text.split("\n")
    for start, stop, name, argument in scan(text):
        spelling = {"include": argument, "include_next": NEXT + argument}.get(name, "")
        line = f"#{name} {HAS_INCLUDE.sub(renamed, argument)}"
        if spelling in paths:
            line = f"#include <{paths[spelling]}>"
        if line != f"#{name} {argument}":
            lines[start:stop] = [line] + [""] * (stop - start - 1)
    return "\n".join(lines)
