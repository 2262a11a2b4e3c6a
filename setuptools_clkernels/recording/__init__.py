"""Recordings: the programs that a command built at run time, and how it launched them."""
