"""Checks the kernels that `local-sizes` names."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..errors import ConfigError
from ..runtime.wording import kernel_names, suggest
from .programs import Plan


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
            _, keys = users.setdefault(table.key_of("local-sizes"), (named, []))
            keys += (key for _, key in declared.variants)
    for dotted, (named, keys) in users.items():
        known = {kernel for key in keys for kernel in compiled.get(key, ())}
        uncompiled = [plan.programs[key] for key in keys if key not in compiled]
        texts = [program.all_text + " ".join(program.options) for program in uncompiled]
        for kernel in sorted(named - known):
            # With no compiler, a name is surely wrong only if it is neither written nor pasted.
            if not any(
                "##" in text or re.search(rf"\b{re.escape(kernel)}\b", text) for text in texts
            ):
                known.update(name for text in texts for name in kernel_names(text))
                hint = suggest(kernel, known) or f". The kernels are: {', '.join(sorted(known))}."
                raise ConfigError(f"{dotted}.{kernel}", f'no kernel is named "{kernel}"{hint}')
