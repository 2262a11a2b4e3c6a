"""Makes one text of an ordinary program, by pasting its headers in.

A program is ordinary if it reaches files only by #include with plain names. No #if is evaluated:
a header is pasted in every branch that names it, and the compiler decides. For any other program
this raises NeedsTree, and `tree.py` lets the compiler read the files.
"""

import re
from collections import Counter

from ..errors import SourceError
from .directives import (
    FILE_WORDS,
    HEADER_NAME,
    MAX_SIZE,
    OPEN_COMMENT,
    Directive,
    code_of,
    scan,
    without_literals,
    words_used,
)
from .includes import AmbiguousInclude, Sources
from .limits import macros_reaching

MAX_DEPTH = 200  # clang's own limit
MAX_INCLUSIONS = 20_000
_MAX_REPEATED_SIZE = 4 << 20  # of second copies of headers, in branches that may not be taken

_FILE_PRAGMAS = r"system_header|dependency|include_alias|include_instead"
_OPENING, _CONTINUING = ("if", "ifdef", "ifndef"), ("elif", "elifdef", "elifndef", "else")


class NeedsTree(Exception):
    """The program is not ordinary. The text says why."""


def line_directive(number: int, name: str) -> str:
    """Return the #line that makes errors and __FILE__ name a file."""
    label = re.sub(r'["\\?\x00-\x1f\ud800-\udfff]', "_", name)
    return f'#line {number} "{label}"'


def paste(sources: Sources, macros: str) -> tuple[str, list[str]]:
    """Return the text, and each #include that is surely compiled and whose file was not found.

    `macros` has a #define line for each macro that the program gets from outside its files.
    """
    _read_headers(sources)
    texts = [macros, *sources.texts.values()]
    code = "\n".join(map(code_of, texts))
    for word in words_used(code, FILE_WORDS):
        raise NeedsTree(f"it uses {word}")
    code = re.sub(r"#\s*pragma\s+once\b", "", code)
    if words_used(code, ["_Pragma"]) and re.search(rf"\b(once|{_FILE_PRAGMAS})\b", code):
        raise NeedsTree("a _Pragma may be about files")

    paster = _Paster(sources, texts)
    included: set[str] = set()
    for name in sources.main:
        paster.add_file(name, included, is_certain=True)
    if "__FILE" in macros:  # a key has the files' names only if its text shows that they matter
        paster.lines.append("#define CLKERNELS_FILE __FILE__")
    return "\n".join(paster.lines) + "\n", paster.missing


def _read_headers(sources: Sources) -> None:
    """Read the headers of every branch. A problem shows again when its #include is pasted."""
    queue = list(sources.main)
    for name in queue:
        for directive in scan(sources.texts[name]):
            if directive.name == "include" and HEADER_NAME.fullmatch(directive.argument):
                try:
                    header = sources.find(name, directive.argument)
                except SourceError:
                    continue
                if header and header not in queue:
                    queue.append(header)


