"""Reads kernel text: its directives and headers, the key that it is found by, and its variants."""
