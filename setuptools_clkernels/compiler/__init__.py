"""Compiles programs. Only worker processes ever load a driver."""
