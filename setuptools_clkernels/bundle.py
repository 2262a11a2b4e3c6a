"""Writes a bundle, whole or not at all. `runtime.manifest` reads it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from . import layout, runtime
from .compiler.pool import Result
from .compiler.workspace import Workspace
from .errors import BuildError
from .plan import Declared, Plan
from .runtime.live import table_checksum
from .runtime.manifest import FORMAT, GENERATOR, MANIFEST, checksum, quick_checksum, seal

_FOLDERS = ("sources", "binaries", "text")
_ENTRY_POINT = f"""
{layout.SIGNATURE}
kernels = Kernels(__path__[0], __spec__.loader)
__all__ += ["kernels"]
"""


def contents(plan: Plan, results: Iterable[Result], project: dict[str, str]) -> dict[str, bytes]:
    """Every file of the bundle, by its path. The same plan and binaries give the same bytes."""
    source = Path(runtime.__file__).parent
    paths = [*source.rglob("*.py"), source / "py.typed"]
    files = {path.relative_to(source).as_posix(): path.read_bytes() for path in paths}
    files["__init__.py"] += _ENTRY_POINT.encode()
    if project:
        files[".gitignore"] = b"*\n"
    else:
        files[".gitattributes"] = b"* -text\n"  # prebuilt bundles get committed, and a changed line end is damage

    def stored(name: str, content: bytes) -> dict[str, Any]:
        files[name] = content
        return {"file": name, "size": len(content), "sha256": checksum(content)}

    def stored_source(name: str, text: str) -> dict[str, Any]:
        content = text.encode()
        return stored(f"sources/{checksum(content)[:16]}-{_plain(name.rpartition('/')[2])}", content)

    devices = {}
    binaries: dict[str, list[dict[str, Any]]] = {key: [] for key in sorted(plan.programs)}
    report: dict[str, Any] = {key: {"label": plan.programs[key].label, "kernels": {}} for key in binaries}
    for result in sorted(results, key=lambda result: (result.device.id, result.program.key)):
        device, key = result.device, result.program.key
        devices[device.id] = {name: getattr(device, name) for name in ("name", "platform", "identity", "abilities")}
        if result.compiled:
            report[key]["kernels"][device.id] = result.compiled.kernels
            for tier, content in result.compiled.binaries.items():
                stem = _plain(result.program.label.partition(" ")[0])
                name = f"binaries/{stem}-{key[-16:]}-{device.id}.{_SUFFIXES[tier]}"
                entry = {"device": device.id, "tier": tier, "recipe": result.recipe, **stored(name, content)}
                binaries[key].append({**entry, "crc32": quick_checksum(content, entry["sha256"])})

    programs = {}
    for declared in plan.declared:
        tree = declared.tree
        sources = {
            name: {**stored_source(name, text), "includes": tree.links.get(name, {})}
            for name, text in tree.texts.items()
        }
        programs[declared.name] = _program_entry(declared, sources, live=bool(project))
    manifest = {
        "generator": GENERATOR,
        "format": FORMAT,
        "project": project,
        "report": stored("report.json", _json(report)),
        "devices": devices,
        "programs": programs,
        "recorded": {key: program.label for key, program in sorted(plan.programs.items()) if not program.declared},
        "aliases": plan.aliases,
        "binaries": binaries,
    }
    return {**files, MANIFEST: _json(manifest)}


_SUFFIXES = {"native": "bin", "cubin": "cubin", "ptx": "ptx"}


def _program_entry(declared: Declared, files: dict[str, Any], live: bool) -> dict[str, Any]:
    settings = declared.table.settings
    entry = {
        "sources": declared.tree.sources,
        "files": files,
        "options": settings.options,
        "requires": settings.requires,
        "variants": [{"defines": defines, "key": key} for defines, key in declared.variants],
        "live": {"sources": declared.paths, "include_dirs": settings.include_dirs} if live else None,
        "seal": None,
    }
    return {**entry, "seal": seal(json.loads(json.dumps(entry)))}


def _plain(name: str) -> str:
    """Part of a file name that is safe on every system, whatever the user's name held."""
    return re.sub(r"\.{2,}|[^A-Za-z0-9_.]", "_", name)[-40:].strip(".")


def _json(value: object) -> bytes:
    return json.dumps(value, indent=1).encode() + b"\n"


def project_link(root: Path, folder: Path) -> dict[str, str]:
    """What a bundle that is built in place needs in order to find the project's files."""
    return {"root": Path(os.path.relpath(root, folder.resolve())).as_posix(), "table": table_checksum(str(root)) or ""}


def check_replaceable(folder: Path) -> None:
    if layout.is_bundle(folder.resolve().parent):
        raise BuildError(f"{folder} would be inside another bundle, and be lost when that is rebuilt.")
    if not folder.exists():
        return
    entries = [path for path in folder.iterdir() if path.name != "__pycache__"] if folder.is_dir() else [folder]
    if entries and not layout.is_bundle(folder):
        raise BuildError(f"{folder} exists and is not a bundle, so it is left alone. Move it, or name another folder.")
    if foreign := [path for path in entries if path.is_dir() and path.name not in _FOLDERS]:
        raise BuildError(f"{foreign[0]} is no part of a bundle, and a build replaces all of {folder}. Move it first.")


def write(workspace: Workspace, folder: Path, files: dict[str, bytes]) -> None:
    """Put the files in a folder beside `folder`, then swap the two."""
    folder = folder.resolve()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        staging = workspace.temporary_folder(folder.parent)
        new, old = staging / "new", staging / "old"
        for name in _FOLDERS:
            (new / name).mkdir(parents=True)
        for name, content in files.items():
            (new / name).write_bytes(content)
        try:
            if folder.exists():
                folder.rename(old)
            new.rename(folder)
        finally:
            if old.exists() and not folder.exists():
                old.rename(folder)
    except OSError as error:
        raise BuildError(f"cannot write the bundle {folder}: {error.strerror}") from None
