"""Lists the binaries of our earlier releases that can give wrong answers, and so are never used."""

from typing import Any

from .pocl.archive import is_tested


def why_withdrawn(binary: Any) -> str | None:
    """Return the fault of a `Binary` that a release before 0.5 made, if it has one."""
    built = binary.target.identity
    if binary.tier == "cubin" and not binary.release:
        return "cubins of releases before 0.3 can give wrong answers for an array at address 0"
    if built["driver"] == "PoCL" and "dynamic" in binary.metadata:
        return "dynamic binaries of release 0.4 can give wrong answers on PoCL, at a barrier"
    if built["driver"] == "PoCL" and not is_tested(built.get("driver version", "")):
        return "releases before 0.5 edited the binaries of PoCLs that were never tested"
    return None
