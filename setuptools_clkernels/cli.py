"""The `clkernels` program. Each command imports what it needs, so that a quick one starts quickly."""

from __future__ import annotations

import argparse
import json
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from . import __version__, report
from .errors import BuildError, Error

if TYPE_CHECKING:
    from .compiler.devices import Device


def main(arguments: Sequence[str] | None = None) -> int:
    parsed = _parser().parse_args(arguments)
    try:
        return parsed.run(parsed) or 0
    except BrokenPipeError:  # as under `| head`
        return 1
    except (Error, OSError) as error:
        report.say(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        report.say("interrupted")
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="clkernels", description="Precompile a package's OpenCL kernels.")
    parser.add_argument("--version", action="version", version=f"setuptools-clkernels {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    devices, check, build, inspect, record = (
        commands.add_parser(run.__name__[1:], help=run.__doc__, description=run.__doc__) for run in _COMMANDS
    )
    for command, run in zip((devices, check, build, inspect, record), _COMMANDS, strict=True):
        command.set_defaults(run=run)
    inspect.add_argument("target", metavar="WHEEL|DIR|PACKAGE")
    for command in (devices, inspect):
        command.add_argument("--json", action="store_true", help="print JSON instead of tables")
    build.add_argument("--out", type=Path, metavar="DIR", help="write the bundle as DIR instead of in the package")
    for command in (devices, build):
        command.add_argument(
            "--launcher", type=shlex.split, default=[], metavar="CMD", help="start each worker through CMD"
        )
    record.add_argument(
        "-o", "--output", type=Path, default=Path("kernels.recording"), metavar="FILE", help="default: %(default)s"
    )
    record.add_argument("--check", action="store_true", help="write nothing; fail if FILE lacks a program of this run")
    record.add_argument("command", nargs="+", metavar="COMMAND", help="the command and its arguments, after --")
    return parser


def _devices(arguments: argparse.Namespace) -> None:
    """list the devices, and the identity that each is matched by"""
    from .inspection import identity_text

    found = _probe(arguments.launcher)
    if arguments.json:
        fields = ("id", "name", "platform", "types", "identity", "abilities")
        print(json.dumps([{field: getattr(device, field) for field in fields} for device in found], indent=1))
    elif found:
        rows = ([one.id, one.name, "/".join(one.types), one.platform, identity_text(one.identity)] for one in found)
        report.table(["id", "device", "type", "platform", "identity"], rows)
    else:
        print("No OpenCL device found. For a CPU driver: pip install pocl-binary-distribution")


def _check(arguments: argparse.Namespace) -> None:
    """validate the table and run the compiler's front end; write nothing"""
    from . import build, config, layout, prebuilt

    loaded = config.load(Path.cwd())
    if loaded.package:
        layout.bundle_in_place(loaded)
    build.check(loaded, prebuilt.find(loaded, must_match=True))


def _build(arguments: argparse.Namespace) -> None:
    """write the bundle, in the package or as a folder"""
    from . import build, config, layout, prebuilt

    loaded = config.load(Path.cwd())
    folder = arguments.out or layout.bundle_in_place(loaded)
    bundles = prebuilt.to_merge(loaded, arguments.out)
    build.build(loaded, folder, bundles, in_place=not arguments.out, launcher=arguments.launcher)
    report.say(f"wrote {folder}")


def _inspect(arguments: argparse.Namespace) -> None:
    """show and verify a bundle, and say hit or miss for each device here"""
    from . import inspection
    from .compiler.devices import distinct

    bundles = inspection.open_bundles(arguments.target)
    here = distinct(_probe([]))
    examined = [inspection.examine(bundle, here) for bundle in bundles]
    if arguments.json:
        print(json.dumps({"bundles": examined}, indent=1))
    else:
        for facts in examined:
            inspection.show(facts)
    if damage := [problem for facts in examined for problem in facts["damage"]]:
        raise BuildError("\n  ".join(["the bundle is damaged:", *damage]))


def _record(arguments: argparse.Namespace) -> int:
    """run a command, noting the programs that it builds and how it launches them"""
    from .recording.command import record

    return record(arguments.command, arguments.output, arguments.check)


_COMMANDS = (_devices, _check, _build, _inspect, _record)


def _probe(launcher: Sequence[str]) -> list[Device]:
    from .compiler.devices import probe
    from .compiler.workspace import Workspace

    with Workspace(launcher) as workspace:
        return probe(workspace)
