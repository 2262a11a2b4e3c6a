"""Makes the files that switch a wheel's bundle on: a copy of `startup`, and what starts it."""

from pathlib import Path

GENERATOR_LINE = "Generator: setuptools-clkernels"  # this marks a pack, in its file WHEEL
PREFIX = "_clkernels_auto_"  # of the copy's name, in a project's own wheel


def startup_module(folder: str) -> bytes:
    """Return the text of `startup`, for the bundle in `folder`, which is seen from the copy."""
    text = Path(__file__).with_name("startup.py").read_text(encoding="utf-8")
    return text.replace('PACKAGE = ""', f"PACKAGE = {folder!a}", 1).encode()


def starters(stem: str, module: str) -> dict[str, bytes]:
    """Return the files that make Python call `module.start()` as it starts, by name."""
    # A Python that reads the .start file skips the .pth file: https://peps.python.org/pep-0829/
    return {
        f"{stem}.clkernels.pth": f"import {module}; {module}.start()\n".encode(),
        f"{stem}.clkernels.start": f"{module}:start\n".encode(),
    }


def autoload_files(package: str, editable: Path | None = None) -> dict[str, bytes]:
    """Return the files that `autoload` adds to the top of a wheel, by name.

    Args:
        package: the name of the package that holds the bundle.
        editable: the bundle's folder, if that stays in the source tree.
    """
    ascii_name = package.encode("ascii", "backslashreplace").decode().replace("\\", "_")
    module = PREFIX + ascii_name.replace(".", "__")
    folder = str(editable.absolute().parent) if editable else package.replace(".", "/")
    return {f"{module}.py": startup_module(folder), **starters(package, module)}
