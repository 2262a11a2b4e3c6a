"""Turns a program's files into what a driver is given: one text, with a tree if it needs one."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..errors import SourceError
from ..manifest import ProgramEntry
from ..reader import Bundle
from .collect import PLAIN_CALL, TreeCollector
from .directives import FILE_WORDS, code_of, scan, words_used
from .disk import DiskSources
from .includes import Sources
from .keys import define_lines, options_in_force, text_key
from .limits import LAYOUT_WORDS, macros_reaching, reads_files_in_assembly, traps
from .paste import NeedsTree, paste
from .tree import Tree


class Assembled(NamedTuple):
    text: str  # the program's #define lines go before this
    tree: Tree | None = None
    why_tree: str = ""
    missing: Sequence[str] = ()  # each #include that is surely compiled, and whose file is absent

    def source(self, defines: Mapping[str, str]) -> str:
        """Return the text that the driver is given for these defines."""
        return define_lines(defines) + self.text

    def key(self, defines: Mapping[str, str], flags: Sequence[str]) -> str:
        return text_key(self.source(defines), flags)


def assemble(
    sources: Sources, variants: Iterable[Mapping[str, str]], flags: Iterable[str]
) -> Assembled:
    """Return what serves all these sets of defines, with these compiler flags."""
    macros = macro_lines(variants, flags)
    try:
        text, missing = paste(sources, macros)
        assembled = Assembled(text, missing=missing)
    except NeedsTree as reason:
        if isinstance(sources, DiskSources):
            tree = TreeCollector(sources, macros).tree()
        else:
            tree = Tree.of_links(sources)
        assembled = Assembled(tree.text, tree, str(reason))
    for name, text in {"a define": macros, **sources.texts}.items():
        if reads_files_in_assembly(code_of(text)):
            raise SourceError(
                f"{name} has .include or .incbin in inline assembly, and that file can't ship. "
                "Put its content in the source."
            )
    return _with_traps(assembled, [macros, *sources.texts.values()])


def _with_traps(assembled: Assembled, texts: Iterable[str]) -> Assembled:
    """Make it an error to expand a word whose value depends on how the files are put together."""
    words = words_used("\n".join(map(code_of, texts)), LAYOUT_WORDS)
    return assembled._replace(text=traps(words) + assembled.text)


def assemble_declared(
    bundle: Bundle, program: ProgramEntry, defines: Mapping[str, str]
) -> Assembled:
    """Assemble a variant at run time, from the project's own files if the bundle is editable."""
    root = bundle.editable_root()
    variants, flags = [*program.variants, defines], options_in_force(program.options)[0]
    if root and program.live:
        live = DiskSources.of_files(root, program.live["sources"], program.live["include_dirs"])
        return assemble(live, variants, flags)
    texts = bundle.texts(program)
    listed = macro_lines(program.variants, program.options).splitlines()
    unlisted = [line for line in macro_lines([defines], flags).splitlines() if line not in listed]
    if unlisted:
        _check_unlisted_macros("\n".join(unlisted), [*listed, *texts.values()])
    if program.tree:
        tree = Tree(program.tree["main"], program.tree["folders"], program.tree["paths"], texts)
        assembled = Assembled(tree.text, tree, program.tree["why"])
        return _with_traps(assembled, [*listed, *unlisted, *texts.values()])
    return assemble(Sources(program.main, texts, program.links), variants, flags)


def _check_unlisted_macros(macros: str, texts: list[str]) -> None:
    """Refuse macros that may ask about a header which the build had no reason to ship."""
    names = {directive.macro for directive in scan(macros)}
    has_include_macros = macros_reaching([*texts, macros], FILE_WORDS)
    dependent_macros = macros_reaching(texts, names)
    is_affected = bool(names & has_include_macros)
    for text in texts:
        for directive in scan(text):
            if directive.name in ("if", "elif"):
                words = set(re.findall(r"\w+", PLAIN_CALL.sub("", directive.argument)))
                is_affected |= bool(words & has_include_macros and words & dependent_macros)
    if is_affected:
        raise SourceError(
            f"a macro among {', '.join(sorted(names))} may bear on a __has_include. "
            "List that value in [tool.clkernels]."
        )


def macro_lines(variants: Iterable[Mapping[str, str]], flags: Iterable[str]) -> str:
    """Return a #define line for each macro that a program gets from its table or its flags."""
    macros = [f"{name} {value}" for defines in variants for name, value in defines.items()]
    macros += [flag[2:].replace("=", " ", 1) for flag in flags if flag.startswith(("-D", "-U"))]
    return "".join(f"#define {macro}\n" for macro in dict.fromkeys(macros))
