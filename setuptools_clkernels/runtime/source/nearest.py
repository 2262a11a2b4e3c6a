"""Says how a text that missed differs from the nearest program of a bundle."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..declared import listed_variants
from ..errors import BundleError, SourceError
from ..origin import Code, Explanation
from ..reader import Bundle
from ..wording import kernel_names, kernels_in_words
from .directives import code_of, without_comments
from .dynamic import defines_of, int_values
from .includes import TEXT, Sources
from .keys import STEM_DIGITS, TEXT_DIGITS, sort_defines, text_key, without_paths
from .limits import checked_key
from .request import key_prefixes

VARYING_TEXT = (
    "The same words come in another order. If the text changes from run to run, as when a "
    "generator walks a set, no recording can help: sort there, or set PYTHONHASHSEED=0 both to "
    "record and to run"
)
_ALIKE = 0.5  # the share of lines that two programs have in common, below which they are unrelated
_SHOWN = 80  # characters of a line


class _KnownText(NamedTuple):
    """One way to ask for a program of the bundle."""

    label: str
    sources: Sources
    flags: list[str]
    prefix: str  # of the keys of its main text


def explain_text(bundle: Bundle, sources: Sources, flags: list[str]) -> Explanation:
    text = _main_text(sources)
    name, key = kernels_in_words(text), text_key(text, flags)
    try:
        checked_key(sources, flags)
    except SourceError as error:
        return Explanation(Code.NO_KEY, f"no bundle can have this text ({name}), since {error}")
    try:
        known = list(_known_programs(bundle))
    except BundleError:  # the explanation does without them
        known = []
    if key[:TEXT_DIGITS] not in key_prefixes(bundle):
        return _other_text(name, text, known)

    has_text = f"the bundle has this text ({name})"
    same_text = [one for one in known if one.prefix == key[:TEXT_DIGITS]]
    nearest = min(same_text, key=lambda one: len(set(one.flags) ^ set(flags)), default=None)
    other_header = f"{has_text}, but a header that it includes differs"
    if nearest and sort_defines(nearest.flags) == sort_defines(flags):
        difference = _header_difference(sources, nearest)
        if difference:
            return Explanation(Code.OTHER_HEADER, f"{other_header}: {difference}", 0.95)
    if not nearest and key[:STEM_DIGITS] in key_prefixes(bundle):
        return Explanation(Code.OTHER_HEADER, other_header, 0.95)

    reason = f"{has_text}, but with other options"
    reason += f": {_option_difference(flags, nearest)}" if nearest else ""
    if os.environ.get("PYOPENCL_BUILD_OPTIONS"):
        reason += " (PYOPENCL_BUILD_OPTIONS counts too)"
    in_numbers = [one for one in same_text if _differ_in_defined_numbers(flags, one.flags)]
    if not in_numbers:
        return Explanation(Code.OTHER_OPTIONS, reason, 0.9)
    fewest = fewest_other_numbers(defines_of(flags), [defines_of(one.flags) for one in in_numbers])
    return Explanation(Code.OTHER_NUMBER, reason, 0.9, fewest)


def fewest_other_numbers(
    defines: Mapping[str, str], known: Sequence[Mapping[str, str]]
) -> tuple[str, ...]:
    """Return the fewest defines that, if they were dynamic, would make a known program serve."""
    candidates = []
    for other in known:
        names = sorted({name for name, _ in defines.items() ^ other.items()})
        if names and len(int_values(defines, names)) == len(int_values(other, names)) == len(names):
            candidates.append(tuple(names))
    return min(candidates, key=len, default=())


def is_reordering(text: str, other: str) -> bool:
    """Return whether two texts are the same tokens in another order."""
    if len(text) != len(other):
        return False
    tokens, other_tokens = (re.findall(r"\w+|\S", code_of(one)) for one in (text, other))
    return tokens != other_tokens and sorted(tokens) == sorted(other_tokens)


def _known_programs(bundle: Bundle) -> Iterator[_KnownText]:
    for key, recorded in bundle.recorded.items():
        sources = Sources([TEXT], recorded["texts"], recorded["links"])
        flags = recorded["options"] + recorded["forced"]
        yield _KnownText(bundle.manifest.recorded[key], sources, flags, key[:TEXT_DIGITS])
    for program, variants in itertools.groupby(listed_variants(bundle), lambda one: one.program):
        sources = Sources(program.main, bundle.texts(program), program.links)
        file_prefix = text_key(_main_text(sources), [])[:TEXT_DIGITS]
        for variant in variants:
            # A caller may pass what `kernels.source` gives, or the file itself with -D options.
            yield _KnownText(
                variant.label, sources, program.options, str(variant.key)[:TEXT_DIGITS]
            )
            as_options = [f"-D{define}={value}" for define, value in variant.defines.items()]
            yield _KnownText(variant.label, sources, program.options + as_options, file_prefix)


def _option_difference(flags: Sequence[str], nearest: _KnownText) -> str:
    ours = " ".join(flag for flag in flags if flag not in nearest.flags)
    theirs = " ".join(flag for flag in nearest.flags if flag not in flags)
    if ours or theirs:
        return f"this has {ours or 'nothing'} where {nearest.label} has {theirs or 'nothing'}"
    return f"{nearest.label} has them in another order, or as defines that no option can stand for"


def _header_difference(sources: Sources, nearest: _KnownText) -> str | None:
    pairs = zip(sources.walk(), nearest.sources.walk(), strict=False)
    for (ours, our_headers), (theirs, their_headers) in pairs:
        our_text, their_text = sources.texts[ours], nearest.sources.texts[theirs]
        if without_paths(our_text) != without_paths(their_text):
            return f"in {ours}, {_first_difference(our_text, their_text, nearest.label)}"
        for here, there in zip(our_headers, their_headers, strict=False):
            if there and not here:
                return f"{there} is not found here"
            if here and not there:
                return f"{nearest.label} was built without {here}"
    return None


def _other_text(name: str, text: str, known: Sequence[_KnownText]) -> Explanation:
    reason = f"the bundle has no program with this text ({name})"
    labels = {_main_text(one.sources): one.label for one in reversed(known)}
    best, nearest = max(((_likeness(text, other), other) for other in labels), default=(0.0, ""))
    if best < _ALIKE:
        return Explanation(Code.NO_PROGRAM, reason, 0.0)
    nearness, label = best / 4, labels[nearest]
    if _code(text) == _code(nearest):
        reason += f": {_first_difference(text, nearest, label)}. Only comments or spaces differ"
        return Explanation(Code.NO_PROGRAM, reason, nearness)
    reason += f": {_first_difference(_lines_of_code(text), _lines_of_code(nearest), label)}"
    if is_reordering(text, nearest):
        return Explanation(Code.OTHER_ORDER, f"{reason}. {VARYING_TEXT}", nearness)
    if _differ_in_numbers(_code(text), _code(nearest)):
        return Explanation(Code.OTHER_NUMBER, reason, nearness)
    return Explanation(Code.NO_PROGRAM, reason, nearness)


def _likeness(text: str, other: str) -> float:
    """Score two texts' share of common lines, with more for each sign that they are one program."""
    if is_reordering(text, other):
        return 3.0
    kernels, their_kernels = kernel_names(text), kernel_names(other)
    if kernels and their_kernels and set(kernels).isdisjoint(their_kernels):
        return 0.0  # however much they share, as a generator's programs may share a long preamble
    lines, their_lines = set(code_of(text).splitlines()), set(code_of(other).splitlines())
    common = len(lines & their_lines) / max(len(lines | their_lines), 1)
    if kernels != their_kernels:
        return common
    if _differ_in_numbers(_code(text), _code(other)):
        return common + 2
    return common + 1 if kernels else common


