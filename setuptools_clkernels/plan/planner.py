"""Makes the plan from the table and the recordings."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import ConfigError, Error
from ..runtime.declared import variant_label
from ..runtime.errors import SourceError
from ..runtime.source import keys
from ..runtime.source.assemble import Assembled, assemble
from ..runtime.source.includes import pyopencl_folders
from ..runtime.source.limits import traps, varying_words
from ..runtime.source.tree import MARK
from ..runtime.wording import kernel_names, suggest
from ..settings.config import Config, Launch
from ..settings.pyproject import TABLE
from ..settings.table import FEWER_VARIANTS
from ..settings.targets import driver_of_target
from . import dynamic, patterns, recording
from .declarations import DeclaredProgram, declarations
from .folders import is_own_file
from .programs import TREE_FOLDER, Plan, Program
from .recording import RecordedProgram, whole_family

MAX_TOTAL_SIZE = 1 << 30


def make_plan(config: Config, *, recordings_optional: bool = False) -> Plan:
    """Return the plan.

    An editable install does without a missing or damaged recording, as it is needed to make one.
    """
    plan = Plan(list(declarations(config)))
    size = sum(len(one.assembled.text) * len(one.matrix()) for one in plan.declared)
    if size > MAX_TOTAL_SIZE:
        problem = f"the variants' expanded size passes the limit of {MAX_TOTAL_SIZE >> 30} GiB"
        raise ConfigError(TABLE, f"{problem}. {FEWER_VARIANTS}")
    for declared in plan.declared:
        plan.warnings += _header_warnings(config, declared)
        for defines in declared.matrix():
            declared.variants.append((defines, _add_variant(plan, declared, defines)))

    for path in recording.find(config, optional=recordings_optional):
        try:
            found = recording.read(path)
        except Error:
            if recordings_optional:
                continue
            raise
        plan.warnings += found.warnings
        for key, recorded in found.programs.items():
            _add_recorded(plan, config, key, recorded)
    _share_launches(plan)

    plan.warnings = list(dict.fromkeys([*plan.warnings, *_unrecorded_families(config, plan)]))
    dynamic.drop_refused_names(plan, config)
    if not (plan.declared or config.recordings or config.record):
        advice = 'Add, say, record = "python examples/demo.py", or files = ["mypkg/kernels/*.cl"].'
        raise ConfigError(TABLE, f"it declares no program. {advice}")
    return plan


def inputs(config: Config, *, recordings_optional: bool) -> set[Path]:
    """Return the project's files that a build reads. An sdist needs them to give the same wheel."""
    root = config.root
    # Excluded files too, or an sdist could lack all that some pattern matches.
    paths = {root / path for pattern in config.files for path in patterns.matches(root, pattern)}
    paths.update(recording.find(config, optional=recordings_optional))
    for declared in declarations(config, strict=False):
        if declared.assembled:  # which reads its headers
            paths.update(map(Path, declared.sources.spelled))
    return set(filter(Path.is_file, paths))


def check_kernel_names(
    plan: Plan, reports: Iterable[tuple[str, Sequence[Mapping[str, Any]]]]
) -> None:
    """Refuse a local size for a kernel that no variant has. `reports` has each key's kernels."""
    compiled: dict[str, set[str]] = {}
    for key, kernels in reports:
        compiled.setdefault(key, set()).update(kernel["name"] for kernel in kernels)
    users: dict[str, tuple[set[str], list[str]]] = {}
    for declared in plan.declared:
        table = declared.table
        named = {launch.kernel for launch in table.settings.local_sizes if launch.kernel}
        if named:
            _, own = users.setdefault(table.key_of("local-sizes"), (named, []))
            own += (key for _, key in declared.variants)
    for dotted, (named, own) in users.items():
        known = {kernel for key in own for kernel in compiled.get(key, ())}
        uncompiled = [plan.programs[key] for key in own if key not in compiled]
        texts = [program.all_text + " ".join(program.options) for program in uncompiled]
        for kernel in sorted(named - known):
            # With no compiler, a name is surely wrong only if it is neither written nor pasted.
            if not any(re.search(rf"##|\b{re.escape(kernel)}\b", text) for text in texts):
                known.update(name for text in texts for name in kernel_names(text))
                hint = suggest(kernel, known) or f". The kernels are: {', '.join(sorted(known))}."
                raise ConfigError(f"{dotted}.{kernel}", f'no kernel is named "{kernel}"{hint}')


def _tree_options(assembled: Assembled) -> list[str]:
    return assembled.tree.options(TREE_FOLDER) if assembled.tree else []


