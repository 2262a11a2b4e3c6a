"""Defines the build's errors, and a phrase for its messages. Each error is shown as one message."""

from collections.abc import Sequence

from .runtime.errors import Error

__all__ = ["BuildError", "CommandFailed", "ConfigError", "Error", "counted"]


class ConfigError(Error):
    """There is a mistake in [tool.clkernels], or in a variable that overrides it."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key}: {problem}")


class BuildError(Error):
    """The build can't give the bundle that was asked for. Its `warnings` may say why."""

    def __init__(self, message: str, warnings: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.warnings = list(warnings)


class CommandFailed(BuildError):
    """A command that was being recorded failed."""

    def __init__(self, message: str, warnings: Sequence[str], status: int) -> None:
        super().__init__(message, warnings)
        self.status = status


def counted(count: int, noun: str) -> str:
    """Return a phrase such as "1 program" or "2 launches"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count} {noun}es" if noun.endswith(("ch", "ss")) else f"{count} {noun}s"
