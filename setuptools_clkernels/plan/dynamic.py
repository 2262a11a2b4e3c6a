"""Plans the programs whose dynamic defines are left without a value.

`compiler/dynamic.py` builds them, and `runtime/source/dynamic.py` binds the values at load.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from ..runtime.declared import variant_label
from ..runtime.source import keys
from ..runtime.source.assemble import macro_lines
from ..runtime.source.directives import code_of, scan, without_literals, words_used
from ..runtime.source.dynamic import defines_of, int_values, with_any, with_any_defines
from ..runtime.source.limits import macros_reaching
from ..settings.config import Config
from .declarations import DeclaredProgram
from .programs import DynamicTemplate, Plan, Program
from .recording import RecordedProgram

_DEFINED = re.compile(r"\bdefined\b[\s(]*\w+")
# In any other directive but #define, the preprocessor or the compiler needs the number itself.
_IGNORE_VALUES = ("define", "undef", "ifdef", "ifndef", "elifdef", "elifndef", "error", "warning")
# The code that reads a value has these words, and is expanded among the program's macros.
_READING_WORDS = {"int", "unsigned", "long", "char", "__constant", "get_work_dim"}


@dataclass
class DynamicProgram:
    """Stands for all the templates that differ only in its dynamic defines."""

    program: Program  # its text and options don't define them
    templates: list[DynamicTemplate] = field(default_factory=list)
    aliases: set[str] = field(default_factory=set)


def add_declared(
    plan: Plan, declared: DeclaredProgram, program: Program, defines: Mapping[str, str]
) -> None:
    """Add a variant's templates: with the table's dynamic defines, and with the unlisted too."""
    settings = declared.table.settings
    listed = tuple(int_values(defines, settings.dynamic_defines))
    for names in filter(None, dict.fromkeys([listed, listed + program.unlisted])):
        plan.templates.append(DynamicTemplate(program, names, settings.options, declared, defines))


def add_recorded(plan: Plan, config: Config, program: Program, recorded: RecordedProgram) -> None:
    names = tuple(int_values(defines_of(recorded.options), config.defaults.dynamic_defines))
    if names and all(map(keys.is_plain, recorded.options)):
        template = DynamicTemplate(program, names, recorded.options, sources=recorded.sources)
        plan.templates.append(template)


def unlisted_names(declared: DeclaredProgram, defines: Mapping[str, str]) -> tuple[str, ...]:
    """Return the dynamic defines that a variant mentions, and has no value of."""
    names = [name for name in declared.table.settings.dynamic_defines if name not in defines]
    if not names:
        return ()
    mentioned = declared.dynamic_defines_in_files + words_used(" ".join(defines.values()), names)
    return tuple(name for name in names if name in mentioned)


def drop_refused_names(plan: Plan, config: Config) -> None:
    """Take out of each template the defines that can't be dynamic there, and say why."""
    wanted = {*config.defaults.dynamic_defines}
    wanted.update(*(table.settings.dynamic_defines for table in config.programs.values()))
    unused = wanted.difference(*(template.names for template in plan.templates))
    for name in sorted(unused) if plan.programs else ():
        plan.warnings.append(_why_unused(plan, name))

    # All variants of a declared program are judged together, so that its text is read only once.
    groups: dict[str, list[DynamicTemplate]] = {}
    for template in plan.templates:
        group = template.declared.name if template.declared else template.program.key
        groups.setdefault(group, []).append(template)
    plan.templates = []
    for templates in groups.values():
        first, refused = templates[0], set()
        macros = macro_lines([template.defines for template in templates], first.flags)
        text = first.program.all_text.removeprefix(keys.define_lines(first.defines))
        for name in dict.fromkeys(name for template in templates for name in template.names):
            why = _why_not_dynamic([macros, text], name)
            if why:
                refused.add(name)
                label = first.declared.name if first.declared else first.program.label
                plan.warnings.append(refusal(replace(first.program, label=label), [name], why))
        for template in templates:
            names = tuple(sorted(set(template.names) - refused))
            if names:
                plan.templates.append(replace(template, names=names))


def _why_unused(plan: Plan, name: str) -> str:
    for program in plan.programs.values():
        _, own_text = keys.split_define_lines(program.all_text)  # without the table's defines
        if re.search(rf"(?m)^[ \t]*#[ \t]*define[ \t]+{name}\b", own_text):
            return (
                f"{name} can't be dynamic, as it is a #define in the text of {program.label}. Only "
                "a -D option, or a value in `defines`, can be dynamic."
            )
    return f"{name} is a dynamic define, but no program gives it an int value by -D or `defines`"


