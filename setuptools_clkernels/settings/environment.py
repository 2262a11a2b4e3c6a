"""The variables that steer a build. pip passes no settings to plugins, so overrides come from here."""

from __future__ import annotations

import os
from dataclasses import replace

from ..errors import ConfigError
from . import targets
from .config import Config

_YES, _NO = ("1", "true", "yes", "on"), ("0", "false", "no", "off")


def overridden(config: Config) -> Config:
    if devices := _listed("CLKERNELS_DEVICES"):
        config = replace(config, devices=tuple(devices))
    if names := _listed("CLKERNELS_TARGETS"):
        config = replace(config, targets=targets.checked("CLKERNELS_TARGETS", names))
    if required := os.environ.get("CLKERNELS_REQUIRE_BINARIES", "").strip().lower():
        if required not in _YES + _NO:
            raise ConfigError("CLKERNELS_REQUIRE_BINARIES", f'expected 1 or 0, not "{required}"')
        config = replace(config, require_binaries=required in _YES)
    return config


def count(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    if text and not (text.isdecimal() and int(text) > 0):
        raise ConfigError(variable, f'expected a whole number above 0, not "{text}"')
    return int(text) if text else None


def job_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return count("CLKERNELS_JOBS") or cores or 1


def _listed(variable: str) -> list[str]:
    return [part.strip() for part in os.environ.get(variable, "").split(",") if part.strip()]
