"""Runs a command, and has its Python processes note what they build and launch: for `record` and `trace`."""