class _Paster:
    def __init__(self, sources: Sources, texts: list[str]) -> None:
        self.sources = sources
        self.lines: list[str] = []
        self.missing: list[str] = []
        # The files being pasted, each with the number of guarded files that came before it.
        self._open: list[tuple[str, int]] = []
        self._numbers: dict[str, int] = {}  # of the files pasted so far
        self._certain_count = self._certain_size = self._repeated_size = 0
        self._line_macros = macros_reaching(texts, ["__LINE__"])
        # A guard is trusted only if nothing else sets its macro. pop_macro names one in a string.
        changes = [one for text in texts for one in scan(text) if one.name in ("define", "undef")]
        self._changes = Counter(one.macro for one in changes)
        self._changes.update(name for text in texts for name in re.findall(r'"(\w+)\\?"', text))

    def add_file(self, name: str, included: set[str], is_certain: bool) -> None:
        """Paste a file and its headers.

        Args:
            included: the guarded files that the compiler has surely entered if it gets here. They
                are not pasted again, which ends cycles.
            is_certain: whether the compiler surely gets here.
        """
        text = self.sources.texts[name]
        directives, lines = scan(text), text.removesuffix("\n").split("\n")
        guard = self._guard(text)
        self._open.append((name, len(included)))
        self._check_limits(name, is_certain)
        # #pragma once does nothing in pasted text, so it becomes an include guard.
        once = f"CLKERNELS_ONCE_{self._numbers[name]}" if any(map(_is_once, directives)) else None
        if guard:
            included.add(name)
        self.lines += [f"#ifndef {once}"] if once else []
        self.lines.append(line_directive(1, name))

        branches = [included]  # what is surely included in each open branch
        copied, has_moved, has_own_numbers = 0, False, False
        for directive in directives:
            self.lines += lines[copied : directive.start]
            own_lines, copied = lines[directive.start : directive.stop], directive.stop
            where = f"{name}:{directive.start + 1}"
            is_sure = is_certain and branches[-1] is included
            if _may_open_comment(directive):
                raise NeedsTree(f"the /* at {where} starts a comment only if that line is skipped")
            if directive.name == "include" and not has_own_numbers:
                self._include(name, directive, branches[-1], is_sure)
                self.lines.append(line_directive(directive.stop + 1, name))
                has_moved = True
                continue
            if self._needs_tree(directive, has_moved):
                raise NeedsTree(f"it has #{directive.name} at {where}")
            if _is_once(directive):
                own_lines = [f"#define {once}"] + [""] * (len(own_lines) - 1)
                branches[-1].add(name)
            self.lines += own_lines
            if directive.name == "line" or directive.name.isdigit():
                has_own_numbers = True
            elif directive.name in _OPENING:
                is_guard = guard and directive is directives[0]
                branches.append(included if is_guard else set(branches[-1]))
            elif directive.name in (*_CONTINUING, "endif"):
                if len(branches) == 1:
                    _refuse(f"{where}: #{directive.name} without #if", is_certain)
                if has_moved and has_own_numbers:
                    raise NeedsTree(f"{name} has both #line and #include")
                branches.pop()
                branches += [] if directive.name == "endif" else [set(branches[-1])]
                if has_moved:  # the compiler skips a #line in a branch that it doesn't take
                    self.lines.append(line_directive(directive.stop + 1, name))
            elif directive.name == OPEN_COMMENT:
                _refuse(f"{where}: a comment is not closed at the end of the file", is_certain)
        if len(branches) > 1:
            _refuse(f"{name}: #if without #endif", is_certain)
        self.lines += [*lines[copied:], ""]  # a backslash at the file's end joins the empty line
        self.lines += ["#endif"] if once else []
        self._open.pop()

    def _include(self, name: str, directive: Directive, included: set[str], is_sure: bool) -> None:
        spelling, where = directive.argument, f"{name}:{directive.start + 1}"
        if not HEADER_NAME.fullmatch(spelling):
            raise NeedsTree(f"a macro names the header at {where}")
        try:
            header = self.sources.find(name, spelling)
        except AmbiguousInclude as error:
            raise NeedsTree(str(error)) from None
        except SourceError as error:
            return _refuse(str(error), is_sure)
        if header is None:
            self.lines.append(f"#include {spelling}")  # the driver has it, or reports the error
            self.missing += [f"{where}: {spelling}"] if is_sure else []
        elif header in included:
            guard = self._guard(self.sources.texts[header])
            if guard:  # should the driver predefine another file's guard, this stops the build
                self.lines += [f"#ifndef {guard}", "#error clkernels left a header out", "#endif"]
        elif (header, len(included)) in self._open:  # no guard has come to end this cycle
            if is_sure and name == header:
                raise SourceError(f"{where}: {spelling} includes itself. Give it a guard.")
            raise NeedsTree(f"{header} includes itself without a plain guard")
        else:
            self.add_file(header, included, is_sure)

    def _needs_tree(self, directive: Directive, has_moved: bool) -> bool:
        if directive.name == "pragma":
            return bool(re.search(_FILE_PRAGMAS, directive.argument))
        if directive.name == "elif":  # it has a wrong line number after a skipped, pasted header
            words = re.findall(r"\w+", directive.argument)
            return has_moved and not self._line_macros.isdisjoint(words)
        return directive.name in ("include", "include_next", "import", "embed")

    def _guard(self, text: str) -> str | None:
        """Return the macro of a plain include guard that hides all of a file."""
        directives = scan(text)
        start = re.match(
            r"\s*#\s*(?:ifndef\s+|if\s*!\s*defined[\s(]+)(\w+)[\s)]*#\s*define\s+\1(\s+1)?\s*\n",
            code_of(text),
        )
        if not start or self._changes[start[1]] > 1 or start[1].startswith(("cl_", "__opencl")):
            return None
        depth = 0
        for directive in directives[:-1]:
            depth += (directive.name in _OPENING) - (directive.name == "endif")
            if depth == 0 or (depth == 1 and directive.name in _CONTINUING):
                return None
        return start[1] if re.search(r"#\s*endif.*\s*\Z", code_of(text)) else None

    def _check_limits(self, name: str, is_certain: bool) -> None:
        """Count a file against the limits. What only may be compiled is left to the compiler."""
        size = len(self.sources.texts[name])
        if is_certain:
            self._certain_count += 1
            self._certain_size += size
        elif name in self._numbers:
            self._repeated_size += max(size, 1000)
        self._numbers.setdefault(name, len(self._numbers))
        if len(self._open) > MAX_DEPTH:
            _refuse(f"{name}: #include is nested deeper than the limit of {MAX_DEPTH}", is_certain)
        if self._certain_count > MAX_INCLUSIONS or self._certain_size > MAX_SIZE:
            raise SourceError(
                f"{self._open[0][0]}: with its headers, it passes the limit of {MAX_INCLUSIONS:,} "
                f"inclusions or {MAX_SIZE >> 20} MiB, at {name}. Give headers include guards, and "
                "pass large tables to the kernel in a buffer."
            )
        if self._repeated_size > _MAX_REPEATED_SIZE:
            raise NeedsTree("its headers include each other in too many branches")


def _may_open_comment(directive: Directive) -> bool:
    """Return whether a message or a header's name has a /* with no */, as in `#warning a/*.h`."""
    return bool(re.search(r"/\*(?!.*\*/)", without_literals(directive.argument)))


def _is_once(directive: Directive) -> bool:
    """Return whether this is #pragma once. Compilers ignore what follows the word."""
    return directive.name == "pragma" and bool(re.match(r"once(?![\w$])", directive.argument))


def _refuse(problem: str, is_certain: bool) -> None:
    """Fail now if the compiler surely would. Otherwise it decides, from a tree."""
    raise SourceError(problem) if is_certain else NeedsTree(problem)
