"""Takes binaries from bundles that were made on other machines."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..compiler.pool import Task
from ..compiler.results import BuiltBinary, Compiled, Provenance, Result
from ..compiler.targets import settings_hash
from ..plan.declarations import DeclaredProgram
from ..plan.dynamic import dynamic_programs
from ..plan.programs import Plan, Program
from ..runtime.declared import Variant, listed_variants
from ..runtime.drivers.base import Target
from ..runtime.drivers.nvidia import CUBIN
from ..runtime.errors import BundleError
from ..runtime.reader import Bundle
from ..runtime.source.request import aliases
from ..settings.config import Config

# The settings hash of what is left once a binary is withdrawn, so that it is compiled again.
_WITHDRAWN = "withdrawn"


class Prebuilt:
    """Holds the usable binaries that some bundles have of today's programs."""

    def __init__(self, config: Config, plan: Plan, folders: Sequence[Path]) -> None:
        self._config, self._plan = config, plan
        self.targets: dict[str, Target] = {}
        self.warnings: list[str] = []
        self.excused: list[Result] = []  # empty results, for gaps that need no further warning
        # Both are by a program's key and a target's id.
        self._same_settings: dict[tuple[str, str], Result] = {}
        self._other_settings: dict[tuple[str, str], Result] = {}
        for folder in folders:
            try:
                results = list(self._read(Bundle(str(folder))))
            except BundleError as error:
                self.warnings.append(f"left out a prebuilt bundle: {error}")
                continue
            for one in results:
                is_same = one.settings_hash == settings_hash(one.program, one.target, config)
                found = self._same_settings if is_same else self._other_settings
                found.setdefault(one.id, one)

    def covers(self, task: Task) -> bool:
        """Return whether the prebuilt bundles have all that a task would make."""
        return (task.program.key, task.compiler.target.id) in self._same_settings

    def excuse(self, targets: Sequence[Target]) -> None:
        """Don't report what these targets lack, as the caller has warned of them."""
        for program, target in itertools.product(self._plan.programs.values(), targets):
            self.excused.append(Result(program, target, "", Provenance.PREBUILT))

    def merged_with(self, local: Sequence[Result]) -> list[Result]:
        """Prefer a prebuilt binary of today's settings, then a local one, then any prebuilt one."""
        chosen = {result.id: result for result in local} | self._same_settings
        excused = {result.target.id for result in self.excused}
        for result in self._other_settings.values():
            if result.id not in chosen or not chosen[result.id].compiled:
                chosen[result.id] = result
                if result.settings_hash != _WITHDRAWN and result.target.id not in excused:
                    self.warnings.append(
                        f"the prebuilt {result.program.label} for {result.target.name} has other "
                        "settings (launches, jit or cubin). It ships, and its answers are the "
                        "same, but it may start more slowly. Build it again."
                    )
        return list(chosen.values())

    def _read(self, bundle: Bundle) -> Iterator[Result]:
        manifest, programs = bundle.manifest, self._todays_programs(bundle)
        for target in manifest.targets.values():
            self.targets.setdefault(target.id, target)
        stale = []
        for key, entry in bundle.report.items():
            if key not in programs:
                stale += [entry["label"]] if manifest.binaries.get(key) else []
                continue
            for target_id in entry["kernels"].keys() & manifest.targets.keys():
                try:
                    yield self._result(bundle, key, target_id, programs[key])
                except BundleError as error:
                    label = entry["label"]
                    self.warnings.append(f"left out the prebuilt binary of {label}: {error}")
        if stale:
            cause = f"as their sources or options have changed: {', '.join(sorted(stale))}"
            self.warnings.append(f"left out stale binaries in {bundle.path}, {cause}")
        withdrawn = {one.withdrawn for key in manifest.binaries for one in manifest.binaries[key]}
        for why in sorted(filter(None, withdrawn)):
            self.warnings.append(f"left out binaries in {bundle.path}, as {why}. Build it again.")

    def _result(self, bundle: Bundle, key: str, target_id: str, program: Program) -> Result:
        target = bundle.manifest.targets[target_id]
        listed = [one for one in bundle.manifest.binaries.get(key, ()) if one.target is target]
        sound = [one for one in listed if not one.withdrawn]
        wanted = [one for one in sound if self._config.cubin or one.tier != CUBIN]
        binaries = [BuiltBinary(bundle.content(one.file), one.tier, one.metadata) for one in wanted]
        if sound != listed:
            its_hash = _WITHDRAWN
        elif wanted:
            its_hash = wanted[0].settings_hash
        else:
            its_hash = settings_hash(program, target, self._config)
        compiled = Compiled(binaries, bundle.report[key]["kernels"][target_id])
        return Result(program, target, its_hash, Provenance.PREBUILT, compiled)

    def _todays_programs(self, bundle: Bundle) -> dict[str, Program]:
        """Return the plan's programs, by the keys that they have in a bundle."""
        plan, programs = self._plan, dict(self._plan.programs)
        for names in set(bundle.manifest.dynamic.values()):
            opened = dynamic_programs(plan, plan.templates, names.split(","))
            programs.update({key: one.program for key, one in opened.items()})
        if bundle.manifest.format == 1:  # it has other keys for declared programs
            for key, own_key in aliases(bundle).items():
                if key in plan.programs and key not in bundle.manifest.aliases:
                    programs[own_key] = plan.programs[key]
            trees = [declared for declared in plan.declared if declared.assembled.tree]
            for old, declared in itertools.product(listed_variants(bundle), trees):
                for defines, key in declared.variants:
                    if defines == old.defines and _has_same_files(bundle, old, declared):
                        programs[str(old.key)] = plan.programs[key]
        return programs


def _has_same_files(bundle: Bundle, old: Variant, declared: DeclaredProgram) -> bool:
    """Return whether a variant of format 1, which has no trees, was built from today's files."""
    sources, program, texts = declared.sources, old.program, bundle.texts(old.program)
    options = declared.table.settings.options
    if program.main != sources.main or tuple(program.options) != options:
        return False
    # A new file may change the answer of a __has_include.
    if "__has_include" in "".join(texts.values()) and not sources.texts.keys() <= texts.keys():
        return False
    # Each file's name then, and now.
    pairs: list[tuple[str, str | None]] = [(name, name) for name in program.main]
    for then, now in pairs:
        if now is None or texts[then] != sources.texts[now]:
            return False
        for spelling, header in program.links[then].items():
            pair = (header, sources.find(now, spelling))
            pairs += [] if pair in pairs else [pair]
    return True
