"""Words why a lookup missed. A hit never imports this."""

from collections.abc import Sequence
from typing import Any

from .declared import Variant
from .drivers import rules_for
from .drivers.base import Identity, Target
from .lookup import Request, fitting_binaries
from .manifest import Binary
from .origin import Code, Explanation
from .reader import Bundle
from .source.includes import TEXT, Sources
from .source.limits import varying_words
from .source.nearest import explain_text, fewest_other_numbers

# These take the facts that a Miss holds. For a code that is not named here, its fact is a sentence.
_SENTENCES = {
    Code.DRIVER_VARIABLE: (
        "{} is set, which changes the driver's code, and binaries are built without it"
    ),
    Code.ADDED_OPTIONS: "{} adds options that its binaries were not built with",
    Code.UNMET_REQUIREMENT: "it requires {}, which the device lacks",
    Code.STALE: "its files have changed since the bundle was built; `clkernels build` renews it",
}


def explain(request: Request, code: str, *facts: Any) -> Explanation:
    """Put the arguments of a Miss into words."""
    try:
        if code == Code.NO_PROGRAM:
            return explain_text(request.bundle, *facts)
        if code == Code.NO_VARIANT:
            return _no_variant(*facts)
        if code == Code.NO_BINARY:
            return _no_binary(request, *facts)
    except Exception as error:  # such as when the bundle was uninstalled meanwhile
        return Explanation(Code.UNKNOWN, f"the bundle lacks it, and can't say why ({error})", 0.0)
    return Explanation(code, _SENTENCES.get(code, "{}").format(*facts))


def differences(built: Identity, here: Identity, tier: str) -> list[str]:
    """Return the reasons why a binary for `built` must not be given to the device `here`."""
    driver = rules_for(built, here)
    mismatches = {"driver": built["driver"]}
    if driver.owns(built):
        mismatches = driver.mismatches(built, here, tier)
    reasons = []
    for field, wanted in mismatches.items():
        actual = here.get(field, "")
        reason = f'{field} is "{actual}" here and "{wanted}" in the binary'
        lacking = sorted(set(wanted.split()) - set(actual.split()))
        if field == "CPU features" and lacking:
            reason += f" (this CPU lacks {', '.join(lacking)})"
        reasons.append(reason)
    return reasons


def _no_variant(variant: Variant) -> Explanation:
    defines = fewest_other_numbers(variant.defines, variant.program.variants)
    reason = f"the bundle has no variant {variant.label}"
    return Explanation(Code.NO_VARIANT, reason, defines=defines)


def _no_binary(request: Request, key: str, devices: Sequence[Target]) -> Explanation:
    manifest, name = request.bundle.manifest, request.label
    binaries = manifest.binaries[key]
    device = next(one for one in devices if not fitting_binaries(binaries, one))
    if not manifest.targets:
        why = "the bundle has no binaries, as it was built for no device"
    elif binaries:
        why = f"for {name}, {_nearest_binary(binaries, device)}"
    elif words := _varying_words(request.bundle, key):
        reason = f"{name} has no binary, as {' or '.join(words)} changes from build to build"
        return Explanation(Code.NO_KEY, reason)
    else:
        why = f"the build made no binary of this program for any device ({name})"
    return Explanation(Code.NO_BINARY, f"no binary fits {device.name}: {why}")


def _nearest_binary(binaries: Sequence[Binary], device: Target) -> str:
    """Name the binary that comes nearest to fitting a device, and say why it doesn't."""
    candidates = []
    for binary in binaries:
        target = binary.target
        reasons = differences(target.identity, device.identity, binary.tier)
        distance = len(reasons)
        if not reasons:
            rules = rules_for(target.identity, device.identity)
            reasons = [str(binary.withdrawn or rules.objection(target, binary.metadata, device))]
        is_foreign = target.identity["driver"] != device.identity["driver"]
        candidates.append((is_foreign, distance, target.name, reasons))
    _, _, name, reasons = min(candidates)
    return f"the nearest binary is for {name}, but {'; '.join(reasons)}"


def _varying_words(bundle: Bundle, key: str) -> list[str]:
    """Return the words, such as __FILE__, that may have cost a recorded program its binaries."""
    recorded = bundle.recorded.get(key)
    if not recorded or bundle.report[key]["kernels"]:  # then some compiler did take it
        return []
    return varying_words(Sources([TEXT], recorded["texts"], recorded["links"]), recorded["options"])
