"""Finds a compiler for each selected device, and for each target that the table names."""

import json
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..errors import BuildError
from ..plan.programs import Program
from ..runtime.drivers import driver_of
from ..runtime.drivers.base import Driver, Target
from ..runtime.manifest import checksum
from ..settings.config import Config
from ..settings.targets import driver_of_target
from . import devices
from .devices import Device, DeviceList
from .drivers.amd.targets import AmdToolchain
from .drivers.base import CannotMake, Compiler
from .drivers.general import OnDevice, Toolchain
from .drivers.intel import IntelToolchain
from .drivers.nvidia.targets import NvidiaToolchain
from .drivers.pocl.targets import PoCLToolchain
from .process.job import Job, JobFailed
from .process.worker import DoesNotCompile
from .process.workspace import Workspace

# A driver gets the first toolchain that is for its class, and the last is for any driver.
TOOLCHAINS = (PoCLToolchain(), NvidiaToolchain(), AmdToolchain(), IntelToolchain(), Toolchain())
SETTINGS_HASH_VERSION = 1  # raise it when the same settings would give another binary


@dataclass
class Compilers:
    """Holds the compilers of one build. Any of them may yet turn out to be broken."""

    device_list: DeviceList
    on_devices: list[OnDevice] = field(default_factory=list)
    for_targets: list[Compiler] = field(default_factory=list)
    unmade: list[CannotMake] = field(default_factory=list)
    replaced: list[OnDevice] = field(default_factory=list)  # selected, but a target has their code

    def add(self, toolchain: Toolchain, names: list[str], job: Job, config: Config) -> None:
        """Add a toolchain's compilers for these targets, or the reasons why it has none."""
        try:
            if sys.platform != "linux":
                raise JobFailed("targets are built on Linux, and for Linux.")
            with job:
                for found in toolchain.for_targets(names, job, config):
                    if isinstance(found, CannotMake):
                        self.unmade.append(found)
                    else:
                        self.for_targets.append(found)
        except (BuildError, JobFailed) as failure:
            self.unmade.append(CannotMake(names, f"{failure}\n  {toolchain.remedy}"))

    @property
    def compilers(self) -> list[Compiler]:
        """Return the compilers that are not known to be broken."""
        return [one for one in (*self.on_devices, *self.for_targets) if not one.fault]

    @property
    def targets(self) -> list[Target]:
        return [compiler.target for compiler in self.compilers]

    @property
    def devices(self) -> list[Device]:
        return [compiler.device for compiler in self.on_devices if not compiler.fault]

    @property
    def warnings(self) -> list[str]:
        faults = [one.fault for one in self.on_devices if one.fault]
        unused = [str(one) for one in self.unmade if not one.is_gap]
        return [*self.device_list.warnings, *faults, *unused]

    @property
    def gaps(self) -> list[CannotMake]:
        """Return the named targets that have no compiler, or a broken one."""
        gaps = [one for one in self.unmade if one.is_gap]
        for compiler in self.for_targets:
            if compiler.fault:
                gaps.append(CannotMake([compiler.target.name], compiler.fault))
        return gaps


def toolchain_of(driver: Driver | None) -> Toolchain:
    return next(one for one in TOOLCHAINS if isinstance(driver, one.driver))


def on_device(device: Device, config: Config) -> OnDevice:
    """Return the compiler that builds on `device`, for the machines that are like it."""
    return toolchain_of(driver_of(device.identity)).on_device(device, config)


def settings_hash(program: Program, target: Target, config: Config) -> str:
    """Hash what shapes a binary, besides its program's key and its target's identity."""
    settings = toolchain_of(driver_of(target.identity)).build_settings(program, target, config)
    return checksum(json.dumps([SETTINGS_HASH_VERSION, settings]).encode())[:12]


def working_devices(workspace: Workspace) -> DeviceList:
    """Return the devices that can compile, each with its device profile."""
    device_list = devices.probe(workspace)
    if device_list.error:
        raise BuildError(device_list.error)
    profiles, warnings = {}, list(device_list.warnings)
    for device in devices.distinct(device_list.devices):
        compiler = on_device(device, Config(Path(), timeout=devices.PROBE_SECONDS))
        try:
            profiles[device.id] = compiler.device_profile(workspace)
        except (DoesNotCompile, JobFailed) as failure:
            if not compiler.is_broken(workspace):
                profiles[device.id] = {}
            unanswered = f"{device.name} did not answer pyopencl's queries: {failure}"
            warnings.append(compiler.fault or unanswered)
        warnings += compiler.environment_warnings()
    working = [device for device in device_list.devices if device.id in profiles]
    found = [replace(device, answers=profiles[device.id]) for device in working]
    return DeviceList(found, list(dict.fromkeys(warnings)))


def find_compilers(workspace: Workspace, config: Config) -> Compilers:
    """Probe the devices and the toolchains, and return what can compile for `config`."""
    # A short limit is meant for programs: a driver, or an emulator, still needs time to start.
    seconds = min(devices.PROBE_SECONDS, max(config.timeout, 10))
    device_list = devices.probe(workspace, seconds) if config.uses_devices else DeviceList()
    available = Compilers(device_list)
    for toolchain in TOOLCHAINS:
        names = [one for one in config.targets if toolchain_of(driver_of_target(one)) is toolchain]
        if names:
            available.add(toolchain, names, Job(workspace, seconds), config)
    selected = [device for device in device_list.devices if device.is_selected(config.devices)]
    for device in devices.distinct(selected):
        compiler = on_device(device, config)
        if any(one.replaces(compiler) for one in available.for_targets):
            available.replaced.append(compiler)
        else:
            available.on_devices.append(compiler)
    return available
