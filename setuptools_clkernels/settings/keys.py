"""Lists the keys of [tool.clkernels], each with its validator and its JSON schema."""

import re
import shlex
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ..errors import ConfigError
from ..runtime.declared import spell
from ..runtime.errors import UsageError
from ..runtime.source.keys import split_options
from ..runtime.source.limits import reads_files
from ..runtime.wording import suggest
from .config import EVERY_KERNEL, Launch
from .targets import TARGET_NAMES, driver_of_target

_MACRO = "[A-Za-z_][A-Za-z0-9_]*"
_REQUIREMENT = r"images|(cl|cles)_\w+"


class Kind(NamedTuple):
    """Describes a kind of value, both to the parser and to editors."""

    validate: Callable[[str, Any], Any]  # takes the dotted key and its value
    schema: dict[str, Any]


class Key(NamedTuple):
    kind: Kind
    description: str


def dotted(key: str, name: str) -> str:
    return f"{key}.{name}" if re.fullmatch(r"[\w-]+", name) else f"{key}.{name!r}"


def checked_table(key: str, value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _expected(key, "a table", value)
    return value


def checked_targets(key: str, names: Iterable[str]) -> tuple[str, ...]:
    """Return the names of targets in lower case. `key` says where they came from."""
    found = dict.fromkeys(name.strip().lower() for name in names)
    found.pop("none", None)
    for name in found:
        if not driver_of_target(name):
            hint = f"{suggest(name, TARGET_NAMES)}. The targets are {', '.join(TARGET_NAMES)}."
            raise ConfigError(key, f'unknown target "{name}"{hint}')
    return tuple(found)


def checked_macros(key: str, value: object) -> tuple[str, ...]:
    """Return the names of macros, each once. `key` says where they came from."""
    for name in _listed(value):
        if not (isinstance(name, str) and re.fullmatch(_MACRO, name)):
            raise _expected(key, 'the name of a macro alone, such as "NIMAGE"', name)
    return tuple(dict.fromkeys(_listed(value)))


def _expected(key: str, wanted: str, value: object) -> ConfigError:
    return ConfigError(key, f"expected {wanted}, not {value!r}")


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _boolean(key: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise _expected(key, "true or false, without quotes", value)
    return value


def _seconds(key: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not value > 0:
        raise _expected(key, "a number of seconds above 0", value)
    return value


def _package(key: str, value: object) -> str:
    if not (isinstance(value, str) and all(part.isidentifier() for part in value.split("."))):
        wanted = 'the name that a package is imported by, such as "mypkg" or "mypkg.gpu"'
        raise _expected(key, wanted, value)
    return value


def _strings(key: str, value: object) -> tuple[str, ...]:
    for item in _listed(value):
        if not (isinstance(item, str) and item.strip()):
            raise _expected(key, "a list of strings, none of them empty", item)
        if not item.isprintable():
            raise ConfigError(
                key, f"{item!r} holds a control character. In paths, write / for a backslash."
            )
    return tuple(_listed(value))


def _paths(key: str, value: object) -> tuple[str, ...]:
    return tuple(path.replace("\\", "/") for path in _strings(key, value))


def _targets(key: str, value: object) -> tuple[str, ...]:
    return checked_targets(key, _strings(key, value))


_QUOTED = re.compile(r"""\\.|'[^']*'|"(\\.|[^"\\])*\"""")
_SHELL_SYNTAX = re.compile(r"[;&|<>]+|^\s*(cd\b(?=\s)|\w+=)")


def _commands(key: str, value: object) -> tuple[tuple[str, ...], ...]:
    """Split each command by the rules of a POSIX shell, so that it means the same everywhere."""
    commands = []
    for line in _listed(value):
        if not isinstance(line, str) or not line.strip() or "\0" in line:
            raise _expected(key, 'a command such as "python demo.py", or a list of commands', line)
        try:
            words = tuple(shlex.split(line))
        except ValueError as error:
            raise ConfigError(key, f"cannot split {line!r} into words: {error}") from None
        syntax = _SHELL_SYNTAX.search(_QUOTED.sub("", line))
        if syntax:
            remedy = "List several commands, or put that in a script."
            raise ConfigError(key, f'no shell runs {line!r}, so "{syntax[0]}" fails. {remedy}')
        if words == ("python",):
            raise ConfigError(key, 'write each command as one string, such as "python demo.py"')
        commands.append(words)
    return tuple(commands)


def _requirements(key: str, value: object) -> tuple[str, ...]:
    items = _strings(key, value)
    for item in items:
        if not re.fullmatch(_REQUIREMENT, item):
            usual = ["cl_khr_fp64", "cl_khr_fp16"]
            hint = suggest(item, ["images"]) or suggest(f"cl_khr_{item}", usual)
            raise ConfigError(
                key, f'"{item}" is neither "images" nor the name of an extension{hint}'
            )
    return items


def _options(key: str, value: object) -> tuple[str, ...]:
    flags, folders = split_options(_strings(key, value))
    if folders:
        raise ConfigError(key, f"drivers mishandle -I paths. Move {folders[0]} to include-dirs.")
    for flag in flags:
        if not flag.startswith("-") or set(flag) & set("\"'\\") or flag in ("-D", "-U"):
            raise ConfigError(
                key,
                f"{flag} is not an option that every driver reads alike. "
                "Put a value with spaces or quotes in defines, and a folder in include-dirs.",
            )
        if reads_files(flag):
            raise ConfigError(
                key, f"{flag} reads files that would not ship. Use sources or include-dirs."
            )
    return tuple(flags)


def _defines(key: str, value: object) -> dict[str, tuple[str, ...]]:
    defines = {}
    for name, values in checked_table(key, value).items():
        try:
            defines[name] = tuple(dict.fromkeys(spell(name, one) for one in _listed(values)))
        except UsageError as error:
            raise ConfigError(dotted(key, name), str(error)) from None
        if not defines[name]:
            raise ConfigError(
                dotted(key, name), "an empty list gives no variant. List a value, or remove it."
            )
    return defines


def _local_sizes(key: str, value: object) -> tuple[Launch, ...]:
    launches = []
    for kernel, sizes in value.items() if isinstance(value, dict) else [(EVERY_KERNEL, value)]:
        for size in map(_listed, _listed(sizes)):
            are_extents = all(type(extent) is int and extent > 0 for extent in size)
            if not (1 <= len(size) <= 3 and are_extents):
                wanted = "sizes such as [64, [16, 16]], each of one to three whole numbers above 0"
                raise _expected(dotted(key, kernel) if kernel else key, wanted, sizes)
            launches.append(Launch.of(kernel, size))
    return tuple(launches)


def _one_or_list(item: dict[str, Any], **limits: int) -> dict[str, Any]:
    return {"anyOf": [item, {"type": "array", "items": item, **limits}]}


def _matching(pattern: str) -> dict[str, Any]:
    return {"type": "string", "pattern": f"^({pattern})$"}


def _target_pattern() -> str:
    """Match the drivers' targets, with any model number: drivers accept more than they list."""
    patterns = [re.sub(r"\d{2,}(?=[a-z]?$)", "[1-9][0-9]+", name) for name in TARGET_NAMES]
    return "|".join(["none", *sorted(set(patterns))])


_TEXTS = _one_or_list({"type": "string", "pattern": r"\S"})
_EXTENT = {"type": "integer", "minimum": 1}
_SIZE = _one_or_list(_EXTENT, minItems=1, maxItems=3)
_SIZES = {"anyOf": [_EXTENT, {"type": "array", "items": _SIZE}]}
_DEFINES = {
    "type": "object",
    "propertyNames": _matching(rf"{_MACRO}(\([A-Za-z0-9_,. ]*\))?"),
    "additionalProperties": _one_or_list({"type": ["string", "number", "boolean"]}, minItems=1),
}
_BOOLEAN = Kind(_boolean, {"type": "boolean"})
_PATHS = Kind(_paths, _TEXTS)

PROJECT_KEYS = {
    "package": Key(
        Kind(_package, _matching(r"[^\W\d]\w*(\.[^\W\d]\w*)*")),
        "The package that gets the bundle.",
    ),
    "record": Key(
        Kind(_commands, _TEXTS), "Commands that the build runs, to compile what they build."
    ),
    "files": Key(_PATHS, "Patterns of kernel files. Each is one program, named by its stem."),
    "exclude": Key(_PATHS, "Patterns of files that are not programs."),
    "devices": Key(
        Kind(_strings, _TEXTS), "Device types, or patterns of a platform's or a device's name."
    ),
    "targets": Key(
        Kind(_targets, _one_or_list(_matching(_target_pattern()))),
        "Families of machines to build for, besides the devices here.",
    ),
    "autoload": Key(_BOOLEAN, "Intercept as soon as pyopencl is imported."),
    "require-binaries": Key(_BOOLEAN, "Fail, rather than warn, when a binary is missing."),
    "verify": Key(_BOOLEAN, "Run the commands of `record` again, against the finished bundle."),
    "timeout": Key(
        Kind(_seconds, {"type": "number", "exclusiveMinimum": 0}),
        "Seconds for one program on one device, and for one run of a recorded command.",
    ),
    "cubin": Key(_BOOLEAN, "Also ship machine code for NVIDIA's GPUs."),
    "recordings": Key(_PATHS, "Patterns of files made by `clkernels record`."),
    "prebuilt": Key(_PATHS, "Patterns of bundles made by `clkernels build --out`."),
    "programs": Key(
        Kind(checked_table, {"type": "object"}), "Programs by name, each with its own settings."
    ),
}
# These stand in a program's table, or in the project's as defaults.
SETTING_KEYS = {
    "include-dirs": Key(_PATHS, "Folders to search for headers."),
    "options": Key(Kind(_options, _TEXTS), "Compiler options."),
    "defines": Key(Kind(_defines, _DEFINES), "Macros. A list gives a variant for each value."),
    "dynamic-defines": Key(
        Kind(checked_macros, _one_or_list(_matching(_MACRO))),
        "Macros for which one binary serves any int value.",
    ),
    "local-sizes": Key(
        Kind(_local_sizes, {"anyOf": [_SIZES, {"type": "object", "additionalProperties": _SIZES}]}),
        "Launches to have machine code for: for every kernel, or by kernel.",
    ),
    "requires": Key(
        Kind(_requirements, _one_or_list(_matching(_REQUIREMENT))),
        'Extensions, or "images". A device that lacks one skips the program.',
    ),
    "jit": Key(_BOOLEAN, "If false, unlisted launches run generic code instead of compiling."),
}
PROGRAM_KEYS = {"sources": Key(_PATHS, "Files, joined in order.")}
