"""Runs the table's `record` commands during a build, against the package as that build made it."""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from ..compiler.parallel import Progress
from ..compiler.targets import Compilers
from ..errors import BuildError
from ..settings.config import Config
from ..settings.pyproject import TABLE, dig
from .command import Command
from .distribution import SCRIPTS
from .injected import events
from .runs import WHAT_IS_SEEN, Run, gpu_profiles, record_runs, with_output
from .scratch_copy import ScratchCopy

_KEY = f"{TABLE}.record"
# Well-known modules whose distribution has another name.
_DISTRIBUTIONS = {
    "cv2": "opencv-python-headless",
    "PIL": "pillow",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}


def _commands(config: Config, pyproject: dict[str, Any], installed: Path) -> list[Command]:
    """Return the table's commands, which import the project from the folder `installed`."""
    variables = {
        events.BUILT: str(installed),
        events.BUILDING: _identity(config, pyproject),
        "PATH": os.pathsep.join([str(installed / SCRIPTS), os.environ.get("PATH", os.defpath)]),
        "CLKERNELS_LOAD": "source",  # so that no installed pack or bundle has a say
        # pytest would refuse a test that it finds in the project and imports from `installed`.
        "PY_IGNORE_IMPORTMISMATCH": "1",
    }
    found = []
    for words in config.record:
        program = sys.executable if words[0] in ("python", "python3") else words[0]
        arguments, name = [program, *words[1:]], shlex.join(words)
        found.append(Command(arguments, config.root, variables, config.timeout, name, capture=True))
    return found


def is_nested(config: Config, pyproject: dict[str, Any]) -> bool:
    """Say whether this build was started by the command that a build of this project runs."""
    identity = _identity(config, pyproject)
    # tox passes few variables on, so our ancestors are asked too.
    for process in psutil.Process().parents():
        with suppress(psutil.Error, OSError):
            if process.environ().get(events.BUILDING) == identity:
                return True
    return os.environ.get(events.BUILDING) == identity


def _identity(config: Config, pyproject: dict[str, Any]) -> str:
    return events.digest(ascii([dig(pyproject, "project", "name"), config.record]))


def record_commands(
    config: Config,
    pyproject: dict[str, Any],
    installed: Path,
    available: Compilers,
    progress: Progress,
) -> tuple[list[Run], list[str]]:
    """Run the commands in order, in one copy of the project, importing from `installed`.

    Returns:
        The runs, and a message for each that failed.
    """
    runs, failures, listed = [], [], _commands(config, pyproject, installed)
    try:
        copy = ScratchCopy(listed[0], installed.with_name("project"))
    except BuildError as error:
        return [], [f"{_KEY}: {error}"]
    # Files are named as in the project, not by their long paths in a copy, or a copy of the copy.
    long_path = re.compile(rf"""[^\s"']*{re.escape(str(copy.folder) + os.sep)}""")

    remark = " (also as a GPU)" if gpu_profiles(config, available) else ""
    progress.begin("recording", len(listed))
    try:
        for command in listed:
            where, step = f"{_KEY}: `{command.name}`", command.name + remark
            progress.started(step)
            in_copy, last_lines = copy.redirected(command), set()
            try:
                for run in record_runs(in_copy, config, available, lambda _: progress.waiting()):
                    runs.append(replace(run, command=command))
                    if run.programs and not run.ending.status:
                        continue
                    failure, output = _failure(run), long_path.sub("", run.ending.output)
                    # A mistake usually ends each run alike, so its output is shown once.
                    if output.rpartition("\n")[2] not in last_lines:
                        failure += _explanation(run, output, config, pyproject, installed)
                    last_lines.add(output.rpartition("\n")[2])
                    failures.append(f"{where}: {failure}")
            except BuildError as error:
                failures.append(f"{where}: {error}")
            progress.finished(step)
    finally:
        progress.end()
    return runs, failures


def _failure(run: Run) -> str:
    if run.ending.status:
        return f"{run.problem}."
    device = f" when it ran as {run.profile.name}" if run.profile else ""
    return f"the command built no OpenCL program{device}. {WHAT_IS_SEEN}"


def _explanation(
    run: Run, output: str, config: Config, pyproject: dict[str, Any], installed: Path
) -> str:
    """Return the end of a run's output, and what to do about it."""
    lines = [with_output(output)]
    missing = re.findall(r"No module named '?(\w[\w.]*)", output) if run.ending.status else []
    if run.ending.timed_out:
        lines.append(
            f"It had {config.timeout:g} seconds. Give it less to do, see that it waits for no "
            "window, or raise `timeout`."
        )
    elif missing and (installed / missing[-1].partition(".")[0]).exists():
        lines.append(
            f'The package as this build has it lacks "{missing[-1]}". Is it in the wheel? For '
            "`clkernels build`, extension modules must have been built in place."
        )
    elif missing:
        lines += _advice_on_module(missing[-1].partition(".")[0], pyproject)
    elif re.search("Permission denied|readonly database|unable to open database", output):
        lines.append(
            "It runs in a scratch copy of the project, and may write only there and in TMPDIR. "
            "Have it write to a relative path that passes through no link."
        )
    elif "No such file" in output and (config.root / "PKG-INFO").exists():
        lines.append("This is an sdist. Does it have the files that the command reads?")
    return "\n  ".join(lines)


def _advice_on_module(module: str, pyproject: dict[str, Any]) -> list[str]:
    """Give the `requires` line that has `module`, and all that the project lacks here."""
    added = dict(_uninstalled(dig(pyproject, "project", "dependencies") or []))
    distribution = _DISTRIBUTIONS.get(module, module)
    added.setdefault(canonicalize_name(distribution), distribution)
    requires = [*(dig(pyproject, "build-system", "requires") or []), *added.values()]
    return [
        f'The module "{module}" is missing. An isolated build has only what [build-system] '
        "requires, and not the project's dependencies. Install it, or write there:",
        f"  requires = {json.dumps(list(dict.fromkeys(requires)), ensure_ascii=False)}",
        "But if it is a file of yours, see that the sdist has it.",
    ]


def _uninstalled(dependencies: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each dependency that applies here and is not installed."""
    for text in dependencies:
        with suppress(InvalidRequirement):
            wanted = Requirement(text)
            applies = not wanted.marker or wanted.marker.evaluate()
            if applies and not list(metadata.distributions(name=wanted.name)):
                yield canonicalize_name(wanted.name), text
