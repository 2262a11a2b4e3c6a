"""Takes binaries from bundles that were made on other machines."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from . import layout
from .compiler.devices import Device
from .compiler.drivers import Compiled, driver_for
from .compiler.pool import Result
from .config import Config
from .plan import Plan
from .pyproject import TABLE
from .report import warn
from .runtime.errors import BundleError
from .runtime.manifest import MANIFEST, Bundle

TIERS = ("native", "cubin", "ptx")


def find(config: Config, must_match: bool) -> list[Path]:
    root = config.root
    patterns = [pattern for pattern in config.prebuilt if must_match or _has_folder(root, pattern)]
    advice = "Make such a bundle with `clkernels build --out`."
    return [root / path for path in layout.find(root, f"{TABLE}.prebuilt", patterns, Path.is_dir, advice)]


def to_merge(config: Config, out: Path | None) -> list[Path]:
    """The bundles that `clkernels build` takes in."""
    if out is None or not config.compiles:
        return find(config, must_match=True)
    # With --out, this may be one of the builds that make the prebuilt bundles. They need not exist yet, and
    # one that is written among the others must not hold a second copy of them.
    place = PurePosixPath(Path(os.path.relpath(out, config.root)).as_posix())
    if any(place.match(os.path.normpath(pattern)) for pattern in config.prebuilt):
        return []
    return find(config, must_match=False)


def _has_folder(root: Path, pattern: str) -> bool:
    return any((root / path).is_dir() for path in layout.matches(root, pattern))


class Prebuilt:
    """The sound binaries that some bundles have of today's programs."""

    def __init__(self, config: Config, plan: Plan, folders: Sequence[Path]) -> None:
        self.devices: dict[str, Device] = {}
        self.same_recipe: dict[tuple[str, str], Result] = {}  # by program key and device id
        self.other_recipe: dict[tuple[str, str], Result] = {}
        for folder in folders:
            try:
                results = list(self._read(config, plan, folder))
            except BundleError as error:
                warn(f"left out a prebuilt bundle: {error}")
            except (KeyError, TypeError, AttributeError, ValueError) as error:
                warn(f"left out a prebuilt bundle: {folder / MANIFEST} is damaged ({error!r}). Build it again.")
            else:
                for result in results:
                    is_same = result.recipe == driver_for(result.device, config).recipe(result.program)
                    shelf = self.same_recipe if is_same else self.other_recipe
                    shelf.setdefault(result.place, result)

    def _read(self, config: Config, plan: Plan, folder: Path) -> Iterator[Result]:
        bundle = Bundle(str(folder), lambda name: _read_inside(folder, name))
        devices = {id_: _device(entry) for id_, entry in bundle.devices.items()}
        report = json.loads(bundle.content(bundle.report))
        for device in devices.values():
            self.devices.setdefault(device.id, device)
        if stale := [key for key, binaries in bundle.binaries.items() if binaries and key not in plan.programs]:
            names = ", ".join(sorted(report[key]["label"] for key in stale))
            warn(f"left out stale binaries in {folder}, as their sources or options have changed: {names}")
        for key, binaries in bundle.binaries.items():
            if key not in plan.programs:
                continue
            program, reports = plan.programs[key], report[key]["kernels"]
            for device in (devices[id_] for id_, kernels in reports.items() if not kernels):
                yield Result(program, device, driver_for(device, config).recipe(program), "prebuilt", Compiled({}, []))
            by_device: dict[str, list[Any]] = defaultdict(list)
            for binary in binaries:
                if binary["tier"] in TIERS and (config.cubin or binary["tier"] != "cubin"):
                    by_device[binary["device"]].append(binary)
            for id_, group in by_device.items():
                try:
                    contents = {binary["tier"]: bundle.content(binary) for binary in group}
                except BundleError as error:
                    warn(f"left out the prebuilt binary of {program.label}: {error}")
                    continue
                compiled = Compiled(contents, reports[id_])
                yield Result(program, devices[id_], str(group[0]["recipe"]), "prebuilt", compiled)


def _device(entry: dict[str, Any]) -> Device:
    identity = {"driver": str(entry["identity"]["driver"])} | {
        name: str(value) for name, value in entry["identity"].items()
    }
    return Device(str(entry["name"]), str(entry["platform"]), identity, list(entry["abilities"]))


def _read_inside(folder: Path, name: str) -> bytes:
    path = (folder / name).resolve()
    if not path.is_relative_to(folder.resolve()):
        raise OSError("it is a link to a file outside the bundle")
    return path.read_bytes()
