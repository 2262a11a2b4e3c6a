"""Runs a command under the tracer, and says what compiled, where and why."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..compiler.drivers.pocl.compiler import cache_warning
from ..runtime.origin import Code
from ..runtime.wording import named_kernels
from . import pocl_cache
from .command import Command, Ending, observation
from .injected import events
from .injected.events import Event

NOT_PYOPENCL = "not-pyopencl"  # the code of a program that no bundle could be asked for
_KERNELS_IN_REASON = re.compile(r"\(kernels? [\w, ]+\)")


@dataclass(frozen=True)
class Build:
    """One program that the command built or loaded."""

    kernels: list[str]
    code: str
    reason: str
    caller: str
    seconds: float
    gpus: Sequence[str] = ()  # the families of its devices
    bundles: Sequence[str] = ()  # the folders of those that were asked. A hit's own comes first.
    defines: Sequence[str] = ()  # those whose int values alone kept it from hitting
    own_step: str = ""  # the remedy, if the code doesn't imply it

    @property
    def hit(self) -> bool:
        return self.code == Code.HIT


@dataclass(frozen=True)
class Trace:
    builds: list[Build]
    launches: list[tuple[pocl_cache.CompiledLaunch, Build | None]]  # with its program, if seen
    ending: Ending
    warnings: list[str]


def trace(command: Command, waiting: Callable[[], None] = lambda: None) -> Trace:
    """Run a command as on a fresh machine, and return what compiled. Often call `waiting`."""
    with observation() as run:
        variables = run.empty_user_cache() if command.writable else {}
        ending = run.run(command, "tracer", variables, waiting)
        reported, _ = events.read(run.events)
        foreign = pocl_cache.foreign_programs(run.pocl_cache, reported)
        compiled = pocl_cache.compiled_launches(run.pocl_cache, reported)
    by_id = {}
    for event in events.in_order(reported, having="program"):
        by_id[event["program"]] = _build(event, command)
    builds = list(by_id.values())
    for kernels, seconds in foreign:
        reason = "it was not built through pyopencl"
        builds.append(Build(kernels, NOT_PYOPENCL, reason, "-", seconds))
    launches = [(one, by_id.get(one.event["of"]) if one.event else None) for one in compiled]
    return Trace(builds, launches, ending, list(filter(None, [cache_warning(), *ending.warnings])))


def _build(event: Event, command: Command) -> Build:
    kernels, reason, caller = event["kernels"], event["reason"], event["caller"]
    if kernels:
        # The runtime guessed the names from the text, where they may be macros.
        reason = _KERNELS_IN_REASON.sub(f"({named_kernels(kernels)})", reason, count=1)
    for name in (events.COPY, events.BUILT):  # these folders will soon be gone
        caller = caller.removeprefix(os.path.join(command.variables.get(name, ""), ""))
    fields = {name: event[name] for name in ("code", "seconds", "gpus", "bundles")}
    advice = {"defines": event.get("defines", ()), "own_step": event.get("step", "")}
    return Build(kernels=kernels, reason=reason, caller=caller, **fields, **advice)
