"""Downloads and unpacks Debian's packages with apt, with no root, and apart from the system's."""

import os
import platform
import shutil
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from ..process.job import Job, JobFailed
from .store import C_LIBRARY

_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_C_LIBRARY_PACKAGES = ("libc6", "libgcc-s1", "libstdc++6")
# The system's hooks would act on the system's own lists. As root, apt would download as a user
# who can't write our folder.
_SETTINGS = """\
#clear APT::Update;
APT::Sandbox::User "root";
APT::Install-Recommends "false";
Dir::Etc::SourceParts "/dev/null";
Dir::Etc::Preferences "/dev/null";
Dir::Etc::PreferencesParts "/dev/null";
"""


def download(
    job: Job,
    suites: Sequence[str],
    packages: Sequence[str],
    architecture: str = "amd64",
    with_dependencies: bool = True,
) -> list[Path]:
    """Return the packages' files, which lie in the job's folder. The first suite is preferred."""
    mirror = _mirror(job)
    sources = [f"deb [signed-by={_KEYRING}] {mirror} {suite} main\n" for suite in suites]
    (job.folder / "sources.list").write_text("".join(sources), encoding="utf-8")
    (job.folder / "apt.conf").write_text(_SETTINGS, encoding="ascii")
    (job.folder / "status").touch()  # empty, so that apt takes nothing to be installed
    (job.folder / "lists").mkdir()
    settings = {
        "Dir::Etc::SourceList": job.folder / "sources.list",
        "Dir::State": job.folder,
        "Dir::State::status": job.folder / "status",
        "Dir::Cache": job.folder,
        "Dir::Cache::Archives": job.folder,
        "APT::Architecture": architecture,
        "APT::Architectures": architecture,
    }
    apt = ["apt-get", "-qq", "--config-file=apt.conf"]
    apt += [f"-o{name}={value}" for name, value in settings.items()]
    job.run([*apt, "update", "--error-on=any"], "apt")
    action = ["install", "--download-only"] if with_dependencies else ["download"]
    job.run([*apt, "--target-release", suites[0], *action, *packages], "apt")
    return sorted(job.folder.glob("*.deb"))


def unpack(job: Job, files: Sequence[Path], folder: Path) -> dict[str, str]:
    """Unpack packages, with the C library apart. Return the upstream version of each."""
    versions = {}
    for file in files:
        package, version, _ = unquote(file.name).split("_")
        versions[package] = version.rpartition(":")[2].rsplit("-", 1)[0]
        root = folder / C_LIBRARY if package in _C_LIBRARY_PACKAGES else folder
        if not package.startswith("libssl"):  # no compiler loads it, and Python needs its own
            job.run(["dpkg", "--extract", str(file), str(root)], "dpkg")
        file.unlink()
    return versions


def _mirror(job: Job) -> str:
    """Return the address that DEBIAN_MIRROR names, or else the one that this Debian uses."""
    if shutil.which("apt-get") and _KEYRING.exists():
        if named := os.environ.get("DEBIAN_MIRROR", "").strip():
            return named
        system = platform.freedesktop_os_release()
        query = ["apt-get", "indextargets", "--no-release-info", "Component: main"]
        listed = job.run([*query, "--format", "$(RELEASE) $(REPO_URI)"], "apt")
        sources = [line.split() for line in listed.splitlines() if "security" not in line]
        own = [source for source in sources if source[0] == system.get("VERSION_CODENAME")]
        if sources and system["ID"] == "debian":
            return (own or sources)[0][1]  # sid's sources don't have its code name
    raise JobFailed(
        "it comes from Debian, and this system has no apt with Debian's keys and a mirror. Run "
        "this on Debian, as in a container, or on Ubuntu install debian-archive-keyring and set "
        "DEBIAN_MIRROR to a mirror's address."
    )
