"""A file that `record` names goes into the sdist only if it is surely public, and into no wheel."""

import os
import shutil
import sys
import tarfile

import pytest
from support import NO_DEVICES, Project, run

from setuptools_clkernels import api

PACKAGES = '[tool.setuptools]\npackages = ["pkg"]'


@pytest.fixture
def checkout(project):
    files = {"demo.py": "import secret", "secret.py": "", ".gitignore": "secret.py\n/private"}
    run("git", "init", cwd=project.write(files).table('record = "python demo.py"', PACKAGES).root)
    return project


def listed(project, *named):
    project.table(f'record = "python demo.py {" ".join(named)}"')
    found = api.files_for_record(api.Project.read(project.root), [], lambda path: False)
    return found.paths, "\n".join(found.warnings)


def in_sdist(project):
    folder = project.scratch()
    project.backend("build_sdist", str(folder))
    with tarfile.open(*folder.iterdir()) as sdist:
        return {name.removeprefix("pkg-1/") for name in sdist.getnames()}


def test_links_and_submodules_hide_nothing_from_git(checkout, tmp_path):
    checkout.write({"private/key": "", "public/a": "", "sub/a": "", "sub/b": ""})
    checkout.write({"sub/.gitignore": "b", "../disk/scan": "", "private/clone/a": ""})
    for name, target in {"data": "../disk", "keys": "private", "open": "public"}.items():
        (checkout.root / name).symlink_to(target)
    for name in ("sub", "private/clone"):
        run("git", "init", cwd=checkout.root / name)
    as_author = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org"]
    run(*as_author, "commit", "--allow-empty", "-m", "a", cwd=checkout.root / "sub")
    run("git", "add", "sub", cwd=checkout.root)
    paths, said = listed(checkout, "data/scan keys/key open/a sub/a sub/b private/clone/a")
    assert paths == ["demo.py", "open/a", "sub/a"]
    assert "lacks data/scan, which `record` names but which lies behind a link" in said
    assert "lacks keys/key, private/clone/a, secret.py, sub/b, which" in said


@pytest.mark.parametrize("trouble", ["no git", "another owner", "damage"])
def test_if_git_cannot_answer_all_is_left_out(checkout, monkeypatch, trouble):
    if trouble == "no git":
        monkeypatch.setenv("PATH", "")
    elif trouble == "damage":
        checkout.write({".git/index": "damaged"})
    else:
        monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
        monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    paths, said = listed(checkout)
    assert paths == []
    assert "lacks demo.py, secret.py, which `record` names but which may be private" in said


@pytest.mark.parametrize("is_ignored_above", [False, True])
def test_a_copy_without_the_repository_still_obeys_gitignore(checkout, tmp_path, is_ignored_above):
    shutil.rmtree(checkout.root / ".git")
    if is_ignored_above:
        run("git", "init", cwd=Project(tmp_path).write({".gitignore": "*"}).root)
    assert listed(checkout)[0] == ["demo.py"]


def test_neither_an_earlier_list_nor_the_command_overrides_the_projects_choice(checkout):
    checkout.write({"pkg.egg-info/SOURCES.txt": "secret.py\n", "MANIFEST.in": "exclude a.txt"})
    checkout.write({"a.txt": "", "b.txt": ""})
    checkout.table('record = "python demo.py a.txt b.txt"', PACKAGES)
    assert in_sdist(checkout) & {"demo.py", "secret.py", "a.txt", "b.txt"} == {"demo.py", "b.txt"}


@pytest.mark.slow
def test_a_data_file_that_the_command_names_is_in_no_wheel(checkout):
    checkout.write({"pkg/samples/scan.npy": "", "pkg/wanted.txt": ""})
    checkout.write({"MANIFEST.in": "include pkg/wanted.txt"})
    checkout.table('record = "python demo.py pkg/samples/scan.npy pkg/wanted.txt"', PACKAGES)
    assert "pkg/samples/scan.npy" in in_sdist(checkout)
    unpacked = checkout.scratch()
    shutil.unpack_archive(*checkout.root.parent.glob("*/*.tar.gz"), unpacked)
    for source in (checkout, Project(unpacked / "pkg-1")):
        names = source.wheel(env=NO_DEVICES).names
        assert "pkg/wanted.txt" in names
        assert "pkg/samples/scan.npy" not in names


def test_a_build_from_a_git_hook_obeys_the_top_gitignore(checkout, monkeypatch):
    monkeypatch.setenv("GIT_DIR", str(checkout.root / ".git"))
    checkout.write({"examples/secret.py": "", "examples/open.py": ""})
    paths, _ = listed(checkout, "examples/secret.py", "examples/open.py")
    assert paths == ["demo.py", "examples/open.py"]


def test_a_generated_pyproject_does_not_disown_the_repository_above(checkout, tmp_path):
    shutil.rmtree(checkout.root / ".git")
    run("git", "init", cwd=Project(tmp_path).write({".gitignore": "*.toml\n*.key"}).root)
    assert listed(checkout.write({"a.key": ""}), "a.key")[0] == ["demo.py"]


def test_a_link_does_not_get_round_the_manifest_template(checkout):
    checkout.write({"scans/a.npy": "", "MANIFEST.in": "prune scans"})
    (checkout.root / "latest.npy").symlink_to("scans/a.npy")
    checkout.table('record = "python demo.py latest.npy"', PACKAGES)
    assert in_sdist(checkout) & {"demo.py", "latest.npy"} == {"demo.py"}


def test_hatchlings_sdist_gets_no_file_that_its_wheel_would_then_take(checkout):
    hatch = "[tool.hatch.build.hooks.clkernels]\n[tool.hatch.build.targets.sdist]\n"
    hatch += 'include = ["*.py"]'
    checkout.table('record = "python demo.py pkg/scan.npy input.npy"', hatch)
    checkout.write({"pkg/scan.npy": "", "input.npy": ""})
    run(sys.executable, "-m", "hatchling", "build", "-t", "sdist", cwd=checkout.root)
    with tarfile.open(*checkout.root.glob("dist/*")) as sdist:
        assert [name for name in sdist.getnames() if ".npy" in name] == ["pkg-1/input.npy"]
