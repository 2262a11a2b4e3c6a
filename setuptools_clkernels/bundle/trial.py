"""Has workers load a bundle's binaries on the devices here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..compiler.devices import Device
from ..compiler.drivers.general import OnDevice
from ..compiler.parallel import in_parallel
from ..compiler.process.job import Job, JobFailed
from ..compiler.process.workspace import Workspace
from ..compiler.progress import Progress
from ..runtime.decision import content_for, fitting
from ..runtime.errors import BundleError
from ..runtime.manifest import TIERS, Binary
from ..runtime.pocl_header import UnknownFormat
from ..settings.config import Config
from .verify import Examination, Examined


@dataclass(frozen=True)
class Trial:
    program: Examined
    binary: Binary
    device: Device

    def __str__(self) -> str:
        return (
            f"the {TIERS[self.binary.tier]} of {self.program.label} for {self.binary.target.name} on {self.device.name}"
        )


def load_all(
    workspace: Workspace, examination: Examination, here: Sequence[Device], progress: Progress
) -> list[tuple[Trial, str | None]]:
    """Each binary on each device that it fits, with what went wrong, if anything did."""
    config = Config(Path())

    def load(trial: Trial) -> str | None:
        try:
            content = content_for(examination.bundle, trial.binary, trial.device.as_the_loader_sees_it())
            with Job(workspace, config.timeout) as job:
                kernels = OnDevice(trial.device, config).load(job, content, trial.program.options)
        except (BundleError, JobFailed, UnknownFormat) as failure:
            return str(failure)
        expected = {kernel["name"] for kernel in trial.program.kernels.get(trial.binary.target.id, ())}
        lacking = sorted(expected - {kernel["name"] for kernel in kernels})
        return f"it lacks the kernels {', '.join(lacking)}" if lacking else None

    trials = [
        Trial(program, binary, device)
        for program in examination.programs
        for device in here
        for binary in fitting(program.binaries, device.as_the_loader_sees_it())
    ]
    return list(zip(trials, in_parallel(workspace, load, trials, progress, "loading"), strict=True))