def _lines_of_code(text: str) -> str:
    """Return a text without its comments, in which each line keeps its number."""
    lines = without_comments(without_paths(text)).replace("\r", "\n").split("\n")
    return "\n".join(line.rstrip() for line in lines)


def _code(text: str) -> str:
    return " ".join(code_of(without_paths(text)).split())


def _differ_in_numbers(text: str, other: str) -> bool:
    number = r"-?(?<![\w.])\.?\d(?:[eE][-+]|[\w.])*"
    return text != other and re.sub(number, "0", text) == re.sub(number, "0", other)


def _differ_in_defined_numbers(flags: Sequence[str], others: Sequence[str]) -> bool:
    only_defines = all(flag.startswith("-D") for flag in set(flags) ^ set(others))
    ours, theirs = " ".join(sort_defines(flags)), " ".join(sort_defines(others))
    return only_defines and _differ_in_numbers(ours, theirs)


def _first_difference(ours: str, theirs: str, label: str) -> str:
    our_lines, their_lines = without_paths(ours).split("\n"), without_paths(theirs).split("\n")
    for number, (here, there) in enumerate(itertools.zip_longest(our_lines, their_lines), 1):
        if here != there:
            columns = enumerate(itertools.zip_longest(here or "", there or ""))
            column = next((index for index, (one, other) in columns if one != other), 0)
            start = max(0, column - _SHOWN // 2)
            here, there = _shown(here, start), _shown(there, start)
            return f"line {number} is {here} here, and {there} in {label}"
    return f"it is a part of {label}"


def _shown(line: str | None, start: int) -> str:
    if line is None:
        return "absent"
    before, after = "..." if start else "", "..." if line[start + _SHOWN :] else ""
    return f"`{before}{line[start : start + _SHOWN].strip()}{after}`"


def _main_text(sources: Sources) -> str:
    return sources.texts[sources.main[0]]
