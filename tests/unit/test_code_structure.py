"""The shape of the code, as CONTRIBUTING.md gives it."""

import ast
import graphlib
import re
from collections import Counter

import pytest
from support import ROOT

from setuptools_clkernels import __version__, api, pipeline
from setuptools_clkernels.errors import BuildError
from setuptools_clkernels.plan import patterns

PACKAGE = ROOT / "setuptools_clkernels"
CORE = ["runtime", "errors", "settings", "plan", "compiler", "bundle", "observe", "project"]
LAYERS = [*CORE, "sdist", "pipeline", "packing", "api", "console", "cli", "backends"]


def imports(path):
    """The package's own files that a file imports, at its top or in a function."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for place in (base, *(base / alias.name for alias in node.names)):
                if place.with_suffix(".py").is_file():
                    yield place.with_suffix(".py")


def test_imports_have_no_circle_and_follow_the_way_of_the_data():
    graph = {path: set(imports(path)) for path in PACKAGE.rglob("*.py")}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)
    layer = {path: path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in graph}
    for path in (path for path in graph if layer[path] in LAYERS):
        assert [
            other for other in graph[path] if LAYERS.index(layer[other]) > LAYERS.index(layer[path])
        ] == [], path


def test_the_core_returns_warnings_and_prints_nothing(project, capfd):
    project.table('files = ["pkg/k.cl"]\ndevices = ["accelerator"]')
    built = api.build(api.Project.read(project.root), project.bundle, api.Purpose.FOLDER)
    assert "no OpenCL device matches accelerator" in built.warnings[0]
    project.edit("pyproject.toml", "devices", "require-binaries = true\ndevices")
    with pytest.raises(BuildError, match="require-binaries"):
        api.check(api.Project.read(project.root))
    assert capfd.readouterr() == ("", "")


def test_a_wheel_build_reads_the_table_plans_and_lists_the_prebuilt_bundles_once(
    project, monkeypatch
):
    from setuptools import build_meta

    from setuptools_clkernels.settings import table

    calls = Counter()

    def count(module, name, counts=lambda *arguments, **options: True):
        function = getattr(module, name)
        monkeypatch.setattr(
            module,
            name,
            lambda *a, **k: calls.update([name] * counts(*a, **k)) or function(*a, **k),
        )

    monkeypatch.setenv("CLKERNELS_DEVICES", "none")
    project.cli("build", "--out", "prebuilt/one")
    project.edit("pyproject.toml", "local-sizes", 'prebuilt = ["prebuilt/*"]\nlocal-sizes')
    count(table, "parse")
    count(pipeline, "make_plan")
    count(patterns, "matches", lambda root, pattern: pattern == "prebuilt/*")
    monkeypatch.chdir(project.root)
    build_meta.build_wheel("dist")
    assert calls == {"parse": 1, "make_plan": 1, "matches": 1}


def test_the_copied_runtime_carries_the_licence_and_the_version(bundled):
    assert (bundled.bundle / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()
    code = "import pkg._clkernels as runtime; print((runtime.__version__, runtime.Origin.__name__))"
    assert bundled.python(code, prelude=False).value == (__version__, "Origin")


def test_the_command_line_and_the_backends_are_peers():
    for door, allowed in {
        "cli": {"cli", "api", "console", "errors", "__init__"},
        "backends": {*LAYERS} - {"cli"},
    }.items():
        used = {other for path in (PACKAGE / door).rglob("*.py") for other in imports(path)}
        used.discard(PACKAGE / "runtime/wording.py")
        assert {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in used} <= allowed


def test_the_runtime_imports_nothing_of_the_build():
    for path in (PACKAGE / "runtime").rglob("*.py"):
        assert all(other.is_relative_to(PACKAGE / "runtime") for other in imports(path)), path
        text = path.read_text(encoding="utf-8")
        assert not re.search(r"setuptools_clkernels|__import__", text), path


def test_the_source_and_the_runtime_keep_to_their_sizes(bundled):
    def lines(folder):
        return sum(len(path.read_bytes().splitlines()) for path in folder.rglob("*.py"))

    assert lines(bundled.bundle) <= 4600
    assert lines(PACKAGE) <= 17_000
