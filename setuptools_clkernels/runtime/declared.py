"""Looks a declared program up by its name and defines."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from .drivers.base import DeviceInfo
from .errors import Miss
from .lookup import check_no_options_are_added
from .manifest import Match
from .origin import Code
from .reader import Bundle
from .source import variants


class Variant:
    """A `Request` for a declared program, with the values that a caller gives its defines."""

    is_declared = True

    def __init__(self, bundle: Bundle, name: str, given: Mapping[str, object]) -> None:
        """Raises UsageError if there can be no such variant."""
        programs = bundle.manifest.programs
        if name not in programs:
            from .wording import unknown_program

            raise unknown_program(str(name), programs, bool(bundle.manifest.project))
        self.bundle, self.name, self.program = bundle, name, programs[name]
        self.options = self.program.options
        self.defines = variants.select(name, self.program.variants, given)
        self.label = variants.label(name, self.defines, given)
        self.key = None  # unless the table lists these defines
        if self.defines in self.program.variants:
            self.key = self.program.keys[self.program.variants.index(self.defines)]

    def matches(self, devices: Sequence[DeviceInfo]) -> list[Match]:
        program, manifest = self.program, self.bundle.manifest
        for device in devices:
            if lacking := [need for need in program.requires if need not in device.extensions]:
                raise Miss(Code.UNMET_REQUIREMENT, ", ".join(lacking))
        check_no_options_are_added()
        if self.bundle.editable_root():
            listed = self if self.key else Variant(self.bundle, self.name, program.variants[0])
            if listed.key_of_source() != listed.key:
                raise Miss(Code.STALE)

        matches: list[Match] = []
        if self.key:
            matches.append((self.key, {}))
        elif manifest.recorded and self.key_of_source() in manifest.binaries:
            matches.append((self.key_of_source(), {}))  # a recorded command asked for it
        if program.dynamic:
            from .source.dynamic import matches_of_variant

            matches += matches_of_variant(self.defines, program.dynamic)
        if not matches:
            raise Miss(Code.NO_VARIANT, self)
        return matches

    @cached_property
    def assembled(self) -> Any:
        """Return its `Assembled`. A hit has no need of that."""
        from .source.assemble import assemble_declared

        return assemble_declared(self.bundle, self.program, self.defines)

    def source(self) -> str:
        return str(self.assembled.source(self.defines))

    def key_of_source(self) -> str:
        return str(self.assembled.key(self.defines, self.options))


def listed_variants(bundle: Bundle) -> Iterator[Variant]:
    for name, program in sorted(bundle.manifest.programs.items()):
        varying = variants.axes(program.variants)
        for defines in program.variants:
            yield Variant(bundle, name, {define: defines[define] for define in varying})
