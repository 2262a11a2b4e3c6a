"""Writes a pack: a wheel that holds only a bundle, and the file that switches it on."""

from __future__ import annotations

import base64
import hashlib
import re
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

from .. import __version__
from ..errors import BuildError, ConfigError
from ..plan.bundles import files_in
from ..runtime.api import FOLDER
from .autoload import pth_file

GENERATOR_LINE = "Generator: setuptools-clkernels"  # in the file WHEEL
_NAME = re.compile(r"[A-Za-z]([A-Za-z0-9._-]*[A-Za-z0-9])?")
_VERSION = re.compile(r"(\d+!)?\d+(\.\d+)*((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?(\+[a-z0-9]+(\.[a-z0-9]+)*)?", re.ASCII)
_RESERVED = {"numpy", "pyopencl", "pytools", "setuptools_clkernels", *sys.stdlib_module_names}


def importable(name: str) -> str:
    """A distribution's name as it stands in file names, and as a pack's package is called."""
    return re.sub(r"[-_.]+", "_", name).lower()


@dataclass(frozen=True)
class Pack:
    name: str
    version: str

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise ConfigError("--name", f'expected a name such as "myapp-kernels", not "{self.name}"')
        if self.package in _RESERVED:
            raise ConfigError("--name", f'a pack is a package of its own, and "{self.name}" would hide another')
        if not _VERSION.fullmatch(self.version):
            raise ConfigError("--version", f'expected a version such as 1.0 or 2.1rc1, not "{self.version}"')

    @property
    def package(self) -> str:
        return importable(self.name)

    @property
    def file_name(self) -> str:
        return f"{self.package}-{self.version}-py3-none-any.whl"


def check_replaceable(path: Path) -> None:
    """Only an earlier pack may be replaced."""
    if path.is_file() and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as wheel:
            descriptions = (name for name in wheel.namelist() if name.endswith(".dist-info/WHEEL"))
            if not any(GENERATOR_LINE.encode() in wheel.read(name) for name in descriptions):
                raise BuildError(f"{path} exists and is not a pack. Give the pack another --name.")


def write_wheel(pack: Pack, bundle: Path, folder: Path) -> Path:
    stem, inside = f"{pack.package}-{pack.version}", f"{pack.package}/{FOLDER}"
    pth_name, pth = pth_file(pack.package)
    files = {
        f"{pack.package}/__init__.py": b'"""Precompiled OpenCL programs, which pyopencl uses by itself."""\n',
        **{f"{inside}/{path.relative_to(bundle).as_posix()}": path.read_bytes() for path in files_in(bundle)},
        pth_name: pth,
        f"{stem}.dist-info/METADATA": _headers(
            "Metadata-Version: 2.1",
            f"Name: {pack.name}",
            f"Version: {pack.version}",
            "Summary: Precompiled OpenCL programs",
            "Requires-Python: >=3.10",
        ),
        f"{stem}.dist-info/WHEEL": _headers(
            "Wheel-Version: 1.0",
            f"{GENERATOR_LINE} ({__version__})",
            "Root-Is-Purelib: true",
            "Tag: py3-none-any",
        ),
    }
    record = f"{stem}.dist-info/RECORD"
    files[record] = _headers(
        *(f"{name},sha256={_digest(one)},{len(one)}" for name, one in files.items()), f"{record},,"
    )

    path = folder / pack.file_name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".clkernels-", dir=folder) as staging:
            with zipfile.ZipFile(Path(staging, path.name), "w") as archive:
                for name, content in files.items():
                    member = zipfile.ZipInfo(name)  # with a fixed date, so that the same bundle gives the same wheel
                    member.external_attr = 0o100644 << 16
                    archive.writestr(member, content, zipfile.ZIP_DEFLATED)
            Path(staging, path.name).replace(path)
    except OSError as error:
        raise BuildError(f"cannot write {path}: {error.strerror}") from None
    return path


def _headers(*lines: str) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
