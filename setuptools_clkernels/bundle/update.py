"""Writes what a pack needs for `pack --update`, and reads that back from an earlier pack."""

import json
import shutil
import sys
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.version import Version

from ..errors import BuildError, ConfigError
from ..plan import recording
from ..runtime.api import FOLDER, PACK_PREFIX
from ..runtime.reader import Bundle
from ..settings import table
from ..settings.config import Config
from .pack import Pack, importable
from .pack_name import is_pack

# Both lie beside the pack's bundle.
SETTINGS, RECORDING = "pack.json", "pack.recording"
_FORMAT = 1


def files(
    pack: Pack, config: Config, programs: Mapping[str, recording.RecordedProgram]
) -> dict[str, bytes]:
    """Return the files from which a pack's next version can be made, by name."""
    settings = {"targets": config.targets, "timeout": config.timeout, "cubin": config.cubin}
    defaults = {"jit": config.defaults.jit, "dynamic-defines": config.defaults.dynamic_defines}
    kept = settings | defaults
    document = {"format": _FORMAT, "name": pack.name, "version": pack.version, "table": kept}
    return {
        SETTINGS: json.dumps(document, indent=1).encode() + b"\n",
        RECORDING: recording.dumps(programs).encode(),
    }


@dataclass(frozen=True)
class EarlierPack:
    pack: Pack
    config: Config  # its settings
    recording: Path
    bundle: Path

    @classmethod
    def open(cls, where: str, command: Sequence[str], scratch: Path) -> "EarlierPack":
        """Read a wheel, or a pack that is installed here or for `command`."""
        folder = _folder_of(where, command, scratch)
        if not (folder / SETTINGS).exists():
            raise BuildError(
                f"{where} can't be updated, as it holds no recording. It was made by a release "
                "before 0.5, or from a table that declares programs. It still works as it is. "
                "Pack all its commands again with --name, or pack the new one under another name."
            )
        try:
            document = json.loads((folder / SETTINGS).read_bytes())
            if document["format"] > _FORMAT:
                raise BuildError(f"{where} is of a later release. Upgrade setuptools-clkernels.")
            pack = Pack.checked(document["name"], document["version"])
            config = table.parse(document["table"], Path.cwd())
        except (ValueError, LookupError, TypeError, ConfigError) as error:
            raise BuildError(f"{SETTINGS} of {where} is damaged ({error}). Pack anew.") from None
        Bundle(str(folder / FOLDER))  # a damaged one is an error, as its targets would be lost
        return cls(pack, config, folder / RECORDING, folder / FOLDER)


def next_version(version: str) -> str:
    """Return 1.1 for 1.0, and 2.4.8 for 2.4.7."""
    *start, last = Version(version).release
    return f"{Version(version).epoch}!{'.'.join(map(str, [*start, last + 1]))}".removeprefix("0!")


def pack_of(bundle: Path) -> Pack | None:
    """Return the installed pack that has this bundle, if it is a pack's."""
    found = _installed(bundle.parent.name.removeprefix(PACK_PREFIX), [str(bundle.parent.parent)])
    return Pack(found[0].name, found[0].version) if found else None


def argument_for(pack: Pack, bundle: Path, command: Sequence[str]) -> str:
    """Return PACK for --update: the name, or the folder if a script hides the command's Python."""
    return pack.name if _installed(pack.name, _search_path(command)) else str(bundle.parent)


def can_update(bundle: Path) -> bool:
    return (bundle.parent / SETTINGS).exists()


def dynamic_defines(bundle: Path) -> Sequence[str]:
    """Return the dynamic defines of an installed pack, or none if it can't tell."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return list(json.loads((bundle.parent / SETTINGS).read_bytes())["table"]["dynamic-defines"])
    return []


def _folder_of(where: str, command: Sequence[str], scratch: Path) -> Path:
    """Return the folder of a pack's own package. An old pack may have none there."""
    path = Path(where)
    if (path / SETTINGS).is_file():
        return path
    if path.suffix == ".whl" or zipfile.is_zipfile(path):
        try:
            with zipfile.ZipFile(path) as wheel:
                wheel.extractall(scratch)
        except (OSError, zipfile.BadZipFile, zlib.error) as error:
            raise ConfigError("--update", f"cannot read the wheel {where}: {error}") from None
        found = list(filter(is_pack, metadata.distributions(path=[str(scratch)])))
        problem = f"{where} is not a pack"
    else:
        found = _installed(where, _search_path(command)) if where else []
        problem = f'no pack named "{where}" is installed. Give its name, or the path of its wheel.'
    if not found:
        raise ConfigError("--update", problem)
    return Path(str(found[0].locate_file(PACK_PREFIX + importable(found[0].name))))


def _installed(name: str, path: list[str]) -> list[metadata.Distribution]:
    return list(filter(is_pack, metadata.distributions(name=name, path=path)))


def _search_path(command: Sequence[str]) -> list[str]:
    """Return where packages lie: in the environment of a command's program, and in ours."""
    program = shutil.which(command[0]) if command else None
    if not program:
        return sys.path
    prefix = Path(program).absolute().parent.parent
    folders = [*prefix.glob("lib/python*/site-packages"), prefix / "Lib/site-packages"]
    return [*map(str, folders), *sys.path]
