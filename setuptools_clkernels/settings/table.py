"""Turns [tool.clkernels] into a Config."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import ConfigError
from ..runtime.wording import suggest
from .config import Config, ProgramTable, Settings
from .keys import PROGRAM_KEYS, PROJECT_KEYS, SETTING_KEYS, Keys, checked_table, dotted
from .pyproject import TABLE

MAX_VARIANTS = 10_000
FEWER_VARIANTS = "List the usual values only: others still build from source."


def parse(table: object, root: Path) -> Config:
    values = _validated(TABLE, table, PROJECT_KEYS | SETTING_KEYS)
    defaults = Settings(**{name: values.pop(name) for name in vars(Settings()) if name in values})
    programs = {}
    for name, program in values.pop("programs", {}).items():
        key = dotted(f"{TABLE}.programs", name)
        own = _validated(key, program, PROGRAM_KEYS | SETTING_KEYS)
        sources = own.pop("sources", ())
        merged = {**own, "defines": {**defaults.defines, **own.get("defines", {})}}
        programs[name] = ProgramTable(key, replace(defaults, **merged), sources, frozenset(own))
    for program in (ProgramTable(TABLE, defaults), *programs.values()):
        count = math.prod(map(len, program.settings.defines.values()))
        if count > MAX_VARIANTS:
            problem = f"the matrix has {count:,} variants, over the limit of {MAX_VARIANTS:,}"
            raise ConfigError(program.key_of("defines"), f"{problem}. {FEWER_VARIANTS}")
    return Config(root, defaults, programs, **values)


def _validated(key: str, table: object, keys: Keys) -> dict[str, Any]:
    values = {}
    for name, value in checked_table(key, table).items():
        if name not in keys:
            hint = suggest(name.lower(), keys) or f" (the keys are {', '.join(keys)})"
            if name in PROJECT_KEYS:
                hint = f" (it belongs under [{TABLE}], above any program's table)"
            raise ConfigError(key, f'unknown key "{name}"{hint}')
        values[name.replace("-", "_")] = keys[name](f"{key}.{name}", value)
    return values
