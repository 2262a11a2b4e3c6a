"""Makes the files of a bundle. The same plan and binaries give the same bytes."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from .. import __version__, runtime
from ..compiler.results import BuiltBinary, Result
from ..plan.declarations import DeclaredProgram
from ..plan.dynamic import DynamicProgram, dynamic_programs
from ..plan.folders import SIGNATURE
from ..plan.programs import Plan
from ..plan.recording import RecordedProgram
from ..runtime.drivers.base import Target
from ..runtime.manifest import FORMAT, GENERATOR, MANIFEST, NATIVE, checksum, entry_checksum
from ..runtime.source.dynamic import with_any_defines
from ..runtime.source.editable import table_checksum

_ENTRY_POINT = f"""

{SIGNATURE}, which replaces these files at every build.
from os.path import dirname as _dirname  # noqa: E402

__version__ = "{__version__}"
# In meson-python's editable installs, __path__ is no folder. A zip import's loader has an archive.
kernels = Kernels(_dirname(__file__), getattr(__spec__.loader, "archive", None))
__all__ += ["kernels"]
"""


class _Files(dict[str, bytes]):
    def store(self, path: str, content: bytes) -> dict[str, Any]:
        """Add a file, and return its entry for the manifest."""
        self[path] = content
        return {"file": path, "size": len(content), "sha256": checksum(content)}


def contents(plan: Plan, results: Sequence[Result], project: dict[str, str]) -> dict[str, bytes]:
    """Return every file, by its path. `project` is a `project_link`, or empty for a wheel."""
    files = _Files(_runtime())
    if project:
        files[".gitignore"] = b"*\n"
    else:
        # Prebuilt bundles get committed, and a changed line end is damage.
        files[".gitattributes"] = b"* -text\n"

    dynamic = _dynamic_programs(plan, results)
    labels = {key: plan.programs[key].label for key in plan.programs}
    labels |= {key: one.program.label for key, one in dynamic.items()}
    binaries: dict[str, list[dict[str, Any]]] = {key: [] for key in sorted(labels)}
    report: dict[str, Any] = {key: {"label": labels[key], "kernels": {}} for key in sorted(labels)}
    targets = {}
    for result in sorted(results, key=lambda one: (one.target.id, one.program.key)):
        key, target_id = result.program.key, result.target.id
        targets[target_id] = target_entry(result.target)
        if result.compiled:
            report[key]["kernels"][target_id] = result.compiled.kernels
            binaries[key] += [_binary_entry(files, result, one) for one in result.binaries]

    programs = {}
    for declared in plan.declared:
        programs[declared.name] = _program_entry(files, declared, dynamic.values(), bool(project))
    dynamic_aliases = {alias: key for key, one in dynamic.items() for alias in sorted(one.aliases)}
    manifest = {
        "generator": GENERATOR,
        "format": FORMAT,
        "release": __version__,
        "project": project,
        "report": files.store("report.json", _json(report)),
        "devices": targets,
        "programs": programs,
        "recorded": {key: labels[key] for key in sorted(plan.recorded)},
        "dynamic": {key: ",".join(one.program.dynamic) for key, one in dynamic.items()},
        "aliases": plan.aliases | dynamic_aliases,
        "binaries": binaries,
    }
    if plan.recorded:
        texts = {key: _recorded_entry(one) for key, one in sorted(plan.recorded.items())}
        manifest["texts"] = files.store("texts.json", _json(texts))
    manifest["files"] = sorted([*files, MANIFEST])
    return {**files, MANIFEST: _json(manifest)}


def project_link(root: Path, folder: Path, table: object) -> dict[str, str]:
    """Return what a bundle that is built in place, in `folder`, needs to follow its project."""
    return {
        "root": Path(os.path.relpath(root, os.path.realpath(folder))).as_posix(),
        "settings": table_checksum(table),
        "pyproject": checksum((root / "pyproject.toml").read_bytes()),
    }


def target_entry(target: Target) -> dict[str, object]:
    return dict(zip(("name", "platform", "identity", "abilities"), target, strict=True))


def _runtime() -> dict[str, bytes]:
    source = Path(runtime.__file__).parent
    paths = [*sorted(source.rglob("*.py")), source / "py.typed", source / "LICENSE"]
    files = {path.relative_to(source).as_posix(): path.read_bytes() for path in paths}
    files["__init__.py"] += _ENTRY_POINT.encode()
    return files


def _dynamic_programs(plan: Plan, results: Sequence[Result]) -> dict[str, DynamicProgram]:
    """Return the dynamic programs that have a result, by key."""
    found = {}
    for names in {result.program.dynamic for result in results if result.program.dynamic}:
        found.update(dynamic_programs(plan, plan.templates, names))
    return {key: found[key] for key in sorted(found.keys() & {one.program.key for one in results})}


def _binary_entry(files: _Files, result: Result, binary: BuiltBinary) -> dict[str, Any]:
    stem = _plain(result.program.label.partition(" ")[0])
    suffix = "bin" if binary.tier == NATIVE else binary.tier
    path = f"binaries/{stem}-{result.program.key[-16:]}-{result.target.id}.{suffix}"
    entry = {"device": result.target.id, "tier": binary.tier, "recipe": result.settings_hash}
    entry |= files.store(path, binary.content)
    return {**entry, "metadata": binary.metadata} if binary.metadata else entry


def _program_entry(
    files: _Files, declared: DeclaredProgram, dynamic: Iterable[DynamicProgram], is_live: bool
) -> dict[str, Any]:
    settings, sources, tree = declared.table.settings, declared.sources, declared.assembled.tree
    stored = {}
    for name, text in (tree.texts if tree else sources.texts).items():
        path = f"sources/{checksum(text.encode())[:16]}-{_plain(name.rpartition('/')[2])}"
        links = {} if tree else sources.links.get(name, {})
        stored[name] = {**files.store(path, text.encode()), "includes": links}
    entry: dict[str, Any] = {
        "sources": sources.main,
        "files": stored,
        "options": settings.options,
        "requires": settings.requires,
        "variants": [{"defines": defines, "key": key} for defines, key in declared.variants],
        "dynamic": {
            one.program.key: with_any_defines(template.defines, one.program.dynamic)
            for one in dynamic
            for template in one.templates
            if template.declared is declared
        },
        "seal": None,
    }
    if tree:
        layout = {"main": tree.main, "folders": tree.folders, "paths": tree.paths}
        entry["tree"] = {**layout, "why": declared.assembled.why_tree}
    if is_live:
        entry["live"] = {"sources": declared.paths, "include_dirs": settings.include_dirs}
    return {**entry, "seal": entry_checksum(json.loads(json.dumps(entry)))}


def _recorded_entry(recorded: RecordedProgram) -> dict[str, Any]:
    files = {"texts": recorded.sources.texts, "links": recorded.sources.links}
    return {**files, "options": recorded.own_options(), "forced": recorded.forced}


def _plain(name: str) -> str:
    """Return part of a file name that is safe on every system, whatever the user's name held."""
    return re.sub(r"\.{2,}|[^A-Za-z0-9_.]", "_", name)[-40:].strip(".")


def _json(value: object) -> bytes:
    return json.dumps(value, indent=1).encode() + b"\n"
