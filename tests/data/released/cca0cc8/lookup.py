"""From what a caller asks for to the key under which the bundle has it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from . import internals
from .bundle import Bundle, Variant
from .errors import SourceError
from .identity import Device
from .origin import Explanation, Miss

if TYPE_CHECKING:
    from .text.tree import Tree


class Text:
    """A program that is built at run time. If `is_declared`, another bundle has put its headers in place."""

    def __init__(self, source: str | bytes, options: internals.Options, is_declared: bool = False) -> None:
        self.source, self.options, self.is_declared = source, options, is_declared


class Replay:
    """A recorded program, asked for again just as it was recorded."""

    def __init__(self, key: str) -> None:
        self.key = key


Request = Variant | Text | Replay


def label(bundle: Bundle, request: Request) -> str:
    if isinstance(request, Variant):
        return request.label
    if isinstance(request, Replay):
        return bundle.manifest.recorded[request.key]
    from .text.names import kernels_in_words

    return f"the program with {kernels_in_words(request.source)}"


def find_key(bundle: Bundle, request: Request, devices: Sequence[Device]) -> str:
    """Raises Miss if the bundle has no such program."""
    if isinstance(request, Variant):
        return _key_of_variant(bundle, request, devices)
    from .text.directives import as_text
    from .text.keys import text_key
    from .text.options import options_in_force
    from .text.tree import TEXT, DiskTree

    try:
        if isinstance(request, Text):
            flags, folders = options_in_force(request.options)
            text = as_text(request.source, TEXT)
            if request.is_declared and (key := text_key(text, flags)) in bundle.manifest.binaries:
                return key
            return _key_of_text(bundle, DiskTree.of_text(text, folders), flags)
        if recorded := bundle.recorded.get(request.key):
            return _key_of_text(bundle, recorded.tree, options_in_force(recorded.options)[0])
    except SourceError as error:
        raise Miss(str(error)) from None
    _check_no_options_are_added()  # a bundle of release 0.1 has only the key
    return request.key


def _key_of_variant(bundle: Bundle, variant: Variant, devices: Sequence[Device]) -> str:
    if variant.key is None:
        raise Miss(f"the bundle has no variant {variant.label}")
    for device in devices:
        if lacking := [need for need in variant.program.requires if need not in device.abilities]:
            raise Miss(f"it requires {', '.join(lacking)}, which the device lacks")
    _check_no_options_are_added()
    if bundle.live_root():
        from .text.keys import text_key

        if text_key(bundle.source(variant), variant.program.options) != variant.key:
            raise Miss("its files have changed since the bundle was built; `clkernels build` renews it")
    return variant.key


def _check_no_options_are_added() -> None:
    if os.environ.get("PYOPENCL_BUILD_OPTIONS", "").strip():
        raise Miss("PYOPENCL_BUILD_OPTIONS adds options that its binaries were not built with")
    if internals.default_options():
        raise Miss("pyopencl's default options were changed")


def _key_of_text(bundle: Bundle, tree: Tree, flags: list[str]) -> str:
    from .text.keys import STEM_DIGITS, text_key, tree_key
    from .text.options import is_plain, sort_defines

    manifest, ordered = bundle.manifest, sort_defines(flags)
    for spelling in [flags] if ordered == flags else [flags, ordered]:
        if text_key(tree.texts[tree.sources[0]], spelling)[:STEM_DIGITS] in bundle.key_prefixes:  # or read no header
            key = tree_key(tree, spelling)
            if key in manifest.binaries:
                return key
            # An alias says that a -D means what a #define does, which is not so where a driver strips quotes.
            if key in manifest.aliases and all(map(is_plain, flags)):
                return manifest.aliases[key]

    def explanation() -> Explanation:
        from .explain import explain

        return explain(bundle, tree, flags)

    raise Miss(explanation)
