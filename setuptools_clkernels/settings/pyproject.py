"""Finds [tool.clkernels] in a project's pyproject.toml."""

import json
import sys
from pathlib import Path
from typing import Any

from ..errors import ConfigError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

TABLE = "tool.clkernels"


def read(root: Path) -> dict[str, Any]:
    path = root / "pyproject.toml"
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(str(path), f"{error.strerror}. Run this in the project's root.") from None
    except UnicodeDecodeError as error:
        raise ConfigError(str(path), f"it is not UTF-8 ({error}). Save it as UTF-8.") from None
    except RecursionError:
        raise ConfigError(str(path), "it is nested too deeply to be read.") from None
    except tomllib.TOMLDecodeError as error:
        about_escape = "'\\'" in str(error) or "hex value" in str(error)
        hint = ". Write paths with /, not a backslash." if about_escape else ""
        raise ConfigError(str(path), f"{error}{hint}") from None


def load_schema(tool: str = "clkernels") -> Any:
    """Return the table's JSON schema, for validate-pyproject."""
    return json.loads((Path(__file__).parent.parent / "schema.json").read_bytes())


def dig(document: object, *keys: str) -> Any:
    """Return the value under nested keys, or None."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def misspelt_table(document: dict[str, Any]) -> str | None:
    """Return a hint, if some table looks as if it was meant to be ours."""
    from difflib import get_close_matches

    tables = {name: name for name in document}
    for parent in ("tool", "tools"):
        if isinstance(document.get(parent), dict):
            tables.update({f"{parent}.{name}": name for name in document[parent]})
    for table, name in tables.items():
        if get_close_matches(name.lower(), ["clkernels", "setuptools-clkernels"], cutoff=0.89):
            return f"pyproject.toml has [{table}], which is ignored (did you mean [{TABLE}]?)"
    return None
