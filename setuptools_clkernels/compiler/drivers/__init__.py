"""What is special to each driver, behind the interface of `general.Driver`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...runtime.identity import NVIDIA, POCL
from .general import Compiled, Driver
from .nvidia import Nvidia
from .pocl import PoCL

if TYPE_CHECKING:
    from ...config import Config
    from ..devices import Device

__all__ = ["Compiled", "Driver", "driver_for"]


def driver_for(device: Device, config: Config) -> Driver:
    return {POCL: PoCL, NVIDIA: Nvidia}.get(device.identity["driver"], Driver)(device, config)
