"""Describes the outcome of a lookup, for callers and observers."""

import logging
from collections.abc import Callable
from typing import Literal, NamedTuple

ORIGIN = "_clkernels_origin"  # the attribute of a Program that holds its Origin, in every release

log = logging.getLogger("clkernels")


class Code:
    """Lists the values of `Origin.code`. The manual says what each means."""

    HIT = "hit"
    FORCED_SOURCE = "forced-source"
    DRIVER_VARIABLE = "driver-variable"
    ADDED_OPTIONS = "added-options"
    NO_VARIANT = "no-variant"
    UNMET_REQUIREMENT = "unmet-requirement"
    STALE = "stale"
    NO_PROGRAM = "no-program"
    OTHER_OPTIONS = "other-options"
    OTHER_HEADER = "other-header"
    OTHER_NUMBER = "other-number"
    OTHER_ORDER = "other-order"
    NO_KEY = "no-key"
    NO_BINARY = "no-binary"
    DAMAGED = "damaged"
    REFUSED = "refused"
    REBUILT = "rebuilt"
    NO_BUNDLE = "no-bundle"
    UNKNOWN = "unknown"


class Explanation(NamedTuple):
    """Why a lookup hit or missed."""

    code: str
    text: str
    nearness: float = 1.0  # 0 if the bundle has nothing like the program, and 1 if it has it
    defines: tuple[str, ...] = ()


class Origin:
    """Says where a program came from.

    Attributes:
        kind: "binary" or "source".
        tier: "native", "cubin" or "ptx" for a binary, and None for source.
        code: a short, stable word for the outcome, such as "hit" or "no-variant".
        reason: the same in a sentence, for people.
        dynamic: the values that were bound into a dynamic binary, by the names of their defines.
        defines: for a miss, the defines whose `int` values are all that differs from a hit.
    """

    def __init__(
        self,
        why: Explanation | Callable[[], Explanation],
        tier: str | None = None,
        dynamic: dict[str, int] | None = None,
    ) -> None:
        self.kind: Literal["binary", "source"] = "binary" if tier else "source"
        self.tier, self.dynamic = tier, dynamic or {}
        self._why = why  # explaining a miss takes time, so a function may do it when someone asks

    @property
    def code(self) -> str:
        return self.explanation().code

    @property
    def reason(self) -> str:
        return self.explanation().text

    @property
    def defines(self) -> tuple[str, ...]:
        return self.explanation().defines

    def explanation(self) -> Explanation:
        if callable(self._why):
            self._why = self._why()
        return self._why

    def __str__(self) -> str:
        return f"{self.kind}: {self.reason}"

    def __repr__(self) -> str:
        fields = f"kind={self.kind!r}, tier={self.tier!r}, code={self.code!r}"
        return f"Origin({fields}, reason={self.reason!r})"

    def __reduce__(self) -> tuple[object, ...]:
        return Origin, (self.explanation(), self.tier, self.dynamic)


NOT_FROM_A_BUNDLE = Origin(Explanation(Code.NO_BUNDLE, "this program did not come from a bundle"))
