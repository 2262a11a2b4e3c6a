import os
import shutil
import sys
from importlib.util import find_spec

import installed
import pytest
from filelock import FileLock
from support import KERNEL, ROOT, Project, run

from setuptools_clkernels.runtime.drivers import prepare

collect_ignore = ["data"]


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests that are marked slow")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        config.hook.pytest_deselected(
            items=[item for item in items if item.get_closest_marker("slow")]
        )
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(scope="session")
def common(tmp_path_factory):
    """A folder for all processes of this run."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if os.environ.get("PYTEST_XDIST_WORKER") else own


@pytest.fixture(scope="session", autouse=True)
def surroundings(tmp_path_factory, common):
    """Show only the embedded driver, hide the user's settings, and share one build cache."""
    own = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if (
                name.startswith(("CLKERNELS_", "PYOPENCL_", "POCL_", "PYTHONDONTWRITEBYTECODE"))
                and name != "PYOPENCL_HOME"
            ):
                patch.delenv(name)
        if find_spec("pocl_binary_distribution"):
            patch.setenv("OCL_ICD_VENDORS", str(tmp_path_factory.mktemp("no-drivers")))
            patch.delenv("OCL_ICD_FILENAMES", raising=False)
        else:  # the system's PoCL takes its place
            patch.setenv("CLKERNELS_DEVICES", "Portable Computing Language")
            patch.setenv("PYOPENCL_CTX", "portable")
        patch.setenv("OPENBLAS_NUM_THREADS", "1")  # or each import of numpy starts threads
        patch.setenv("XDG_CACHE_HOME", str(own / "cache"))
        patch.setenv("CLKERNELS_CACHE_DIR", str(common / "build-cache"))
        patch.setenv("CLKERNELS_COMPILERS_DIR", str(own / "no-compilers"))
        yield


def plain_project(folder):
    return (
        Project(folder / "project")
        .table('files = ["pkg/*.cl"]\nlocal-sizes = [1]')
        .write({"pkg/k.cl": KERNEL})
    )


@pytest.fixture
def project(tmp_path):
    """One program, `k`, which writes 42."""
    return plain_project(tmp_path)


@pytest.fixture(scope="session")
def bundled_once(tmp_path_factory):
    return plain_project(tmp_path_factory.mktemp("bundled")).as_installed()


@pytest.fixture
def bundled(bundled_once):
    """That project as an installed package: with a bundle, and with no source tree."""
    return bundled_once.copy()


@pytest.fixture(scope="session")
def context():
    import pyopencl as cl

    context = cl.create_some_context(interactive=False)
    prepare(context.devices[0])
    return context


@pytest.fixture(
    scope="session",
    params=[
        pytest.param(one, marks=[] if one == "embedded" else pytest.mark.slow)
        for one in installed.ALL
    ],
)
def driver(request):
    return installed.find(request.param)


@pytest.fixture(scope="session")
def plugin_source(tmp_path_factory):
    """Copy the plugin's source, so that building it leaves nothing in the checkout."""
    folder = tmp_path_factory.mktemp("plugin")
    shutil.copytree(ROOT / "setuptools_clkernels", folder / "setuptools_clkernels")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="session")
def plugin_wheel(plugin_source):
    run(sys.executable, "-m", "build", "--no-isolation", cwd=plugin_source)  # by way of its sdist
    return next((plugin_source / "dist").glob("*.whl"))


@pytest.fixture(scope="session")
def wheelhouse(common, plugin_wheel):
    """Return the variables with which an isolated build takes everything from one folder."""
    folder = common / "wheelhouse"
    with FileLock(common / "wheelhouse.lock"):
        if not folder.exists():
            run(sys.executable, "-m", "pip", "download", "--dest", folder, f"{plugin_wheel}[pocl]")
    return {
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": folder,
        "PIP_NO_COMPILE": "0",
        "UV_FIND_LINKS": folder,
    }
