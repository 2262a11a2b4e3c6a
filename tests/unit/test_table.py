"""[tool.clkernels], from its text to the plan."""

import json
import re
import sys

import pytest
from support import HEAD, KERNEL, ROOT, kernel, run

from setuptools_clkernels import api, cli, packing
from setuptools_clkernels.errors import Error
from setuptools_clkernels.plan.planner import check_kernel_names, make_plan
from setuptools_clkernels.settings.config import Launch
from setuptools_clkernels.settings.pyproject import load_schema
from setuptools_clkernels.settings.targets import TARGET_NAMES

FILES = 'files = ["pkg/*.cl"]\n'
PROGRAM = FILES + "[tool.clkernels.programs.k]\n"


def plan(project):
    made = make_plan(api.Project.read(project.root).config)
    check_kernel_names(made, [])
    return made


def labels(project):
    return [program.label for program in plan(project).programs.values()]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            PROGRAM + "define = {}",
            'tool.clkernels.programs.k: unknown key "define" (did you mean "defines"?)',
        ),
        (FILES + "local_sizes = [1]", 'unknown key "local_sizes" (did you mean "local-sizes"?)'),
        (PROGRAM + "timeout = 5", "it belongs under [tool.clkernels]"),
        (FILES + "zzz = 1", "the keys are package, record, files"),
        ("", "declares no program"),
        (
            'files = ["pkg/*.c"]',
            'tool.clkernels.files: "pkg/*.c" matches nothing (did you mean "pkg/k.cl"?)',
        ),
        ('files = ["pkg"]', 'did you mean "pkg/*.cl"?'),
        ("files = [3]", "tool.clkernels.files: expected a list of strings"),
        (
            FILES + 'exclude = ["nothing.cl"]',
            'tool.clkernels.exclude: "nothing.cl" matches nothing',
        ),
        (
            FILES + 'recordings = ["k.recording"]',
            'tool.clkernels.recordings: "k.recording" matches nothing',
        ),
        (
            PROGRAM + 'include-dirs = ["inc"]',
            'tool.clkernels.programs.k.include-dirs: "inc" is not a folder',
        ),
        (
            PROGRAM + 'sources = ["gone.cl"]',
            'tool.clkernels.programs.k.sources: "gone.cl" matches nothing',
        ),
        (FILES + "[tool.clkernels.programs.kk]", 'finds no "kk" (did you mean "k"?)'),
        ('files = ["pkg/*.cl", "more/*.cl"]', 'two programs are named "k": pkg/k.cl and more/k.cl'),
        (PROGRAM + 'sources = ["more/k.cl"]', 'two programs are named "k"'),
        (
            PROGRAM + "local-sizes = { kk = [1] }",
            'programs.k.local-sizes.kk: no kernel is named "kk" (did you mean "k"',
        ),
        (FILES + "local-sizes = [0]", "tool.clkernels.local-sizes: expected sizes"),
        (FILES + "local-sizes = [[1, 2, 3, 4]]", "one to three"),
        (FILES + "local-sizes = [true]", "expected sizes"),
        (FILES + 'jit = "false"', "tool.clkernels.jit: expected true or false"),
        (
            FILES + 'targets = ["nvida"]',
            'tool.clkernels.targets: unknown target "nvida" (did you mean "nvidia"?)',
        ),
        (FILES + 'targets = ["sm_90a"]', 'unknown target "sm_90a"'),
        ("record = 3", "tool.clkernels.record: expected a command"),
        ('record = ["python a.py", " "]', "tool.clkernels.record: expected a command"),
        ('record = "python \'a.py"', "No closing quotation"),
        ('record = ["python", "a.py"]', "write each command as one string"),
        (PROGRAM + 'dynamic-defines = ["N=3"]', "k.dynamic-defines: expected the name of a macro"),
        (FILES + "autoload = 1", "tool.clkernels.autoload: expected true or false"),
        (FILES + "timeout = 0", "tool.clkernels.timeout"),
        (FILES + 'package = "../up"', "tool.clkernels.package"),
        (FILES + 'requires = ["fp64"]', 'did you mean "cl_khr_fp64"?'),
        (FILES + "programs = 3", "tool.clkernels.programs: expected a table"),
        (FILES + 'options = ["-I include"]', "include-dirs"),
        (FILES + "options = ['-DA=\"b c\"']", "in defines"),
        (FILES + 'options = ["-DA=1 + 2"]', "in defines"),
        (FILES + 'options = ["-include/etc/passwd"]', "reads files"),
        (FILES + "defines = { A = [] }", "tool.clkernels.defines.A: an empty list"),
        (FILES + "defines = { A = inf }", "INFINITY"),
        (FILES + "defines = { A = [[1]] }", "a string, a number or a boolean"),
        (FILES + 'defines = { A = "1\\n#define B 2" }', "must be one line"),
        (FILES + 'defines = { A = "1\\r2" }', "must be one line"),
        (FILES + "defines = { A = '1 \\ ' }", "must be one line"),
        (FILES + 'defines = { A = "1 ??/" }', "must be one line"),
        (FILES + 'defines = { A = "1 /*" }', "must be one line"),
        (FILES + 'defines = { "A 1\\n#define B" = 2 }', "not a valid name"),
        (FILES + 'defines = { "A -cl-opt-disable" = 2 }', "not a valid name"),
        (
            FILES
            + "[tool.clkernels.defines]\n"
            + "".join(f"D{n} = [1, 2, 3, 4]\n" for n in range(20)),
            "over the limit",
        ),
        ('files = ["pkg\\k.cl"]', "Write paths with /"),
        ('files = ["pkg\\tiled.cl"]', "write / for a backslash"),
    ],
    ids=lambda value: value[-40:],
)
def test_a_mistake_is_named(project, table, message):
    project.write({"more/k.cl": KERNEL}).table(table)
    with pytest.raises(Error, match=re.escape(message)):
        plan(project)


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace('["pkg/*.cl"]', '"pkg/*.cl"').replace("[1]", "1"),
        lambda text: text.replace('"pkg/*.cl"', "'pkg\\*.cl'"),
        lambda text: text.replace("pkg/*.cl", "./pkg//k.cl"),
        lambda text: text.replace("pkg/*.cl", "**/*.cl"),
    ],
)
def test_other_spellings_give_the_same_plan(project, respell):
    expected = plan(project).programs
    project.write(
        {
            "pyproject.toml": respell((project.root / "pyproject.toml").read_text()),
            "build/lib/k.cl": "",
        }
    )
    assert plan(project).programs == expected


