"""Prints the JSON schema of [tool.clkernels], for editors and for validate-pyproject.

After a change to the keys or the targets, write its file again:

    .venv/bin/python scripts/schema.py > setuptools_clkernels/schema.json
"""

import json
import re

from setuptools_clkernels.settings import keys
from setuptools_clkernels.settings.config import Config, Settings
from setuptools_clkernels.settings.targets import TARGET_NAMES


def one_or_list(item, **limits):
    return {"anyOf": [item, {"type": "array", "items": item, **limits}]}


def matching(pattern):
    return {"type": "string", "pattern": f"^({pattern})$"}


def target_pattern():
    """Match the drivers' targets, with any model number: drivers accept more than they list."""
    patterns = [re.sub(r"\d{2,}(?=[a-z]?$)", "[1-9][0-9]+", name) for name in TARGET_NAMES]
    return "|".join(["none", *sorted(set(patterns))])


BOOLEAN = {"type": "boolean"}
TEXTS = one_or_list({"type": "string", "pattern": r"\S"})
EXTENT = {"type": "integer", "minimum": 1}
SIZES = {"anyOf": [EXTENT, {"type": "array", "items": one_or_list(EXTENT, minItems=1, maxItems=3)}]}
DEFINES = {
    "type": "object",
    "propertyNames": matching(rf"{keys.MACRO}(\([A-Za-z0-9_,. ]*\))?"),
    "additionalProperties": one_or_list({"type": ["string", "number", "boolean"]}, minItems=1),
}
# Each key's schema and description.
KEYS = {
    "package": (matching(r"[^\W\d]\w*(\.[^\W\d]\w*)*"), "The package that gets the bundle."),
    "record": (TEXTS, "Commands that the build runs, to compile what they build."),
    "files": (TEXTS, "Patterns of kernel files. Each is one program, named by its stem."),
    "exclude": (TEXTS, "Patterns of files that are not programs."),
    "devices": (TEXTS, "Device types, or patterns of a platform's or a device's name."),
    "targets": (
        one_or_list(matching(target_pattern())),
        "Families of machines to build for, besides the devices here.",
    ),
    "autoload": (BOOLEAN, "Intercept as soon as pyopencl is imported."),
    "require-binaries": (BOOLEAN, "Fail, rather than warn, when a binary is missing."),
    "verify": (BOOLEAN, "Run the commands of `record` again, against the finished bundle."),
    "timeout": (
        {"type": "number", "exclusiveMinimum": 0},
        "Seconds for one program on one device, and for one run of a recorded command.",
    ),
    "cubin": (BOOLEAN, "Also ship machine code for NVIDIA's GPUs."),
    "recordings": (TEXTS, "Patterns of files made by `clkernels record`."),
    "prebuilt": (TEXTS, "Patterns of bundles made by `clkernels build --out`."),
    "programs": ({"type": "object"}, "Programs by name, each with its own settings."),
    "include-dirs": (TEXTS, "Folders to search for headers."),
    "options": (TEXTS, "Compiler options."),
    "defines": (DEFINES, "Macros. A list gives a variant for each value."),
    "dynamic-defines": (
        one_or_list(matching(keys.MACRO)),
        "Macros for which one binary serves any int value.",
    ),
    "local-sizes": (
        {"anyOf": [SIZES, {"type": "object", "additionalProperties": SIZES}]},
        "Launches to have machine code for: for every kernel, or by kernel.",
    ),
    "requires": (
        one_or_list(matching(keys.REQUIREMENT)),
        'Extensions, or "images". A device that lacks one skips the program.',
    ),
    "jit": (BOOLEAN, "If false, unlisted launches run generic code instead of compiling."),
    "sources": (TEXTS, "Files, joined in order."),
}


def table_schema(names):
    properties = {}
    for name in names:
        schema, description = KEYS[name]
        properties[name] = {"description": description, **schema}
        holder = Settings if name in keys.SETTING_KEYS else Config
        default = getattr(holder, name.replace("-", "_"), ())
        if isinstance(default, (bool, int)):
            properties[name]["default"] = default
    return {"type": "object", "additionalProperties": False, "properties": properties}


table = table_schema(keys.PROJECT_KEYS | keys.SETTING_KEYS)
program = table_schema(keys.PROGRAM_KEYS | keys.SETTING_KEYS)
table["properties"]["programs"]["additionalProperties"] = program
head = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "$id": "https://setuptools-clkernels.invalid/schema.json",
    "title": "tool.clkernels",
}
print(json.dumps(head | table, indent=2))
