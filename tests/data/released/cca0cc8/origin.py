"""The outcome of a lookup, as callers and observers get it."""

import logging
from collections.abc import Callable
from typing import Literal

ORIGIN = "_clkernels_origin"  # the attribute of a Program that holds its Origin, in every release

log = logging.getLogger("clkernels")


class Explanation:
    def __init__(self, text: str, nearness: float = 1) -> None:
        self.text = text
        self.nearness = nearness  # 0 if the bundle has nothing like the program, and 1 if it has the very program


# Finding the nearest program takes time, so that is put off until someone reads the reason.
Reason = str | Callable[[], Explanation]


class Miss(Exception):
    """No binary can be used."""

    def __init__(self, reason: Reason) -> None:
        self.reason = reason


class Origin:
    """Where a program came from. `tier` is "native", "cubin" or "ptx" for a binary, and None for source."""

    def __init__(self, reason: Reason, tier: str | None = None) -> None:
        self.kind: Literal["binary", "source"] = "binary" if tier else "source"
        self.tier = tier
        self._reason = Explanation(reason) if isinstance(reason, str) else reason

    @property
    def reason(self) -> str:
        return self.explanation().text

    def explanation(self) -> Explanation:
        if callable(self._reason):
            self._reason = self._reason()
        return self._reason

    def __str__(self) -> str:
        return f"{self.kind}: {self.reason}"

    def __repr__(self) -> str:
        return f"Origin(kind={self.kind!r}, tier={self.tier!r}, reason={self.reason!r})"

    def __reduce__(self) -> tuple[object, ...]:
        return Origin, (self.reason, self.tier)


def nearer(earlier: object, later: Origin) -> Origin:
    """Of two bundles' misses, the one that tells more. The earlier may be None, or of an older release."""
    if explain := getattr(earlier, "explanation", None):
        return Origin(lambda: max(explain(), later.explanation(), key=lambda one: one.nearness))
    return later


def announce(label: Callable[[], str], origin: Origin) -> None:
    """The one event of a lookup: a log record, with the Origin as its attribute `origin`."""
    if origin.tier and log.isEnabledFor(logging.DEBUG):
        log.debug("%s: %s", label(), origin.reason, extra={"origin": origin})
    elif not origin.tier and log.isEnabledFor(logging.INFO):
        log.info("building %s from source: %s", label(), origin.reason, extra={"origin": origin})
