"""Implements `clkernels build`, `check` and `devices`."""

import argparse
import json

from .. import api, console
from ..api import Project, Purpose
from ..errors import counted


def build(arguments: argparse.Namespace) -> None:
    project = Project.read(arguments.project.absolute())
    if arguments.out:
        folder, purpose = arguments.out, Purpose.FOLDER
    else:
        folder, purpose = project.bundle_in_place(), Purpose.IN_PLACE
    console.build(project, folder, purpose, launcher=arguments.launcher)
    console.say(f"wrote {folder}")


def check(arguments: argparse.Namespace) -> None:
    project = Project.read(arguments.project.absolute())
    if project.config.package:
        project.bundle_in_place()
    checked = api.check(project, launcher=arguments.launcher, progress=console.progress())
    console.warn_all(checked.warnings)
    targets = f" and for {counted(checked.targets, 'target')}" if checked.targets else ""
    programs, devices = counted(checked.programs, "program"), counted(checked.devices, "device")
    console.say(f"ok: checked {programs} on {devices}{targets}")


def devices(arguments: argparse.Namespace) -> None:
    device_list = api.devices(launcher=arguments.launcher)
    console.warn_all(device_list.warnings)
    found = device_list.devices
    if arguments.json:
        listed = [
            {
                "id": one.id,
                **api.target_entry(one.as_target()),
                "types": one.types,
                "answers": one.answers,
            }
            for one in found
        ]
        print(json.dumps(listed, indent=1))
    elif found:
        rows = (
            [one.id, one.name, "/".join(one.types), one.platform, console.fields(one.identity)]
            for one in found
        )
        console.table(["id", "device", "type", "platform", "identity"], rows)
    elif not device_list.warnings:
        print("No OpenCL device found. For a CPU driver: pip install pocl-binary-distribution")
