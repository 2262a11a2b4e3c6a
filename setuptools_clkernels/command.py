"""The `build_clkernels` command of setuptools, under the name that projects import it by."""

from .backends.setuptools.command import build_clkernels

__all__ = ["build_clkernels"]
