"""Kernel text: which files it reaches, the one text that they amount to, and its key."""
