"""A build deletes only what a build wrote."""

import os
import shutil
import zipfile

import pytest
from support import DATA, kernel, snapshot

from setuptools_clkernels import api
from setuptools_clkernels.errors import BuildError
from setuptools_clkernels.runtime import load

MINE = [
    "NOTES.txt",
    "mine.py",
    "sources/mine.cl",
    "binaries/mine.bin",
    "drivers/mine.py",
    "mine/deep/er.txt",
    "__pycache__/notes.txt",
]


@pytest.fixture(autouse=True)
def no_devices(monkeypatch):
    monkeypatch.setenv("CLKERNELS_DEVICES", "none")


def build(project, folder, purpose=api.Purpose.FOLDER):
    return api.build(api.Project.read(project.root), project.root / folder, purpose)


def names(folder):
    return {path.as_posix() for path in snapshot(folder)}


@pytest.mark.parametrize("purpose", ["FOLDER", "IN_PLACE", "EDITABLE"])
def test_a_rebuild_keeps_the_users_files_and_drops_its_own(project, purpose):
    build(project.write({"pkg/gone.cl": kernel(1)}), project.bundle, api.Purpose[purpose])
    (project.root / "pkg/gone.cl").unlink()
    project.write({project.bundle / name: name for name in [*MINE, "__pycache__/api.pyc"]})
    (project.bundle / "empty").mkdir()
    (project.bundle / "link").symlink_to("nowhere")
    for _ in range(2):
        built = build(project, project.bundle, api.Purpose[purpose])
        assert names(project.bundle) == {*built.files, *MINE}
    assert [(project.bundle / name).read_text() for name in MINE] == MINE
    assert (project.bundle / "empty").is_dir()
    assert os.readlink(project.bundle / "link") == "nowhere"
    assert "NOTES.txt" in built.warnings[-1]


@pytest.mark.parametrize("release", ["format-1", "release-0.2", "release-0.3", "release-0.4"])
def test_an_old_bundle_is_replaced_and_the_users_files_stay(project, release):
    out = project.root / "out"
    shutil.copytree(DATA / release / "bundle", out)
    for pack in (DATA / release).glob("*.whl"):  # which has that release's runtime
        with zipfile.ZipFile(pack) as wheel:
            code = [name for name in wheel.namelist() if "/_clkernels/" in name and ".py" in name]
            project.write({out / one.partition("/_clkernels/")[2]: wheel.read(one) for one in code})
    project.write({out / name: name for name in [*MINE, ".gitignore"]})
    built = build(project, out)
    left = names(out) - {*built.files}
    assert left >= {*MINE, ".gitignore"}
    # Those releases listed no runtime files, so any that today's lacks are kept, and named.
    assert all(name.endswith(".py") for name in left - {*MINE, ".gitignore"})
    assert all(name.partition("/")[0] in built.warnings[-1] for name in left)
    assert load(out).names == ["k"]


def test_a_bundle_with_a_damaged_manifest_is_built_again(project):
    build(project.write({"pkg/gone.cl": kernel(1)}), "out")
    (project.root / "pkg/gone.cl").unlink()
    project.write({"out/manifest.json": "damaged", "out/api.py": "damaged", "out/mine.py": ""})
    built = build(project, "out")
    assert names(project.root / "out") == {*built.files, "mine.py"}


def test_what_cannot_be_kept_is_refused(project):
    build(project, project.bundle)
    project.write({"data/manifest.json": "{}", "pkg/_clkernels/.gitignore": "mine"})
    before = snapshot(project.root)
    for out, message in [
        ("data", "is not a bundle"),
        (".", "is not a bundle"),
        ("pkg/k.cl", "is not a bundle"),
        ("pkg/_clkernels/more", "inside another bundle"),
        ("pkg/_clkernels", "gitignore is not the build's"),
    ]:
        with pytest.raises(BuildError, match=message):
            build(project, out, api.Purpose.IN_PLACE)
    assert snapshot(project.root) == before


@pytest.mark.slow
def test_a_users_file_in_the_bundle_does_not_ship(project):
    data = '[tool.setuptools.package-data]\n"*" = ["**/*"]\n[tool.clkernels]'
    build(project.edit("pyproject.toml", "[tool.clkernels]", data), project.bundle)
    project.write({project.bundle / name: "" for name in MINE})
    assert not [name for name in project.wheel().names if name.endswith(tuple(MINE))]
    assert names(project.bundle) > set(MINE)
