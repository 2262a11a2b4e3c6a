"""What the build side raises. The doors (`cli`, `commands`) turn any `Error` into one message."""

from .runtime.errors import Error

__all__ = ["BuildError", "ConfigError", "Error"]


class ConfigError(Error):
    """A mistake in [tool.clkernels], or in a variable that overrides it."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key}: {problem}")


class BuildError(Error):
    """The build can't give the bundle that was asked for."""
