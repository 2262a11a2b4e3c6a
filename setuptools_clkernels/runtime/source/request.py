"""Looks a program up by its text and options, as `Program.build` is given them."""

import functools
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ..drivers import driver_of
from ..drivers.base import Target
from ..errors import BundleError, Miss, SourceError
from ..manifest import Match
from ..origin import Code
from ..reader import Bundle
from . import keys
from .directives import as_text
from .includes import HINTS_OF_INCLUDE, TEXT, Sources
from .keys import STEM_DIGITS, TEXT_DIGITS, text_key


class SourceRequest:
    """A `Request` by source text. It `is_declared` if that is another bundle's variant."""

    def __init__(
        self, bundle: Bundle, text: str | bytes, options: Any, is_declared: bool = False
    ) -> None:
        self.bundle, self.options, self.is_declared = bundle, options, is_declared
        self._text = text

    @property
    def label(self) -> str:
        from ..wording import kernels_in_words  # as few processes log their lookups

        return f"the program with {kernels_in_words(self._text)}"

    def source(self) -> str | bytes:
        return self._text

    def matches(self, devices: Sequence[Target]) -> list[Match]:
        flags, folders = keys.options_in_force(self.options)
        try:
            text = as_text(self._text, TEXT)
            if self.is_declared and (matches := _matches_of_variant(self.bundle, text, flags)):
                return matches
            return matches_of(self.bundle, _with_headers(text, folders, devices), flags)
        except SourceError as error:
            raise Miss(Code.NO_KEY, str(error)) from None


def _with_headers(text: str, folders: list[str], devices: Sequence[Target]) -> Sources:
    if not any(hint in text for hint in HINTS_OF_INCLUDE):
        return Sources([TEXT], {TEXT: text}, {})
    from .disk import DiskSources

    searches = all(driver_of(one.identity).searches_working_directory for one in devices)
    return DiskSources.of_text(text, folders, searches)


def matches_of(bundle: Bundle, sources: Sources, flags: list[str]) -> list[Match]:
    """Return the bundle's keys for a text with its headers, the exact one first, or raise Miss."""
    ordered, are_plain = keys.sort_defines(flags), all(map(keys.is_plain, flags))
    forms: list[tuple[list[str], dict[str, int]]] = [(flags, {})]
    if ordered != flags:
        forms.append((ordered, {}))
    if bundle.manifest.dynamic and are_plain:
        from .dynamic import spellings_of_flags

        forms += spellings_of_flags(ordered, bundle.manifest.dynamic.values())

    matches, other_keys = [], aliases(bundle)
    for spelling, values in forms:
        stem = text_key(sources.texts[sources.main[0]], spelling)[:STEM_DIGITS]
        if stem not in key_prefixes(bundle):
            continue  # so headers are read only if text and options match
        key = keys.sources_key(sources, spelling)
        if key in bundle.manifest.binaries:
            matches.append((key, values))
        # An alias says that a -D means what a #define does. With quotes, drivers differ.
        elif key in other_keys and are_plain:
            matches.append((other_keys[key], values))
    if not matches:
        raise Miss(Code.NO_PROGRAM, sources, flags)
    if not bundle.manifest.release:
        from .limits import check_key_covers_all  # release 0.1 kept keys that cover too little

        check_key_covers_all(sources, flags)
    return matches


def _matches_of_variant(bundle: Bundle, text: str, flags: list[str]) -> list[Match]:
    """Match the text of another bundle's variant, which starts with its #define lines."""
    from .dynamic import int_values, with_any_defines

    defines, body = keys.split_define_lines(text)
    matches = []
    for joined in dict.fromkeys(["", *bundle.manifest.dynamic.values()]):
        names = joined.split(",") if joined else []
        values = int_values(defines, names)
        key = text_key(keys.define_lines(with_any_defines(defines, names)) + body, flags)
        if len(values) == len(names) and key in bundle.manifest.binaries:
            matches.append((key, values))
    return matches


@functools.lru_cache
def aliases(bundle: Bundle) -> dict[str, str]:
    """Return the other keys that programs answer to, each with the program's own."""
    found = dict(bundle.manifest.aliases)
    if bundle.manifest.format == 1:  # which pasted headers in another way, and so has other keys
        from ..declared import listed_variants

        for variant in listed_variants(bundle):
            with suppress(BundleError, SourceError):
                found[variant.key_of_source()] = str(variant.key)
    return found


@functools.lru_cache
def key_prefixes(bundle: Bundle) -> set[str]:
    """Return how the keys begin, for each known text, and for each with its options."""
    prefixes = set()
    for key in (*bundle.manifest.binaries, *aliases(bundle)):
        prefixes.update([key[:TEXT_DIGITS], key[:STEM_DIGITS]])
    return prefixes
