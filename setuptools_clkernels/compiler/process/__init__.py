"""Runs drivers in worker processes, so that none can take the build down."""
