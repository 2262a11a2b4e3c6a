"""Writes a pack: a wheel that holds only a bundle, and the files that switch it on.

Its files have names of its own, so installing or removing it touches no other distribution's.
"""

import base64
import hashlib
import sys
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from .. import __version__
from ..compiler.process.workspace import Workspace
from ..errors import BuildError, ConfigError
from ..runtime.api import FOLDER, PACK_PREFIX
from ..settings import pyproject
from . import pack_name
from .autoload import GENERATOR_LINE, starters, startup_module

PYPI_LIMIT = 100_000_000
_METADATA = """Metadata-Version: 2.1
Name: {pack.name}
Version: {pack.version}
Summary: Precompiled OpenCL programs
Requires-Python: >=3.10
"""
_WHEEL = f"""Wheel-Version: 1.0
{GENERATOR_LINE} ({__version__})
Root-Is-Purelib: true
Tag: py3-none-any
"""
_RESERVED = {"numpy", "pyopencl", "pytools", "setuptools_clkernels", *sys.stdlib_module_names}
# This is NAME/_clkernels.py. NAME has no __init__.py, so any real package on sys.path wins.
_ALIAS = '''"""The bundle of this pack, which lies in a package of its own."""

import sys

from {holder} import _clkernels

# Its submodules too, or importing one by this name would make second copies of its classes.
for name in [name for name in sys.modules.copy() if name.startswith(_clkernels.__name__)]:
    sys.modules[__name__ + name.removeprefix(_clkernels.__name__)] = sys.modules[name]
'''


def importable(name: str) -> str:
    """Return a distribution's name as it stands in file names and imports."""
    return canonicalize_name(name).replace("-", "_")


@dataclass(frozen=True)
class Pack:
    name: str
    version: str

    @classmethod
    def checked(cls, name: str, version: str) -> "Pack":
        try:
            if not (canonicalize_name(name, validate=True)[0].isalpha() and name.isprintable()):
                raise InvalidName
            pack = cls(name, str(Version(version)))
        except InvalidName:
            problem = f'expected a name such as "myapp-kernels", not "{name}"'
            raise ConfigError("--name", problem) from None
        except InvalidVersion:
            problem = f'expected a version such as 1.0 or 2.1rc1, not "{version}"'
            raise ConfigError("--version", problem) from None
        if pack.package in _RESERVED:
            problem = f'a pack is a package of its own, and "{name}" would hide another'
            raise ConfigError("--name", problem)
        return pack

    @property
    def package(self) -> str:
        return importable(self.name)

    @property
    def file_name(self) -> str:
        return f"{self.package}-{self.version}-py3-none-any.whl"


def check_name(pack: Pack, root: Path, package: str | None) -> list[str]:
    """Refuse the name of the project or of a package here, and return any warning."""
    names = {(package or "").partition(".")[0]}
    for folder in (root, root / "src"):
        names.update(path.parent.name for path in folder.glob("*/__init__.py"))
    if (root / "pyproject.toml").exists():
        names.add(str(pyproject.dig(pyproject.read(root), "project", "name") or ""))
    if pack.package in map(importable, names):
        advice = pack_name.other_name(pack.name)
        raise ConfigError("--name", f'"{pack.name}" would overwrite the project itself. {advice}')
    clash = pack_name.overwriting(pack.package)
    if clash:
        raise ConfigError("--name", clash)
    if pack_name.module_file(pack.package):
        name = pack.package
        return [f"{name} is another package, so `import {name}.{FOLDER}` won't work"]
    return []


def size_warnings(wheel: Path) -> list[str]:
    """Return a warning if the wheel at this path is too large for PyPI."""
    size = wheel.stat().st_size
    if size <= PYPI_LIMIT:
        return []
    return [
        f"{wheel.name} has {size / 1e6:.0f} MB, and PyPI takes 100 MB. Name fewer targets, and "
        "put each of the others in a companion wheel, with "
        "`clkernels pack --name NAME --target TARGET`."
    ]


def check_replaceable(path: Path) -> None:
    """Refuse to replace a wheel that is not an earlier pack."""
    if path.is_file() and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as wheel:
            descriptions = (name for name in wheel.namelist() if name.endswith(".dist-info/WHEEL"))
            if not any(GENERATOR_LINE.encode() in wheel.read(name) for name in descriptions):
                raise BuildError(f"{path} exists and is not a pack. Give the pack another --name.")


def wheel_files(
    pack: Pack, bundle: Mapping[str, bytes], beside_bundle: Mapping[str, bytes]
) -> dict[str, bytes]:
    """Return all the files of a pack's wheel, by their paths."""
    stem, holder = f"{pack.package}-{pack.version}", PACK_PREFIX + pack.package
    files = {f"{holder}/__init__.py": startup_module("")}
    files |= {f"{holder}/{name}": content for name, content in beside_bundle.items()}
    files |= {f"{holder}/{FOLDER}/{name}": bundle[name] for name in sorted(bundle)}
    if not pack_name.module_file(pack.package):
        files[f"{pack.package}/{FOLDER}.py"] = _ALIAS.format(holder=holder).encode()
    files |= starters(f"{pack.package}-pack", holder)
    files[f"{stem}.dist-info/METADATA"] = _METADATA.format(pack=pack).encode()
    files[f"{stem}.dist-info/WHEEL"] = _WHEEL.encode()
    record = f"{stem}.dist-info/RECORD"
    rows = [f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in files.items()]
    files[record] = "".join([*rows, f"{record},,\n"]).encode()
    return files


def write_wheel(workspace: Workspace, pack: Pack, files: Mapping[str, bytes], folder: Path) -> Path:
    """Write a pack's wheel into `folder`, and return its path."""
    path = folder / pack.file_name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        staged = workspace.temporary_folder(folder) / path.name
        with zipfile.ZipFile(staged, "w") as archive:
            for name, content in files.items():
                # This has a fixed date, so that the same bundle gives the same wheel.
                member = zipfile.ZipInfo(name)
                member.external_attr = 0o100644 << 16
                archive.writestr(member, content, zipfile.ZIP_DEFLATED)
        staged.replace(path)
    except OSError as error:
        raise BuildError(f"cannot write {path}: {error.strerror}") from None
    return path


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
