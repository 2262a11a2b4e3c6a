"""Holds a program's files, and follows the #include lines between them."""

import os
import sys
from collections.abc import Iterator, Sequence
from importlib.util import find_spec

from ..errors import SourceError
from .directives import HAS_INCLUDE, HEADER_NAME, scan

TEXT = "program.cl"  # the name of a source that was given as text
HINTS_OF_INCLUDE = ("include", "import", "embed", "\\", "??/")  # a text with none has no header
NEXT = "next "  # stands before the spelling of an #include_next


class AmbiguousInclude(SourceError):
    """One #include line means several files, so only the compiler can follow it."""


class Sources:
    """Holds a program's files by name, and the links between them.

    `links[file][spelling]` is the file that an #include means. A spelling is what follows
    #include, with its quotes or brackets.
    """

    def __init__(
        self, main: Sequence[str], texts: dict[str, str], links: dict[str, dict[str, str]]
    ):
        self.main, self.texts, self.links = list(main), texts, links

    def find(self, includer: str, spelling: str) -> str | None:
        return self.links.get(includer, {}).get(spelling)

    def walk(self) -> Iterator[tuple[str, list[str | None]]]:
        """Yield each file that any branch reads, with its headers. A missing one is None.

        Raises SourceError if a header's name is not written out.
        """
        queue = list(dict.fromkeys(self.main))
        for name in queue:
            headers = []
            for spelling in spellings(self.texts[name]):
                if not HEADER_NAME.fullmatch(spelling.removeprefix(NEXT)):
                    raise SourceError(
                        f"only the compiler can tell which file an #include in {name} reads"
                    )
                headers.append(self.find(name, spelling))
            queue += [one for one in dict.fromkeys(headers) if one and one not in queue]
            yield name, headers


def spellings(text: str) -> Iterator[str]:
    """Yield what each #include and __has_include of a text asks for."""
    if not any(hint in text for hint in HINTS_OF_INCLUDE):
        return  # which spares most lookups the scan
    for directive in scan(text):
        if directive.name in ("include", "include_next"):
            yield (NEXT if directive.name == "include_next" else "") + directive.argument
        elif directive.name in ("import", "embed"):
            yield directive.name
        elif not (directive.name == "define" and HAS_INCLUDE.match(directive.argument)):
            for is_next, spelling in HAS_INCLUDE.findall(directive.argument):
                yield (NEXT if is_next else "") + spelling


def pyopencl_folders() -> list[str]:
    """Return the folder of headers that pyopencl adds to every build, if it is installed."""
    module = sys.modules.get("pyopencl")
    path = module.__file__ if module else getattr(find_spec("pyopencl"), "origin", None)
    return [os.path.join(os.path.dirname(path), "cl")] if path else []
