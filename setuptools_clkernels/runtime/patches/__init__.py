"""Holds all code that changes pyopencl or relies on its internals. docs/process.md lists it."""
