"""Runs `clkernels build` and `check`, and `devices` and `compilers`, which those build with."""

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
        listed = []
        for one in found:
            target = api.target_entry(one.as_target())
            listed.append({"id": one.id, **target, "types": one.types, "answers": one.answers})
        print(json.dumps(listed, indent=1))
    elif found:
        rows = (
            [one.id, one.name, "/".join(one.types), one.platform, console.fields(one.identity)]
            for one in found
        )
        console.table(["id", "device", "type", "platform", "identity"], rows)
    elif not device_list.warnings:
        print("No OpenCL device found. For a CPU driver: pip install pocl-binary-distribution")


def compilers(arguments: argparse.Namespace) -> int:
    if arguments.action == "remove":
        removed = api.remove_compilers(arguments.names, console.say)
        print(f"Removed {', '.join(removed)}." if removed else "None of these is installed.")
        return 0

    failures = []
    if arguments.action == "install":
        failures = api.install_compilers(arguments.names, console.progress(), console.say)
    folder, installed = api.list_compilers()
    rows = [[one.name, version, console.size(size), one.serves] for one, version, size in installed]
    if rows:
        console.table(["compiler", "version", "size", "serves"], rows, f"In {folder}:")
    elif not failures:
        print(f"There is no compiler in {folder}. See `clkernels compilers install --help`.")
    for failure in failures:
        console.say(f"error: {failure}")
    return 1 if failures else 0
