"""`clkernels check`."""

import argparse

from .. import api
from . import console, progress
from .console import counted


def run(arguments: argparse.Namespace) -> None:
    project = api.Project.read(arguments.project.absolute())
    if project.config.package:
        project.bundle_in_place()
    checked = api.check(project, progress=progress.shown())
    console.warn_all(checked.warnings)
    targets = f" and for {counted(checked.targets, 'target')}" if checked.targets else ""
    console.say(f"ok: checked {counted(checked.programs, 'program')} on {counted(checked.devices, 'device')}{targets}")
