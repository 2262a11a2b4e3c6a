"""Makes a compiler's log fit to show."""

import re

MAX_LINES = 40
_CHATTER = re.compile(
    r"Device .* failed to build the program|Compilation (started|failed|done)"
    r"|\d+ (warning|error)s? .*generated\."
)


def tidy(log: str, text: str) -> str:
    """Return the log indented, with each file and line first, as editors expect."""
    numbered = r"(?m)^(?:input\.cl|<kernel>):(\d+)"
    log = re.sub(numbered, lambda match: _original_line(text, int(match[1])) or match[0], log)
    lines = []
    for line in log.splitlines():
        if line.strip() and not _CHATTER.fullmatch(line.strip()):
            lines.append(re.sub(r"^(error|warning): (.+?:\d+:\d+)( <[^>]*>)?: ", r"\2: \1: ", line))
    first_error = next((number for number, line in enumerate(lines) if "error" in line), 0)
    start = first_error if len(lines) > MAX_LINES else 0
    shown = lines[start : start + MAX_LINES] or [log.strip()]
    if len(lines) > len(shown):
        shown.append(f"(and {len(lines) - len(shown)} more lines)")
    return "\n".join(f"  {line}" for line in shown)


def _original_line(text: str, number: int) -> str | None:
    """Return the user's file and line, for compilers that ignore #line: Oclgrind and NVIDIA."""
    for distance, line in enumerate(reversed(text.split("\n", number)[: number - 1])):
        marker = re.fullmatch(r'#line (\d+) "(.*)"', line)
        if marker:
            return f"{marker[2]}:{int(marker[1]) + distance}"
    return None