def test_a_pyproject_in_another_encoding_is_named(project):
    with pytest.raises(Error, match="UTF-8"):
        plan(project.write({"pyproject.toml": HEAD.encode("utf-16")}))


def test_a_programs_settings_replace_the_defaults_and_its_defines_merge(project):
    project.write({"pkg/other.cl": kernel(1)}).table(
        """
        files = ["pkg/*.cl"]
        options = ["-cl-mad-enable"]
        defines = { A = true, B = 2, C = 0.5 }
        local-sizes = [64, [16, 16]]
        [tool.clkernels.programs.k]
        options = ["-D X=1 -w"]
        defines = { B = [false, "a b"], T = ["float", "int"] }
        local-sizes = { k = [8] }
        """
    )
    *variants, other = plan(project).programs.values()
    assert [one.label for one in variants] == [
        f"k [B={b}, T={t}]" for b in (0, "a b") for t in ("float", "int")
    ]
    assert variants[3].text.startswith("#define A 1\n#define B a b\n#define C 0.5\n#define T int\n")
    assert (variants[0].options, variants[0].launches) == (("-DX=1", "-w"), {Launch.of("k", [8])})
    assert (other.options, other.launches) == (
        ("-cl-mad-enable",),
        {Launch.of("", [64]), Launch.of("", [16, 16])},
    )


