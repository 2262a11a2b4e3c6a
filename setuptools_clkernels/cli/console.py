"""Lines and tables. Results go to standard output, and the rest to standard error."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence

from ..errors import BuildError


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")


def warn_all(messages: Iterable[str]) -> None:
    for message in messages:
        warn(message)


def warn_before(error: Exception) -> None:
    """Show the warnings that led up to an error."""
    if isinstance(error, BuildError):
        warn_all(error.warnings)


def counted(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count} {noun}es" if noun.endswith(("ch", "ss")) else f"{count} {noun}s"


def size(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    shown = Table(box=None, pad_edge=False)
    for column in columns:
        shown.add_column(Text(column), overflow="fold")
    for row in rows:
        shown.add_row(*(Text(str(cell)) for cell in row))  # as Text, "[T=int]" is not taken for markup
    console = Console(width=None if sys.stdout.isatty() else 1000)  # a log is searched, so rows stay whole
    with console.capture() as captured:
        console.print(shown)
    print(*filter(None, [title]), *(line.rstrip() for line in captured.get().splitlines()), "", sep="\n", flush=True)