def refusal(program: Program, names: Iterable[str], why: str) -> str:
    """Return the warning for defines that a program can't have as dynamic ones."""
    name = program.label.partition(" [any ")[0]
    return f"{name} gets no dynamic binary for {' and '.join(names)}, as {why}"


def _why_not_dynamic(texts: list[str], name: str) -> str | None:
    """Find the uses that would compile and mean something else. The compiler refuses the rest."""
    directives = [directive for text in texts for directive in scan(text)]
    definitions = [directive for directive in directives if directive.name == "define"]
    macros = {definition.macro for definition in definitions}
    dependent_macros = macros_reaching(texts, [name])
    for word in sorted(_READING_WORDS & macros):
        return f"the program has a macro named {word}"

    def uses_it(code: str) -> bool:
        return not dependent_macros.isdisjoint(re.findall(r"\w+", code))

    for directive in directives:
        if directive.name not in _IGNORE_VALUES and uses_it(_DEFINED.sub("", directive.argument)):
            return f"a #{directive.name} needs its value"

    stringifiers = []
    for directive in definitions:
        if re.search("(?<!#)#(?!#)", without_literals(directive.argument)):
            stringifiers.append(directive.macro)
    code = without_literals("\n".join(map(code_of, texts)))
    code = re.sub(r"#\s*(define|undef|ifn?def)\s+\w+", "", code)  # these lines expand no such name
    for what, words in (
        ("the # operator, to which its spelling counts", stringifiers),
        ("__builtin_constant_p", ["__builtin_constant_p"]),
    ):
        for macro in macros_reaching(texts, words):
            for use in re.finditer(rf"\b{macro}\b", code):
                if uses_it(_arguments(code, use.end())):
                    return f"it is passed to {what}"
    return None


def _arguments(code: str, start: int) -> str:
    """Return the parentheses that follow a macro's name.

    A bare name may be called by another macro, so then return the code around it.
    """
    if not code[start:].lstrip().startswith("("):
        return code[code.rfind("\n", 0, start) + 1 :].partition("\n")[0]
    depth = 0
    for bracket in re.finditer("[()]", code[start:]):
        depth += 1 if bracket[0] == "(" else -1
        if not depth:
            return code[start : start + bracket.end()]
    return code[start:]


def dynamic_programs(
    plan: Plan, templates: Iterable[DynamicTemplate], names: Collection[str] | None = None
) -> dict[str, DynamicProgram]:
    """Return the programs by key. With `names`, leave open only those, where a template has all."""
    found: dict[str, DynamicProgram] = {}
    for template in templates:
        if names is None or set(names) <= set(template.names):
            program, alias = _without_values(plan, template, tuple(sorted(names or template.names)))
            entry = found.setdefault(program.key, DynamicProgram(program))
            entry.program = entry.program.joined(program)
            entry.templates.append(template)
            entry.aliases.update(filter(None, [alias]))
    return found


def _without_values(
    plan: Plan, template: DynamicTemplate, names: tuple[str, ...]
) -> tuple[Program, str | None]:
    """Return a template's program without its values of `names`, and an alias of its key."""
    exact = plan.programs.get(template.program.key, template.program)  # with all its launches
    text, options, alias = template.program.text, template.program.options, None
    if template.declared:
        declared, body = template.declared, template.declared.assembled.text
        defines = with_any_defines(template.defines, names)
        key = keys.text_key(keys.define_lines(defines) + body, template.flags)
        alias = declared.key_as_options(defines)
        fixed = {name: value for name, value in defines.items() if name not in names}
        text = keys.define_lines(fixed) + body
        shown = [name for name in fixed if name in declared.axes]
        label = variant_label(declared.name, fixed, shown)
    else:
        assert template.sources
        key = keys.sources_key(template.sources, with_any(keys.sort_defines(template.flags), names))
        starts = tuple(f"-D{name}=" for name in names)
        options = tuple(option for option in options if not option.startswith(starts))
        label = exact.label
    label += f" [any {', '.join(names)}]"
    unlisted = tuple(name for name in exact.unlisted if name not in names)
    program = replace(exact, key=key, label=label, text=text, options=options)
    return replace(program, dynamic=names, unlisted=unlisted), alias
