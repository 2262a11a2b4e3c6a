"""The manual's workflow and Dockerfile run as they are written, and the plugin can be published."""

import os
import re
import runpy
import shlex
import shutil
import venv

import installed
import pytest
from support import KERNEL, NO_LINKER, ROOT, Project, run
from test_manual import blocks


def fresh_machine(folder):
    """Return the variables of a machine with a bare Python and an empty home."""
    installed.compilers()  # where those could be fetched, there is a network and apt
    venv.create(folder / "python", with_pip=True, symlinks=True)
    (folder / "home").mkdir()
    unset = ["XDG_DATA_HOME", "XDG_CACHE_HOME", "CLKERNELS_COMPILERS_DIR", "CLKERNELS_CACHE_DIR"]
    return {
        **dict.fromkeys([*unset, "PYTHONPATH"]),
        "HOME": folder / "home",
        "PATH": f"{folder / 'python/bin'}{os.pathsep}{os.environ['PATH']}",
    }


@pytest.fixture
def machine(tmp_path):
    yield fresh_machine(tmp_path)
    shutil.rmtree(tmp_path / "home")  # which holds gigabytes


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_the_workflow_builds_one_wheel_for_every_gpu_and_pocl(tmp_path, machine, plugin_wheel):
    ((_, workflow),) = blocks("docs/publishing.md")
    env = machine | dict(re.findall(r'(?m)^  ([A-Z_]+): "?([^"\s]+)', workflow))
    env["PLUGIN"] = plugin_wheel.as_uri()
    project = Project(tmp_path / "project").write({"pkg/k.cl": KERNEL})
    project.table('files = ["pkg/k.cl"]\ntargets = ["nvidia", "amd", "intel", "x86-64-v3"]')
    plugin = f"setuptools-clkernels[pocl] @ {env['PLUGIN']}"
    project.edit("pyproject.toml", '70.1"]', f'70.1", "{plugin}"]')
    for command in re.findall(r"- run: (.*)", workflow):
        done = run("sh", "-ec", command, cwd=project.root, env=env)

    serves = done.stdout.partition("It serves:")[2]
    for hardware in ["NVIDIA sm_60 to sm_120", "AMD gfx908", "gfx950", "gfx1201", "Intel tgl"]:
        assert hardware in serves
    for users in ["PyPI", "Debian 12", "Ubuntu 24.04", "Debian 13", "Debian sid", "conda-forge"]:
        assert users in serves
    site = project.unpack(*project.root.glob("dist/*.whl"))
    assert sum(name.endswith(".cubin") for name in site.names) == 10
    assert serves.count("PoCL") == 5
    for name in [*installed.POCLS, *installed.OTHER_BUILDS]:
        try:
            driver = installed.find(name)
        except pytest.skip.Exception:  # it can't run here, but the others can
            continue
        outcome = site.outcome(env=driver.env | NO_LINKER, python=driver.python)
        assert outcome == (42, "binary"), name


@pytest.mark.slow
def test_the_dockerfile_leads_to_a_pack_with_cubins_and_bytecode(tmp_path, machine, plugin_source):
    ((_, dockerfile),) = blocks("docs/docker.md")
    application = dict(blocks("docs/applications.md"))["app.py"]
    app = Project(tmp_path / "app").write({"app.py": application, "requirements.txt": "pyopencl"})
    shutil.copytree(plugin_source, tmp_path / "plugin")
    env = machine | {"PYTHONDONTWRITEBYTECODE": "1"}
    # The stages share one Python here, and the image's folders lie in ours.
    for verb, words in re.findall(r"(?m)^(RUN|ENV) (?:--mount\S+ )?(.*)", dockerfile):
        if verb == "ENV":
            env |= dict(pair.split("=") for pair in shlex.split(words))
        elif not words.startswith("apt-get"):
            command = re.sub(r"/(plugin|packs|etc)\b", rf"{tmp_path}/\1", words)
            run("sh", "-ec", command, cwd=app.root, env=env)

    (pack,) = tmp_path.glob("python/lib/*/site-packages/**/manifest.json")
    assert list(pack.parent.glob("binaries/*.cubin"))
    assert list(pack.parent.glob("__pycache__/*.pyc"))
    assert (tmp_path / "etc/OpenCL/vendors/nvidia.icd").read_text() == "libnvidia-opencl.so.1\n"


def test_the_readme_for_pypi_has_no_relative_link(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    convert = runpy.run_path(str(ROOT / "scripts/distributions.py"))["with_absolute_links"]
    readme = convert((ROOT / "README.md").read_text(encoding="utf-8"), "https://host/a/b", "v1")
    links = re.findall(r"\]\((.*?)\)", readme)
    assert "https://host/a/b/raw/v1/docs/headline.svg" in links
    assert "https://host/a/b/blob/v1/docs/table.md#dynamic-defines" in links
    assert all(link.startswith("https://") for link in links)
