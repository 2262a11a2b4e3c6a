"""`clkernels devices`."""

from __future__ import annotations

import argparse
import json
from collections.abc import Mapping
from pathlib import Path

from ..compiler.devices import distinct, probe
from ..compiler.process.workspace import Workspace
from ..compiler.targets import on_device
from ..errors import BuildError
from ..settings.config import Config
from . import console


def run(arguments: argparse.Namespace) -> None:
    with Workspace(arguments.launcher) as workspace:
        survey = probe(workspace)
        if survey.trouble:
            raise BuildError(survey.trouble)
        compilers = [on_device(device, Config(Path(), timeout=60)) for device in distinct(survey.devices)]
        faults = {compiler.device.id: str(compiler.fault) for compiler in compilers if compiler.is_broken(workspace)}
    console.warn_all([*survey.warnings, *faults.values()])
    found = [device for device in survey.devices if device.id not in faults]
    if arguments.json:
        fields = ("id", "name", "platform", "types", "identity", "abilities")
        print(json.dumps([{field: getattr(device, field) for field in fields} for device in found], indent=1))
    elif found:
        rows = ([one.id, one.name, "/".join(one.types), one.platform, identity_text(one.identity)] for one in found)
        console.table(["id", "device", "type", "platform", "identity"], rows)
    elif not faults:
        print("No OpenCL device found. For a CPU driver: pip install pocl-binary-distribution")


def identity_text(identity: Mapping[str, str], separator: str = "\n") -> str:
    return separator.join(f"{field}: {value}" for field, value in identity.items())