def _add_variant(plan: Plan, declared: DeclaredProgram, defines: Mapping[str, str]) -> str:
    """Add a variant of a declared program, and return its key."""
    settings, assembled = declared.table.settings, declared.assembled
    text = assembled.source(defines)
    listed = declared.variants[0][0] if declared.variants else defines
    shown = [name for name in defines if name in declared.axes or name not in listed]
    program = Program(
        keys.text_key(text, settings.options),
        variant_label(declared.name, defines, shown),
        text,
        (*settings.options, *_tree_options(assembled)),
        listed_launches=frozenset(settings.local_sizes),
        requires=frozenset(settings.requires),
        jit=settings.jit,
        tree=assembled.tree,
        unlisted=dynamic.unlisted_names(declared, defines),
    )
    dynamic.add_declared(plan, declared, program, defines)
    plan.add(program)
    plan.alias(keys.text_key(text, keys.sort_defines(settings.options)), program.key)
    plan.alias(declared.key_as_options(defines), program.key)
    return program.key


def _add_recorded(plan: Plan, config: Config, own_key: str, recorded: RecordedProgram) -> None:
    sorted_key = keys.sources_key(recorded.sources, keys.sort_defines(recorded.options))
    key = sorted_key if sorted_key in plan.programs else plan.aliases.get(sorted_key, own_key)
    if key not in plan.programs:
        key = _add_unlisted_variant(plan, recorded) or key
    seen = Program(
        key,
        recorded.label(key),
        "",
        recorded_launches=recorded.launches - recorded.gpu_launches,
        jit=config.defaults.jit,
        declared=False,
        families=recorded.families,
    )
    if key not in plan.programs:
        if MARK in recorded.text:
            plan.warnings.append(
                f"{seen.label} is left out: a package declares it, and its headers can't be "
                "recorded. Build that package for these targets, or record again if it has changed."
            )
            return
        try:
            assembled = assemble(recorded.sources, [], recorded.options)
        except SourceError as error:
            plan.warnings.append(f"{seen.label} is left out, and will build from source: {error}")
            return
        options = (*recorded.options, *_tree_options(assembled))
        text = traps(varying_words(recorded.sources, recorded.options)) + assembled.text
        seen = replace(seen, text=text, options=options, tree=assembled.tree)
        plan.recorded[key] = recorded
        dynamic.add_recorded(plan, config, seen, recorded)
    plan.alias(sorted_key, key)
    plan.add(seen)


def _add_unlisted_variant(plan: Plan, recorded: RecordedProgram) -> str | None:
    """If this is what `kernels.program` built for defines that the table lacks, add that."""
    defines, body = keys.split_define_lines(recorded.text)
    for declared in plan.declared if defines else ():
        options = keys.sort_defines(declared.table.settings.options)
        if (
            options == list(recorded.options)
            and keys.without_paths(declared.assembled.text) == body
        ):
            key = _add_variant(plan, declared, defines)
            plan.recorded[key] = recorded
            return key
    return None


def _share_launches(plan: Plan) -> None:
    """Give each listed variant the launches that were recorded for any variant of its program."""
    for declared in plan.declared:
        own = {key for _, key in declared.variants}
        launches: set[Launch] = set()
        for key in own:
            launches |= plan.programs[key].recorded_launches
        for key in own:
            plan.programs[key] = replace(plan.programs[key], recorded_launches=frozenset(launches))


def _header_warnings(config: Config, declared: DeclaredProgram) -> Iterator[str]:
    for where in declared.assembled.missing:
        effect = "so this will not compile unless the driver has it"
        yield f"{where} was not found, {effect}. Check include-dirs."
    pyopencl = [os.path.realpath(folder) for folder in pyopencl_folders()]
    for path in declared.sources.paths.values():
        real = Path(os.path.realpath(path))
        if not is_own_file(real, config.root) and not any(map(real.is_relative_to, pyopencl)):
            yield f"{real} is outside the project, and its text goes into the bundle"


def _unrecorded_families(config: Config, plan: Plan) -> Iterator[str]:
    """Warn of each family of GPUs among the targets that no recording was made as."""
    if config.record or not plan.recorded:  # the build runs `record` as each family by itself
        return
    seen = {whole_family(name) for one in plan.programs.values() for name in one.families}
    drivers = filter(None, map(driver_of_target, config.targets))
    for family in sorted({driver.family for driver in drivers if driver.family} - seen):
        yield (
            f"the target {family} is a GPU, but no recording says that it was made as one. "
            "Libraries shape their kernels by the device, so many may miss there. "
            f"Run `clkernels record --append --as {family} -- COMMAND`, which needs no card."
        )
