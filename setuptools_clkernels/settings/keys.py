"""Lists the keys of [tool.clkernels], and checks their values."""

import re
import shlex
from collections.abc import Callable, Iterable
from typing import Any

from ..errors import ConfigError
from ..runtime.declared import spell
from ..runtime.errors import UsageError
from ..runtime.source.keys import split_options
from ..runtime.source.limits import reads_files
from ..runtime.wording import suggest
from .config import EVERY_KERNEL, Launch
from .targets import TARGET_NAMES, driver_of_target

MACRO = "[A-Za-z_][A-Za-z0-9_]*"
REQUIREMENT = r"images|(cl|cles)_\w+"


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
        if not (isinstance(name, str) and re.fullmatch(MACRO, name)):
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
            problem = f"{item!r} holds a control character. In paths, write / for a backslash."
            raise ConfigError(key, problem)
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
        if not re.fullmatch(REQUIREMENT, item):
            usual = ["cl_khr_fp64", "cl_khr_fp16"]
            hint = suggest(item, ["images"]) or suggest(f"cl_khr_{item}", usual)
            problem = f'"{item}" is neither "images" nor the name of an extension{hint}'
            raise ConfigError(key, problem)
    return items


def _options(key: str, value: object) -> tuple[str, ...]:
    flags, folders = split_options(_strings(key, value))
    if folders:
        raise ConfigError(key, f"drivers mishandle -I paths. Move {folders[0]} to include-dirs.")
    for flag in flags:
        if not flag.startswith("-") or set(flag) & set("\"'\\") or flag in ("-D", "-U"):
            problem = f"{flag} is not an option that every driver reads alike"
            remedy = "Put a value with spaces or quotes in defines, and a folder in include-dirs."
            raise ConfigError(key, f"{problem}. {remedy}")
        if reads_files(flag):
            problem = f"{flag} reads files that would not ship. Use sources or include-dirs."
            raise ConfigError(key, problem)
    return tuple(flags)


def _defines(key: str, value: object) -> dict[str, tuple[str, ...]]:
    defines = {}
    for name, values in checked_table(key, value).items():
        try:
            defines[name] = tuple(dict.fromkeys(spell(name, one) for one in _listed(values)))
        except UsageError as error:
            raise ConfigError(dotted(key, name), str(error)) from None
        if not defines[name]:
            problem = "an empty list gives no variant. List a value, or remove it."
            raise ConfigError(dotted(key, name), problem)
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


# Each key has a function that takes its dotted name and its value, and returns that checked.
Keys = dict[str, Callable[[str, Any], Any]]
PROJECT_KEYS: Keys = {
    "package": _package,
    "record": _commands,
    "files": _paths,
    "exclude": _paths,
    "devices": _strings,
    "targets": _targets,
    "autoload": _boolean,
    "require-binaries": _boolean,
    "verify": _boolean,
    "timeout": _seconds,
    "cubin": _boolean,
    "recordings": _paths,
    "prebuilt": _paths,
    "programs": checked_table,
}
# These stand in a program's table, or in the project's as defaults.
SETTING_KEYS: Keys = {
    "include-dirs": _paths,
    "options": _options,
    "defines": _defines,
    "dynamic-defines": checked_macros,
    "local-sizes": _local_sizes,
    "requires": _requirements,
    "jit": _boolean,
}
PROGRAM_KEYS: Keys = {"sources": _paths}
