"""How a build tells a door what it is doing."""


class Progress:
    """Shows nothing. A door overrides what it wants to hear of. `started` and `finished` come from many threads."""

    def begin(self, verb: str, total: int) -> None:
        """There will be `total` steps."""

    def started(self, step: str) -> None:
        """A step has started."""

    def finished(self, step: str) -> None:
        """A step has finished."""

    def waiting(self) -> None:
        """Called every second or so."""

    def end(self) -> None:
        """No step is left, or the work has failed."""