def test_exclude_takes_files_and_folders(project):
    project.write({"pkg/a.cl": "", "pkg/old/b.cl": ""})
    assert labels(project.table('files = ["pkg/**/*.cl"]\nexclude = ["pkg/a.cl", "pkg/old"]')) == [
        "k"
    ]


def test_no_path_or_name_goes_into_a_key(project):
    project.write({"pkg/k.cl": '#include "a.h"\n' + kernel("A"), "pkg/a.h": "#define A 1\n"})
    keys = list(plan(project).programs)
    project.write(
        {"b/other.cl": '#include "b.h"\r\n' + kernel("A"), "c/b.h": "\ufeff#define A 1\r\n"}
    )
    assert list(plan(project.table('files = ["b/*.cl"]\ninclude-dirs = ["c"]')).programs) == keys
    assert list(plan(project.write({"c/b.h": "#define A 2\n"})).programs) != keys


@pytest.mark.slow
def test_odd_names_stay_text(project):
    odd = 'pkg/a"\n#error b.cl'
    project.write({odd: kernel(7)}).table(
        FILES
        + '[tool.clkernels.programs."../../up -w"]\n'
        + 'sources = ["pkg/k.cl"]\ndefines = { S = \'"/*"\' }'
    )
    site = project.as_installed()
    assert site.outcome("'a\"\\n#error b'") == (7, "binary")
    assert site.outcome("'../../up -w'", env={"CLKERNELS_LOAD": "source"}) == (42, "source")
    assert len(site.binaries()) == 3
    assert sorted(
        path.name for path in (site.root / "pkg").iterdir() if path.name != "__pycache__"
    ) == [
        "__init__.py",
        "_clkernels",
    ]


@pytest.mark.parametrize(
    "name", ["CLKERNELS_JOBS", "CLKERNELS_REQUIRE_BINARIES", "CLKERNELS_CACHE_SIZE"]
)
def test_a_mistyped_variable_is_named(project, name, monkeypatch, capsys):
    monkeypatch.setenv(name, "many")
    assert cli.main(["build", "-C", str(project.root)]) == 1
    assert f"error: {name}: expected" in capsys.readouterr().err


def test_the_schema_file_is_the_generated_one():
    generated = json.loads(run(sys.executable, ROOT / "scripts/schema.py").stdout)
    assert load_schema() == generated, "write it again, as scripts/schema.py says"


def test_the_schema_accepts_every_drivers_targets():
    pattern = load_schema()["properties"]["targets"]["anyOf"][0]["pattern"]
    names = TARGET_NAMES
    assert all(re.match(pattern, name) for name in [*names, "sm_130", "none"])
    assert not any(re.match(pattern, name) for name in ["nvida", "sm_90a", "x86-64-v9"])


def test_commands_are_split_as_a_shell_would(project):
    project.table("""record = ["python 'my demo.py' $HOME a\\\\ b", "tool '>out'"]""")
    assert api.Project.read(project.root).config.record == (
        ("python", "my demo.py", "$HOME", "a b"),
        ("tool", ">out"),
    )


def test_a_packs_dynamic_defines_join_those_of_every_program(project):
    project.table(f'dynamic-defines = "A"\n{PROGRAM}dynamic-defines = ["B", "C"]')
    packed = packing._project(
        api.PackRequest("x", root=project.root, dynamic_defines=["C", "D"]), None
    )
    assert packed.config.defaults.dynamic_defines == ("A", "C", "D")
    assert packed.config.programs["k"].settings.dynamic_defines == ("B", "C", "D")
    with pytest.raises(Error, match="--dynamic-define: expected the name"):
        api.pack(api.PackRequest("x", root=project.root, dynamic_defines=["-DN"]))
