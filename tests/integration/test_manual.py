"""The manual's examples run, and its reference agrees with the parser and the schema."""

import json
import os
import re

import installed
import pytest
from support import NO_LINKER, ROOT, Environment, Project, run
from validate_pyproject import api, errors

from setuptools_clkernels import runtime
from setuptools_clkernels.errors import ConfigError
from setuptools_clkernels.runtime.origin import Code
from setuptools_clkernels.settings import table as config
from setuptools_clkernels.settings.pyproject import load_schema, tomllib

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    """The code blocks that are marked with a file's name, or with `run`."""
    return re.findall(r"(?ms)^```\w+ (\S+)\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "use"),
    [
        ("docs/kernel-files.md", "assert mypkg.x.get()[3] == 9"),
        ("docs/adopting.md", "assert mypkg.doubled(range(1000))[-1] == 1998"),
    ],
)
def test_a_guides_example_builds_and_compiles_nothing(page, use, tmp_path):
    site = Project(tmp_path / "project", "mypkg").write(dict(blocks(page))).wheel()
    code = f"import site; site.addsitedir({str(site.root)!r}); import mypkg; {use}; print(None)"
    site.python(code, prelude=False, env=NO_LINKER)
    assert any("_clkernels/binaries/" in name for name in site.names)


@pytest.mark.slow
def test_the_page_for_applications_leads_to_hits(tmp_path):
    folder, environment = Project(tmp_path / "application"), Environment(tmp_path / "venv")
    (name, application), (_, commands) = blocks("docs/applications.md")
    functions = (
        'clkernels() { python -m setuptools_clkernels "$@"; }; pip() { python -m pip "$@"; }\n'
    )
    path = os.pathsep.join([str(environment.python.parent), os.environ["PATH"]])
    done = run(
        "sh",
        "-ec",
        functions + commands,
        cwd=folder.write({name: application}).root,
        env={"PATH": path},
    )
    assert done.stdout.endswith("Nothing compiled, so no time was lost.\n")


def test_every_variable_is_in_the_one_table():
    paths = (ROOT / "setuptools_clkernels").rglob("*.py")
    sources = "".join(path.read_text(encoding="utf-8") for path in paths)
    internal = (ROOT / "setuptools_clkernels/observe/injected/events.py").read_text(
        encoding="utf-8"
    )
    manual = (ROOT / "docs/command-line.md").read_text(encoding="utf-8")
    used, for_children, listed = (
        set(re.findall(r'["`](CLKERNELS_[A-Z_]*[A-Z])["`]', text))
        for text in (sources, internal, manual)
    )
    assert used - for_children == listed


def test_the_workflow_passes_actionlint(tmp_path):
    ((name, text),) = blocks("docs/publishing.md")
    assert not run(
        installed.program("actionlint"), name, cwd=Project(tmp_path).write({name: text}).root
    ).text


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text(encoding="utf-8")
    ):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text(encoding="utf-8"))
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def documented(page, heading):
    section = (
        (ROOT / "docs" / page)
        .read_text(encoding="utf-8")
        .split(f"## {heading}\n")[1]
        .split("\n## ")[0]
    )
    return set(re.findall(r"(?m)^\| `([\w-]+)", section))


def test_schema_parser_and_reference_have_the_same_keys():
    schema = load_schema()["properties"]
    assert set(schema) == {*config.PROJECT_KEYS, *config.SETTING_KEYS}
    assert documented("table.md", "Keys of the project") == set(config.PROJECT_KEYS)
    of_a_program = set(schema["programs"]["additionalProperties"]["properties"])
    assert (
        of_a_program
        == {*config.PROGRAM_KEYS, *config.SETTING_KEYS}
        == documented("table.md", "Keys of a program")
    )


def test_the_runtimes_reference_is_whole():
    assert documented("runtime.md", "Codes") == {
        code for name, code in vars(Code).items() if name.isupper()
    }
    assert documented("runtime.md", "`kernels`") == {
        name for name in vars(runtime.Kernels) if name[0] != "_"
    }
    assert documented("runtime.md", "Errors") == {
        name for name in runtime.__all__ if name.endswith(("Error", "Warning"))
    }


VALUES = [
    '"images"',
    '["sm_86", "nvidia", "x86-64-v3"]',
    '["cl_a"]',
    '""',
    "[]",
    "true",
    "1",
    "0",
    "2.5",
    "[4, [2, 2]]",
    "[[1, 1, 1, 1]]",
    "{ A = [1, 2] }",
]
VALUES += [
    "{ A = [] }",
    "{ A = 'x' }",
    "{ A = { jit = true } }",
    "{ A = { nope = 1 } }",
    "{ 'A B' = 'x' }",
]


def accepts(check, error):
    try:
        check()
    except error:
        return False
    return True


@pytest.mark.parametrize("key", [*config.PROJECT_KEYS, *config.SETTING_KEYS, "unknown"])
def test_validate_pyproject_and_the_parser_accept_the_same_values(key):
    validator = api.Validator()
    for value in ['"-w"', '["-w"]', "1", "{}"] if key == "options" else VALUES:
        table = tomllib.loads(f"{key} = {value}")
        by_schema = accepts(
            lambda table=table: validator({"tool": {"clkernels": table}}), errors.ValidationError
        )
        assert by_schema == accepts(lambda table=table: config.parse(table, ROOT), ConfigError), (
            json.dumps(table)
        )
