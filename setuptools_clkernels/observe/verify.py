"""Runs recorded commands once more, against the finished bundle, as a user would meet it."""

import os
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..compiler.parallel import Progress
from ..compiler.process.workspace import Workspace
from ..errors import BuildError, counted
from ..runtime.origin import Code
from ..runtime.wording import first_few
from ..settings.config import Config
from . import advice
from .injected import events
from .pocl_cache import CompiledLaunch
from .runs import Run, with_output
from .scratch_copy import ScratchCopy
from .trace import NOT_PYOPENCL, Build, Trace, trace

_Launches = list[tuple[CompiledLaunch, Build]]


def unverified(why: str) -> str:
    return f"Nothing was verified, as {why.rstrip('.')}."


@dataclass(frozen=True)
class Verifier:
    config: Config
    product: str  # what messages call it: "wheel" or "pack"
    progress: Progress
    warnings: list[str]  # which it adds to

    def run(self, recorded: Sequence[Run], installed: Path) -> str:
        """Repeat the runs against the wheel that is unpacked in `installed`. Return a summary.

        Raises:
            BuildError: if the bundle makes a command fail, or misses though binaries are required.
        """
        runs = [run for run in recorded if not run.profile and not run.ending.status]
        if not any(run.programs for run in runs):
            return unverified("no program was recorded on a device here")
        variables = {events.BUILT: str(installed), "CLKERNELS_LOAD": "auto"}
        if os.environ.get("PYTHONHASHSEED", "") in ("", "random"):
            # A run from source must have this seed too, so that only the bundle differs.
            variables["PYTHONHASHSEED"] = str(random.randrange(1, 1 << 32))
        try:
            traces = self._trace_in_copy(runs, variables, "verifying")
            ending, tried = traces[-1].ending, runs[: len(traces)]
            if ending.status:
                variables["CLKERNELS_LOAD"] = "source"
                plain = self._trace_in_copy(tried, variables, "trying from source")[-1].ending
                if plain.status:
                    said = plain.output.strip().rpartition("\n")[2][:120] or "no output"
                    return unverified(f"in a copy the command {plain.how} from source too: {said}")
        except BuildError as error:
            return unverified(str(error))
        if ending.status:
            raise BuildError(
                f"the bundle is at fault: `{tried[-1].command.name}` {ending.how} against it, and "
                f"then passed from source.\nNo {self.product} was written."
                + with_output(ending.output)
            )

        builds, launches = [], []
        for traced in traces:
            # The recording has warned of what C code builds. A program without kernels can't hit.
            builds += [one for one in traced.builds if one.code != NOT_PYOPENCL and one.kernels]
            launches += [(one, build) for one, build in traced.launches if build]
        if not builds:
            return unverified("the command built no program when it ran again")
        if all(build.code == Code.NO_BINARY for build in builds):
            return unverified(f"the {self.product} has no binary for the device that is used here")
        self._report(builds, launches)
        return self._summary(runs, builds, launches)

    def _trace_in_copy(self, runs: list[Run], variables: dict[str, str], verb: str) -> list[Trace]:
        """Trace the runs' commands in order in a new scratch copy, until one fails."""
        first, traces = runs[0].command, []
        with Workspace() as workspace:
            first = replace(first, variables={**first.variables, **variables})
            copy = ScratchCopy(first, workspace.scratch)
            self.progress.begin(verb, len(runs))
            try:
                for run in runs:
                    # A pack's command had no time limit, but the bundle could make it hang.
                    seconds = self.config.timeout + 2 * run.ending.seconds
                    command = replace(run.command, timeout=seconds, capture=True)
                    self.progress.started(command.name)
                    traces.append(trace(copy.redirected(command), self.progress.waiting))
                    self.progress.finished(command.name)
                    if traces[-1].ending.status:
                        break
            finally:
                self.progress.end()
        return traces

    def _report(self, builds: list[Build], launches: _Launches) -> None:
        kernels = sorted({one.kernel for one, build in launches if build.hit})
        if kernels:
            self.warnings.append(
                f"a launch of {first_few(kernels, 4)} still compiled against the {self.product}. "
                f"Its sizes may change from run to run, so use `{self.config.no_jit}`."
            )
        misses = [
            f"the program with {first_few(miss.kernels, 4)} missed the finished {self.product}.\n"
            f"  caller: {miss.caller}\n"
            f"  cause: {miss.reason}\n"
            f"  remedy: {advice.after_recording(miss)}"
            for miss in builds
            if not miss.hit
        ]
        if misses and self.config.require_binaries:
            heading = f"the {self.product} would miss, and require-binaries is set:"
            raise BuildError("\n".join([heading, *dict.fromkeys(misses)]))
        self.warnings.extend(misses)

    def _summary(self, runs: list[Run], builds: list[Build], launches: _Launches) -> str:
        hits = sum(build.hit for build in builds)
        compiled = counted(len(launches), "launch") if launches else "no launch"
        before = sum(run.compile_seconds for run in runs)
        after = sum(one.seconds for one in builds) + sum(one.seconds for one, _ in launches)
        times = f"{before:.2f} s without the {self.product}, and {after:.2f} s with it"
        if any(run.had_hits for run in runs):
            times = f"{before:.2f} s with what is installed, and {after:.2f} s with this pack"
        outcome = f"{hits} of {counted(len(builds), 'program')} hit, and {compiled} compiled"
        return f"Verified: {outcome}. Compiling took {times}."
