"""The copy of the working folder in which a command runs as a GPU."""

import os
from pathlib import Path

import pytest
from support import Project, snapshot

from setuptools_clkernels.errors import BuildError
from setuptools_clkernels.observe import landlock, scratch_copy
from setuptools_clkernels.observe.command import Command
from setuptools_clkernels.observe.scratch_copy import ScratchCopy


@pytest.fixture
def work(tmp_path):
    files = {"work/result.txt": "right", "work/sub/deep.txt": "right", "store/out.txt": "right"}
    return Project(tmp_path / "home").write(files).root / "work"


def test_no_way_of_writing_in_the_copy_changes_the_original(work, tmp_path):
    links = {
        "relative": "result.txt",
        "absolute": work / "result.txt",
        "new": work / "not-yet.txt",
        "folder": work / "sub",
        "itself": ".",
        "up": "..",
        "outside.txt": "../store/out.txt",
        "outside": work.parent / "store",
        "loop": "loop",
        "../alias": "work",
    }
    for name, target in links.items():
        (work / name).symlink_to(target)
    os.link(work / "result.txt", work / "hard")
    os.mkfifo(work / "pipe")
    before = snapshot(work.parent)

    copy = ScratchCopy(Command([], work), tmp_path / "scratch").folder
    assert (copy / "../store/out.txt").read_text() == "right"
    assert (copy / "result.txt").stat().st_mtime == (work / "result.txt").stat().st_mtime
    for name in (
        "relative",
        "absolute",
        "hard",
        "outside.txt",
        "outside/out.txt",
        "folder/deep.txt",
    ):
        assert (copy / name).read_text() in ("right", "wrong")
        (copy / name).write_text("wrong")
    for name in ("new", "itself/a", "up/work/b", "../work/c", "../alias/d", "outside/e"):
        (copy / name).write_text("wrong")
    assert snapshot(work.parent) == before
    assert (copy / "result.txt").read_text() == "wrong"


def test_paths_into_the_folder_lead_into_the_copy(work, tmp_path, monkeypatch):
    Project(work).write({".venv/pyvenv.cfg": ""})
    for name in ("by-shell", "other"):
        (tmp_path / name).symlink_to(work)
    monkeypatch.setenv("PWD", str(tmp_path / "by-shell"))
    copy = ScratchCopy(Command([], work), tmp_path / "scratch")
    for form in ("{}", "{}/new", "--out={}/x", "-o{}/x", "/lib:{0}:{0}/src", "open('{}/x')"):
        for spelling in (work, tmp_path / "by-shell"):
            assert copy.redirect(form.format(spelling)) == form.format(copy.folder)
    assert copy.redirect(f"{tmp_path}/other/x") == f"{copy.folder}/x"
    for text in (f"{work}-2", f"/mnt{work}", f"{work}/.venv/bin/python", "result.txt", ""):
        assert copy.redirect(text) == text


@pytest.mark.skipif(not landlock.is_available(), reason="the copy has links only with Landlock")
def test_environments_and_gits_objects_and_large_linked_data_are_not_copied(
    work, tmp_path, monkeypatch
):
    monkeypatch.setattr(scratch_copy, "MAX_BYTES", 1000)
    large = ["env/lib/a", "conda/lib/a", ".git/objects/ab/c", "../store/large", "tmp/a"]
    files = dict.fromkeys(large, "x" * 2000) | {"env/pyvenv.cfg": "", "conda/conda-meta/a": ""}
    Project(work).write(files | {".git/index": "right"})
    (work / "data").symlink_to("../store")
    monkeypatch.setattr("tempfile.tempdir", str(work / "tmp"))
    copy = ScratchCopy(Command([], work), work / "tmp/scratch").folder
    assert all((copy / name).samefile(work / name) for name in [*large, "data/large"])
    assert not (copy / ".git/index").samefile(work / ".git/index")


@pytest.mark.parametrize(("limit", "value"), [("MAX_BYTES", 9), ("MAX_FILES", 2)])
def test_a_folder_past_the_limit_is_refused_before_anything_is_copied(
    work, tmp_path, monkeypatch, limit, value
):
    monkeypatch.setattr(scratch_copy, limit, value)
    with pytest.raises(
        BuildError, match=r"scratch copy of .*work, which holds more than .* smaller"
    ):
        ScratchCopy(Command([], work), tmp_path / "scratch")
    assert not Path(tmp_path / "scratch").exists()
