"""Finds the keys under which a bundle may have a program."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from . import dynamic
from .drivers import driver_of
from .drivers.base import DeviceInfo
from .errors import SourceError
from .origin import Code, Explanation, Miss
from .patches import internals
from .reader import Bundle, Variant


class Text:
    """Asks for a text, as `Program.build` does. `is_declared` if it is another bundle's variant."""

    def __init__(self, source: str | bytes, options: Any, is_declared: bool = False) -> None:
        self.source, self.options, self.is_declared = source, options, is_declared


class Replay:
    """Asks for a recorded or dynamic program by its key, as `clkernels inspect` does."""

    def __init__(self, key: str) -> None:
        self.key = key


Request = Variant | Text | Replay
Match = tuple[str, dict[str, int]]  # a key, and the values to bind if its binaries are dynamic


def find_keys(bundle: Bundle, request: Request, devices: Sequence[DeviceInfo]) -> Iterator[Match]:
    """Yield the matches, the exact one first. After the last, raise Miss with the reason."""
    if isinstance(request, Variant):
        yield from _keys_of_variant(bundle, request, devices)
        return
    # A hit of `kernels.program` needs none of these, so they are imported only now.
    from .source.directives import as_text
    from .source.includes import TEXT, DiskSources, Sources
    from .source.keys import options_in_force

    try:
        if isinstance(request, Text):
            flags, folders = options_in_force(request.options)
            text = as_text(request.source, TEXT)
            if request.is_declared:
                yield from _keys_of_declared_text(bundle, text, flags)
            searches = all(driver_of(one.identity).searches_working_directory for one in devices)
            yield from _keys_of_text(bundle, DiskSources.of_text(text, folders, searches), flags)
        elif request.key in bundle.recorded:
            recorded = bundle.recorded[request.key]
            sources = Sources([TEXT], recorded["texts"], recorded["links"])
            yield from _keys_of_text(bundle, sources, options_in_force(recorded["options"])[0])
        else:  # it is dynamic, or of release 0.1, which kept only the key
            _check_no_options_are_added()
            names = filter(None, bundle.manifest.dynamic.get(request.key, "").split(","))
            yield request.key, dict.fromkeys(names, 0)
            raise Miss(Code.NO_BINARY, "no binary fits")
    except SourceError as error:
        raise Miss(Code.NO_KEY, str(error)) from None


def _keys_of_variant(
    bundle: Bundle, variant: Variant, devices: Sequence[DeviceInfo]
) -> Iterator[Match]:
    program = variant.program
    for device in devices:
        lacking = [need for need in program.requires if need not in device.extensions]
        if lacking:
            reason = f"it requires {', '.join(lacking)}, which the device lacks"
            raise Miss(Code.UNMET_REQUIREMENT, reason)
    _check_no_options_are_added()
    if bundle.editable_root():
        from .source.keys import text_key

        listed = variant if variant.key else Variant("", program, program.variants[0])
        if text_key(bundle.source(listed), program.options) != listed.key:
            reason = "its files have changed since the bundle was built"
            raise Miss(Code.STALE, f"{reason}; `clkernels build` renews it")
    if variant.key:
        yield variant.key, {}
    elif bundle.manifest.recorded:  # a recorded command may have asked for this variant
        from .source.keys import text_key

        key = text_key(bundle.source(variant), program.options)
        if key in bundle.manifest.binaries:
            yield key, {}
    for key, defines in program.dynamic.items():
        values = dynamic.int_values(variant.defines, bundle.manifest.dynamic[key].split(","))
        if dynamic.with_any_defines(variant.defines, list(values)) == defines:
            yield key, values
    numbers = (dynamic.other_numbers(variant.defines, one) for one in program.variants)
    reason = f"the bundle has no variant {variant.label}"
    nearest = min(filter(None, numbers), key=len, default=())
    raise Miss(Code.NO_VARIANT, lambda: Explanation(Code.NO_VARIANT, reason, defines=nearest))


def _keys_of_declared_text(bundle: Bundle, text: str, flags: list[str]) -> Iterator[Match]:
    """Match the text of another bundle's variant, which starts with its #define lines."""
    from .source.keys import text_key
    from .source.variants import define_lines, split_define_lines

    defines, body = split_define_lines(text)
    for names in [[], *_dynamic_names(bundle)]:
        values = dynamic.int_values(defines, names)
        key = text_key(define_lines(dynamic.with_any_defines(defines, names)) + body, flags)
        if len(values) == len(names) and key in bundle.manifest.binaries:
            yield key, values


def _keys_of_text(bundle: Bundle, sources: Any, flags: list[str]) -> Iterator[Match]:
    from .source.keys import STEM_DIGITS, checked_key, is_plain, sort_defines, sources_key, text_key

    ordered, are_plain = sort_defines(flags), all(map(is_plain, flags))
    spellings: list[tuple[list[str], dict[str, int]]] = [(flags, {})]
    spellings += [(ordered, {})] if ordered != flags else []
    for names in _dynamic_names(bundle) if are_plain else ():
        values = dynamic.int_values(dynamic.defines_of(flags), names)
        if len(values) == len(names):
            spellings.append((dynamic.with_any(ordered, names), values))

    # Release 0.1 put keys in its bundles without checking them, so they are checked now.
    key_of = sources_key if bundle.manifest.release else checked_key
    for spelling, values in spellings:
        stem = text_key(sources.texts[sources.main[0]], spelling)[:STEM_DIGITS]
        if stem in bundle.key_prefixes:  # headers are read only if text and options match
            key = key_of(sources, spelling)
            if key in bundle.manifest.binaries:
                yield key, values
            # An alias says that a -D means what a #define does. With quotes, drivers differ.
            elif key in bundle.aliases and are_plain:
                yield bundle.aliases[key], values

    def explanation() -> Explanation:
        from .explain import explain

        return explain(bundle, sources, flags)

    raise Miss(Code.NO_PROGRAM, explanation)


def _dynamic_names(bundle: Bundle) -> list[list[str]]:
    """Return each set of defines that some dynamic binary of the bundle has."""
    return [names.split(",") for names in dict.fromkeys(bundle.manifest.dynamic.values())]


def _check_no_options_are_added() -> None:
    if os.environ.get("PYOPENCL_BUILD_OPTIONS", "").strip():
        reason = "PYOPENCL_BUILD_OPTIONS adds options that its binaries were not built with"
        raise Miss(Code.ADDED_OPTIONS, reason)
    if internals.default_options():
        raise Miss(Code.ADDED_OPTIONS, "pyopencl's default options were changed")
