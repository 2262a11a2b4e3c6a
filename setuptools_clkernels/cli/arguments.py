"""Defines the commands and their options, and parses a command line."""

import argparse
import shlex
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from .. import __version__

_COMMANDS = {
    "devices": "list the devices, and the identity that each is matched by",
    "check": "validate the table and run each compiler's front end; write nothing",
    "build": "write the bundle, in the package or as a folder",
    "inspect": "verify a bundle and say hit or miss for each device here, or list a recording",
    "record": "run a command, and record the programs that it builds and how it launches them",
    "trace": "run a command, then show what compiled, why, where, and how long it took",
    "pack": "write a wheel that holds only a bundle, and switches itself on",
    "compilers": "fetch, list or remove the compilers that build for other machines",
}
_VERBOSE = ("-v", "--verbose")
_COMMAND_HELP = "the command and its arguments, after --"


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """Parse a command line, by default that of this process. Exit if it has a mistake."""
    parser, commands = _parsers()
    parsed = _parse(parser, commands, arguments)
    if parsed.module == "pack" and parsed.name is None and parsed.update is None:
        commands["pack"].error("give --name for a new pack, or --update for an earlier one")
    if parsed.module == "record" and parsed.add and parsed.gpu:
        commands["record"].error("--as needs a COMMAND, not --add")
    if parsed.module == "record" and bool(parsed.command) == bool(parsed.add):
        commands["record"].error("give either a COMMAND after --, or --add")
    return parsed


def _parse(
    parser: ArgumentParser, commands: dict[str, ArgumentParser], arguments: Sequence[str] | None
) -> argparse.Namespace:
    """Parse a command line, and keep the words of its COMMAND apart from our own."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    if next((word for word in words if not word.startswith("-")), "") == "pack" and "--" in words:
        # argparse would take the words of the COMMAND for more recordings.
        end = words.index("--")
        parsed = parser.parse_args(words[:end])
        parsed.command = words[end + 1 :]
        if not parsed.command:
            commands["pack"].error("give a COMMAND after --")
        return parsed

    parsed, unknown = parser.parse_known_args(words)
    may_lack_dashes = "--" not in words and parsed.module in ("record", "trace", "pack")
    if may_lack_dashes and parsed.command:
        # In `record pytest -v`, the -v was meant for pytest.
        unknown += [word for word in words[words.index(parsed.command[0]) :] if word in _VERBOSE]
    if unknown:
        hint = ". If these are for a COMMAND, put -- before it." if may_lack_dashes else ""
        parser.error(f"unrecognized arguments: {' '.join(unknown)}{hint}")
    return parsed


def _parsers() -> tuple[ArgumentParser, dict[str, ArgumentParser]]:
    """Return the main parser, and that of each command by its name."""
    parser = ArgumentParser("clkernels", description="Precompile OpenCL kernels.")
    version = f"setuptools-clkernels {__version__}"
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="module")
    devices, check, build, inspect, record, trace, pack, compilers = (
        commands.add_parser(name, help=summary, description=summary)
        for name, summary in _COMMANDS.items()
    )

    for command in (parser, *commands.choices.values()):
        # -v may come before or after the command, whose default must not undo it.
        default = False if command is parser else argparse.SUPPRESS
        text = "show each worker's command, time and output"
        command.add_argument(*_VERBOSE, action="store_true", default=default, help=text)
    for command in (check, build, pack):
        text = "the project's root; default: here"
        command.add_argument("-C", "--project", type=Path, default=".", metavar="DIR", help=text)
    for command in (devices, inspect):
        command.add_argument("--json", action="store_true", help="print JSON instead of tables")
    for command in (devices, check, build, pack):
        text = "start each worker through CMD"
        command.add_argument("--launcher", type=shlex.split, default=[], metavar="CMD", help=text)

    build.add_argument("--out", type=Path, metavar="DIR", help="write the bundle as DIR instead")
    inspect.add_argument("name", metavar="WHEEL|DIR|PACKAGE|RECORDING")
    inspect.add_argument("--load", action="store_true", help="also load each binary that fits here")
    _add_record_options(record)
    trace.add_argument("--json", type=Path, metavar="FILE", help="also write the trace to FILE")
    trace.add_argument("--require-hits", action="store_true", help="fail if anything compiled")
    trace.add_argument("command", nargs="+", metavar="COMMAND", help=_COMMAND_HELP)
    _add_pack_options(pack)
    _add_compilers_actions(compilers)
    return parser, dict(commands.choices)


def _add_record_options(record: ArgumentParser) -> None:
    add = record.add_argument
    text = "default: %(default)s"
    add("-o", "--output", type=Path, default="kernels.recording", metavar="FILE", help=text)
    one_of = record.add_mutually_exclusive_group().add_argument
    one_of("--append", action="store_true", help="add to FILE instead of replacing it")
    one_of("--check", action="store_true", help="write nothing; fail if FILE lacks a program")
    one_of("--add", type=Path, metavar="OTHER", help="run no command; add the recording OTHER")
    add("--as", dest="gpu", metavar="nvidia|intel|amd|FILE", help="let COMMAND see only this GPU")
    add("command", nargs="*", metavar="COMMAND", help=_COMMAND_HELP)


def _add_pack_options(pack: ArgumentParser) -> None:
    pack.usage = "%(prog)s [RECORDING ...] (--name NAME | --update PACK) [options] [-- COMMAND]"
    pack.epilog = "A COMMAND is recorded on the devices here, and as each GPU among the targets."
    pack.set_defaults(command=[])
    add = pack.add_argument
    add("recordings", nargs="*", type=Path, metavar="RECORDING", help="default: the table")
    add("--name", help="of the wheel, such as myapp-kernels")
    add("--update", metavar="PACK", help="add to this wheel or installed pack, with its settings")
    add("--version", metavar="V", help="default: the project's, 1.0, or the next after PACK's")
    add("--target", action="append", metavar="T", help="such as nvidia or amd; may be repeated")
    text = "with --no-jit, launches that were not recorded run generic code, and compile nothing"
    add("--jit", action=argparse.BooleanOptionalAction, help=text)
    add("--no-verify", action="store_true", help="don't run COMMAND against the finished pack")
    text = "let one binary serve any int value of this define; may be repeated"
    add("--dynamic-define", action="append", default=[], metavar="NAME", help=text)
    add("--timeout", type=_seconds, metavar="S", help="seconds for one program; default: 600")
    add("-w", "--wheel-dir", type=Path, default="dist", metavar="DIR", help="default: %(default)s")


def _add_compilers_actions(compilers: ArgumentParser) -> None:
    actions = compilers.add_subparsers(required=True, metavar="ACTION", dest="action")
    install = actions.add_parser("install", help="fetch compilers, which every later build finds")
    actions.add_parser("list", help="show each compiler's version and size, and whom it serves")
    remove = actions.add_parser("remove", help="delete compilers that `install` fetched")
    for action in (install, remove):
        text = "nvidia, amd, intel, pocl, or one release such as pocl-7.1"
        action.add_argument("names", nargs="+", metavar="NAME", help=text)


def _seconds(text: str) -> float:
    if not (text.replace(".", "", 1).isdecimal() and float(text) > 0):
        raise argparse.ArgumentTypeError(f'expected a number of seconds above 0, not "{text}"')
    return float(text)
