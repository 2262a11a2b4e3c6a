"""Lines up a compiler for each selected device, and for each target that the table names."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..runtime.identity import NVIDIA, POCL
from ..runtime.manifest import Target
from ..settings.config import Config
from ..settings.targets import CPU_TARGETS
from . import devices
from .devices import Device, Survey
from .drivers import nvidia_targets, pocl_targets
from .drivers.base import CannotMake, Compiler
from .drivers.general import OnDevice
from .drivers.nvidia import Nvidia
from .drivers.pocl import PoCL
from .process.workspace import Workspace

_BY_DRIVER: dict[str, type[OnDevice]] = {POCL: PoCL, NVIDIA: Nvidia}


@dataclass
class Lineup:
    survey: Survey
    on_devices: list[OnDevice]
    for_targets: list[Compiler] = field(default_factory=list)
    unmade: list[CannotMake] = field(default_factory=list)

    @property
    def compilers(self) -> list[Compiler]:
        """Those that are not known to be broken."""
        return [compiler for compiler in (*self.on_devices, *self.for_targets) if not compiler.fault]

    @property
    def targets(self) -> list[Target]:
        return [target for compiler in self.compilers for target in compiler.targets]

    @property
    def devices(self) -> list[Device]:
        return [compiler.device for compiler in self.on_devices if not compiler.fault]

    @property
    def warnings(self) -> list[str]:
        return [*self.survey.warnings, *(one.fault for one in self.on_devices if one.fault)]

    @property
    def gaps(self) -> list[CannotMake]:
        broken = [one for one in self.for_targets if one.fault]
        return self.unmade + [CannotMake([target.name for target in one.targets], one.fault or "") for one in broken]


def on_device(device: Device, config: Config) -> OnDevice:
    return _BY_DRIVER.get(device.identity["driver"], OnDevice)(device, config)


def line_up(workspace: Workspace, config: Config) -> Lineup:
    # A short limit is meant for programs: a driver, or an emulator, still needs time to start.
    seconds = min(devices.PROBE_SECONDS, max(config.timeout, 10))
    survey = devices.probe(workspace, seconds) if config.uses_devices else Survey()
    selected = devices.distinct(device for device in survey.devices if device.is_selected(config.devices))
    lineup = Lineup(survey, [on_device(device, config) for device in selected])

    pocls = [compiler for compiler in lineup.on_devices if isinstance(compiler, PoCL)]
    for name in (name for name in config.targets if name in CPU_TARGETS):
        if not pocls:
            remedy = (
                "no PoCL is among the selected devices. `devices` or CLKERNELS_DEVICES must select one. "
                'If there is none, require "setuptools-clkernels[pocl]".'
            )
            lineup.unmade.append(CannotMake([name], remedy))
        for pocl in pocls:
            try:
                lineup.for_targets.append(pocl_targets.compiler_for(workspace, seconds, pocl, name))
            except CannotMake as gap:
                lineup.unmade.append(gap)
    if names := [name for name in config.targets if name not in CPU_TARGETS]:
        compilers, unmade = nvidia_targets.compilers_for(workspace, seconds, config, names)
        lineup.for_targets += compilers
        lineup.unmade += unmade
    return lineup
