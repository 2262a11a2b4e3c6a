"""Turns a program that is being built into an entry of a recording.

This runs inside the recorded command, so it imports only the runtime.
"""

from typing import Any

from ..runtime.errors import SourceError
from ..runtime.source import keys
from ..runtime.source.directives import HAS_INCLUDE, as_text, scan
from ..runtime.source.disk import DiskSources
from ..runtime.source.includes import TEXT, Sources
from ..runtime.source.limits import checked_key
from ..runtime.source.tree import MARK


def capture(source: str | bytes, options: keys.Options) -> tuple[str, dict[str, Any], list[str]]:
    """Return a program's key, its entry for `recording.decode`, and the paths of its headers.

    Raises SourceError if the program depends on more than its text, headers and options.
    """
    flags, folders = keys.options_in_force(options)
    flags, text = keys.sort_defines(flags), as_text(source, TEXT)
    # The text of a declared program names its tree by a checksum, and the build has those files.
    sources = DiskSources.of_text(text, [] if MARK in text else folders)
    key = checked_key(sources, flags)
    links = {}
    for name, found in sources.links.items():
        links[name] = {_without_folder(spelling): header for spelling, header in found.items()}
    texts = {name: keys.without_paths(one) for name, one in sources.texts.items()}
    if keys.sources_key(Sources([TEXT], texts, links), flags) != key:
        raise SourceError("its headers can't be told apart without their absolute paths")
    _check_macros_that_ask(sources)
    files = {
        name: {"includes": links.get(name, {}), "text": texts[name].split("\n")} for name in texts
    }
    entry = {
        "launches": {},
        "options": flags,
        "forced": keys.options_in_force(None)[0],
        "files": files,
    }
    return key, entry, list(sources.paths.values())


def _without_folder(spelling: str) -> str:
    return keys.without_paths(f"#include {spelling}").removeprefix("#include ")


def _check_macros_that_ask(sources: DiskSources) -> None:
    """A __has_include in a macro looks from the file that uses it, so all files must agree."""
    names = list(sources.texts)
    macros = [one for name in names for one in scan(sources.texts[name]) if one.name == "define"]
    for macro in macros:
        if HAS_INCLUDE.match(macro.argument):  # it stands in for a compiler that has none
            continue
        for is_next, spelling in HAS_INCLUDE.findall(macro.argument):
            if is_next or len({sources.find(name, spelling) for name in names}) > 1:
                raise SourceError(f"only the compiler can tell where it looks for {spelling}")
