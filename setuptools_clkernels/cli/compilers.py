"""Runs `clkernels compilers`."""

from argparse import Namespace

from .. import api, console


def compilers(arguments: Namespace) -> int:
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
