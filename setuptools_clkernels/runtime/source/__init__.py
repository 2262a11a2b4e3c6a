"""Reads kernel text: its directives and headers, and the key that it is found by."""
