"""Fetches compilers for `clkernels compilers`, and keeps them where builds find them.

A build uses only `store`, which never downloads.
"""
