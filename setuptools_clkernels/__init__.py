"""Compile OpenCL kernels when the wheel is built, not when it is used.

setuptools imports this package in every build on the machine, so it imports nothing itself.
"""

__version__ = "0.5.0"
