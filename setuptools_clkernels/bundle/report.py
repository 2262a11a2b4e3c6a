"""Reads report.json, which has what the compilers said of each kernel."""

from __future__ import annotations

import json
from dataclasses import dataclass

from ..compiler.process.worker import Kernel
from ..runtime.bundle import Bundle


@dataclass(frozen=True)
class ProgramReport:
    label: str
    kernels: dict[str, list[Kernel]]  # by the id of each target that it compiled for


def read_report(bundle: Bundle) -> dict[str, ProgramReport]:
    """By key. Raises BundleError if the file fails its checksum; if it passes, it is as we wrote it."""
    entries = json.loads(bundle.content(bundle.manifest.report))
    return {key: ProgramReport(entry["label"], entry["kernels"]) for key, entry in entries.items()}
