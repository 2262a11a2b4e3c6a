"""Benchmarks. Run `python -m benchmarks --help` in the repository's root; docs/performance.md has the method."""
