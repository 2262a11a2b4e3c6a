"""A set of files means to us what it means to the driver's own preprocessor."""

import json
import os
import random
import shutil
import tracemalloc
from contextlib import nullcontext, suppress

import numpy as np
import pyopencl as cl
import pytest
from header_cases import (
    CAT,
    FOLDERS,
    FOLLOWED,
    FOR_THE_COMPILER,
    LINE,
    PRAGMA,
    TRICKY,
    TWICE,
    V,
    X,
    program,
    random_layout,
    random_program,
    web,
    when,
)
from support import DATA, Project, kernel

from setuptools_clkernels import api
from setuptools_clkernels.errors import BuildError
from setuptools_clkernels.plan import recording
from setuptools_clkernels.plan.capture import capture
from setuptools_clkernels.runtime import SourceError, load
from setuptools_clkernels.runtime.source.assemble import assemble
from setuptools_clkernels.runtime.source.disk import DiskSources
from setuptools_clkernels.runtime.source.includes import pyopencl_folders
from setuptools_clkernels.runtime.source.keys import text_key
from setuptools_clkernels.settings.pyproject import tomllib

CASES = tomllib.loads((DATA / "inputs/cases.toml").read_text())
CASES_TO_TRY = int(os.environ.get("TEST_RANDOM_CASES", "4"))  # set it for a longer run
pytestmark = pytest.mark.filterwarnings("ignore::pyopencl.CompilerWarning")


def declared(folder, files, main=("a.cl",), folders=("one", "two")):
    Project(folder).write(files)
    return assemble(DiskSources.of_files(str(folder), main, folders), [], [])


def captured(folder, text=None, flags=()):
    options = [f"-I{folder / name}" for name in ("", "one", "two")]
    return capture(text or (folder / "a.cl").read_bytes(), [*options, *flags])


def launched(program):
    """Return the ints that its kernel writes."""
    queue, out = cl.CommandQueue(program.context), np.zeros(64, np.int32)
    buffer = cl.Buffer(program.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=out)
    cl.Kernel(program, "k")(queue, (1,), (1,), buffer)
    cl.enqueue_copy(queue, out, buffer)
    return out.tolist()


def ours(context, assembled):
    with assembled.tree.on_disk() if assembled.tree else nullcontext([]) as options:
        return launched(cl.Program(context, assembled.text).build(options))


def the_drivers(context, folder, folders=("one", "two")):
    options = [f"-I{folder / name}" for name in folders]
    return launched(cl.Program(context, f'#include "{folder}/a.cl"\n').build(options))


def built(project, tmp_path):
    """Return the kernels of a project's bundle, once the project itself is gone."""
    api.build(api.Project.read(project.root), tmp_path / "a bundle", api.Purpose.WHEEL)
    shutil.rmtree(project.root)
    return load(tmp_path / "a bundle")


def both_ways(kernels, context, monkeypatch, name="k", **defines):
    """Return what a hit and a build from source compute, if they agree."""
    found = set()
    for kind in ("binary", "source"):
        with monkeypatch.context() as patch:
            patch.setenv("CLKERNELS_LOAD", kind)
            program = kernels.program(name, context, defines)
        assert kernels.origin(program).kind == kind
        found.add(launched(program)[0])
    (value,) = found
    return value


@pytest.mark.slow
def test_files_as_people_save_them(tmp_path, context, monkeypatch):
    project, table = Project(tmp_path / "project"), "options = ['-Werror']\n"
    shutil.copytree(DATA / "inputs", project.root, dirs_exist_ok=True)
    tables = {}
    for name, case in CASES.items():
        paths = {
            key: [f"{name}/{one}" for one in case.get(key, [])]
            for key in ("sources", "include-dirs")
        }
        lines = [f"{key} = {json.dumps(paths[key])}" for key in paths]
        lines += [f"defines.{key} = '{value}'" for key, value in case.get("defines", {}).items()]
        tables[name] = "\n".join([f"[tool.clkernels.programs.{name}]", *lines, ""])
    for name in [name for name in CASES if "error" in CASES[name]]:
        with pytest.raises(BuildError) as refusal:
            built(project.table(table + tables.pop(name)), tmp_path)
        assert all(part in str(refusal.value) for part in CASES[name]["error"])
    kernels = built(project.table(table + "".join(tables.values())), tmp_path)
    for name in tables:
        assert both_ways(kernels, context, monkeypatch, name) == CASES[name]["result"], name
        assert "__kernel" in kernels.source(name)  # each is an ordinary program


@pytest.mark.parametrize("name", TRICKY)
def test_tricky_files_mean_what_they_mean_to_the_driver(name, tmp_path, context):
    found = ours(context, declared(tmp_path, {"v.h": "#define V 5\n", **TRICKY[name]}))
    assert found == the_drivers(context, tmp_path)
    assert found[0]


@pytest.mark.parametrize("name", FOLLOWED)
def test_line_numbers_and_questions_give_the_drivers_answer(name, tmp_path, context):
    body, headers, value = FOLLOWED[name]
    assert ours(context, declared(tmp_path, program(body, headers)))[0] == value


@pytest.mark.slow
@pytest.mark.parametrize(("body", "headers"), FOR_THE_COMPILER)
def test_what_cannot_be_pasted_is_left_to_the_compiler(body, headers, tmp_path, context):
    assembled = declared(tmp_path, program(body, headers))
    found = ours(context, assembled)
    assert assembled.tree
    assert found == the_drivers(context, tmp_path)
    with suppress(SourceError):  # a recording of it is right too, or is refused
        replayed = assemble(recording.decode(captured(tmp_path)[1]).sources, [], [])
        assert ours(context, replayed) == found


@pytest.mark.parametrize("seed", range(CASES_TO_TRY))
@pytest.mark.parametrize("is_ordinary", [True, False])
def test_random_headers_mean_what_they_mean_to_the_driver(seed, is_ordinary, tmp_path, context):
    files = random_program(seed, 20, 0 if is_ordinary else 0.04, is_ordinary)
    assembled = declared(tmp_path, files)
    found = ours(context, assembled)
    assert (assembled.tree is None) == is_ordinary, assembled.why_tree
    assert found == the_drivers(context, tmp_path)
    assert len(set(found)) > 15


@pytest.mark.parametrize("seed", range(CASES_TO_TRY // 2))
def test_random_links_and_include_folders(seed, tmp_path, context):
    rng, parts, recordable = random.Random(seed), [], []
    for folder in FOLDERS:
        (tmp_path / folder).mkdir()
    options = [f"-I{tmp_path / folder}" for folder in FOLDERS[:3]]
    for number in range(40):
        parts.append(f"h = 1;\n{random_layout(rng, tmp_path, number)}\nout[{number}] = h;\n")
        with suppress(SourceError):  # a header that means two things has no key
            capture(parts[-1], options)
            recordable.append(parts[-1])

    def text(parts):
        return f"__kernel void k(__global uint *out) {{ uint h;\n{''.join(parts)}}}"

    files = {"a.cl": text(parts).replace(f"{tmp_path}/", "")}
    found = ours(context, declared(tmp_path, files, folders=FOLDERS[:3]))
    assert found == the_drivers(context, tmp_path, FOLDERS[:3])
    assert len(set(found)) > 15
    assert len(recordable) > 20
    recordable = [part for part in recordable if str(tmp_path) not in part]
    replayed = assemble(recording.decode(capture(text(recordable), options)[1]).sources, [], [])
    assert ours(context, replayed) == launched(cl.Program(context, text(recordable)).build(options))


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("guard", ["#pragma once\n{}", "#ifndef G\n#define G\n{}\n#endif"])
def test_a_guarded_header_may_also_be_reached_through_a_link(tmp_path, context, link, guard):
    Project(tmp_path).write({"a/x.h": guard.format('#include "v.h"'), "a/v.h": "#define V 1"})
    link(tmp_path / "a/x.h", tmp_path / "x.h")
    files = {"a.cl": '#include "a/x.h"\n#include "x.h"\n' + V}
    assert ours(context, declared(tmp_path, files))[0] == 1


def test_guarded_headers_may_include_each_other_under_device_conditions(tmp_path, context):
    assembled = declared(tmp_path, web(16, "(__OPENCL_VERSION__ + {own} * 3 + {other}) % 5 < 2"))
    assert ours(context, assembled) == the_drivers(context, tmp_path)


def test_a_lattice_of_guarded_headers_is_pasted_once_each(tmp_path):
    header = '#ifndef H{0}\n#define H{0}\n#include "{1}.h"\n#include "{2}.h"\nint x{0};\n#endif'
    files = {f"{n}.h": header.format(n, n + 1, n + 2) for n in range(40)}
    text = declared(tmp_path, {"a.cl": '#include "0.h"', **files, "40.h": "", "41.h": ""}).text
    assert text.count("int x") == 40


def test_pyopencls_own_headers_are_ordinary(tmp_path):
    names = ["pyopencl-complex.h", "pyopencl-bessel-j.cl", "pyopencl-random123/philox.cl"]
    assert pyopencl_folders()
    assembled = declared(tmp_path, {"a.cl": "".join(f"#include <{name}>\n" for name in names)})
    assert (assembled.tree, assembled.missing) == (None, [])


@pytest.mark.slow
def test_a_tree_ships_what_is_named_and_serves_hits_and_misses(tmp_path, context, monkeypatch):
    files = {
        "pkg/k.cl": "#include IMPL\n#include <w.h>\n" + kernel("V + W + sizeof(__FILE__)"),
        "pkg/x.h": "#define V 100",
        "pkg/y.h": "#define V 200",
        "pkg/unnamed.h": "#define V 300",
        "my headers/w.h": "#define W 20",
    }
    table = """files = "pkg/k.cl"\ninclude-dirs = "my headers"\ndefines.IMPL = ['"x.h"', '"y.h"']"""
    kernels = built(Project(tmp_path / "project").write(files).table(table), tmp_path)
    shipped = {path.name[17:] for path in (tmp_path / "a bundle/sources").iterdir()}
    assert shipped == {"k.cl", "x.h", "y.h", "w.h"}
    assert str(tmp_path) not in (tmp_path / "a bundle/manifest.json").read_text()
    with pytest.raises(SourceError, match=r"a macro names the header at pkg/k\.cl:1"):
        kernels.source("k", {"IMPL": '"x.h"'})
    assert both_ways(kernels, context, monkeypatch, IMPL='"x.h"') == 129

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a space"))
    monkeypatch.chdir(Project(tmp_path / "elsewhere").write({"w.h": "#define W 70"}).root)
    assert kernels.origin(kernels.program("k", context, {"IMPL": '"y.h"'})).code == "hit"
    with pytest.raises(SourceError, match=r"would take w\.h in the working directory"):
        kernels.program("k", context, {"IMPL": '"y.h"', "OTHER": 1})
    Project(tmp_path / "elsewhere").write({"w.h": files["my headers/w.h"]})
    assert both_ways(kernels, context, monkeypatch, IMPL='"y.h"') == 229


def test_an_unlisted_define_may_not_ask_about_a_header_that_did_not_ship(
    tmp_path, context, monkeypatch
):
    monkeypatch.setenv("CLKERNELS_DEVICES", "none")
    body = when("__has_include(H)") + when('N > 1 && __has_include("x.h")')
    project = Project(tmp_path / "project").write(program(body, {"y.h": ""}))
    kernels = built(project.table("""files = "a.cl"\ndefines.H = '"x.h"'"""), tmp_path)
    assert launched(kernels.program("a", context, {"N": 2}))[0] == 1
    with pytest.raises(SourceError, match="List that value"):
        kernels.program("a", context, {"H": '"y.h"'})


def test_a_damaged_copy_of_a_tree_is_not_used(tmp_path, context, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    assembled = declared(tmp_path, {"v.h": "#define V 5", **TRICKY["computed"]})
    assert ours(context, assembled)[0] == 5
    next((tmp_path / "cache").rglob("v.h")).write_text("#define V 6")
    assert ours(context, assembled)[0] == 5


def test_an_unlisted_define_may_choose_another_branch(tmp_path, context, monkeypatch):
    monkeypatch.setenv("CLKERNELS_DEVICES", "none")
    text = '#if FAST\n#include "fast.h"\n#else\n#define V 1\n#endif\n' + V
    project = Project(tmp_path / "project").write({"k.cl": text, "fast.h": "#define V 2"})
    kernels = built(project.table('files = "k.cl"\noptions = "-DFAST=0"'), tmp_path)
    assert launched(kernels.program("k", context, {"FAST": 1}))[0] == 2


def test_a_header_from_outside_the_project_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("CLKERNELS_DEVICES", "none")
    Project(tmp_path / "private").write({"a.h": "", "b.h": "", "unused.h": ""})
    text = '#ifdef NEVER\n#include <a.h>\n#endif\n#include "b.h"\n#include <pyopencl-complex.h>\n'
    project = Project(tmp_path / "project").write({"k.cl": text})
    (project.root / "b.h").symlink_to("../private/b.h")
    project.table('files = "k.cl"\ninclude-dirs = "../private"')
    warnings = api.build(api.Project.read(project.root), project.bundle, api.Purpose.WHEEL).warnings
    assert [one.split()[0] for one in warnings if "outside the project" in one] == [
        str(tmp_path / "private" / name) for name in ("a.h", "b.h")
    ]


def test_a_missing_header_is_pointed_out_if_it_is_surely_compiled(tmp_path):
    text = '#ifdef MAYBE\n#include "maybe.h"\n#endif\n#include "gone.h"\n'
    assert declared(tmp_path, {"a.cl": text}).missing == ['a.cl:4: "gone.h"']


def test_a_source_that_ends_in_a_backslash_keeps_the_next_whole(tmp_path, context):
    files = {"a.cl": "#define V 8 \\", "b.cl": V}
    assert ours(context, declared(tmp_path, files, main=list(files)))[0] == 8


def chain(length, body):
    headers = {f"{n}.h": body.format(n + 1) for n in range(length)}
    return {"a.cl": '#include "0.h"', f"{length}.h": "", **headers}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (chain(40, '#include "{0}.h"\n#include "{0}.h"'), "passes the limit"),
        (chain(12, '#include "{0}.h"\n#include "{0}.h"\n' + "int x;" * 10_000), "passes the limit"),
        (chain(300, '#include "{0}.h"'), "deeper than the limit of 200"),
        ({"a.cl": '#include "x.h"', "x.h": '\n#include "x.h"'}, 'x.h:2: "x.h" includes itself'),
        ({"a.cl": '#include "x.h"\n/* */', "x.h": "/* open"}, "x.h:1: a comment is not closed"),
        ({"a.cl": '#include "x.h"\n#endif', "x.h": ""}, "a.cl:2: #endif without #if"),
        ({"a.cl": '#include "x.h"', "x.h": "#if 1"}, "x.h: #if without #endif"),
        ({"a.cl": '#include "x.h"', "x.h": "int x;".encode("utf-16-be")}, "x.h holds NUL bytes"),
        ({"a.cl": "int x;\n".encode("utf-16")}, "a.cl holds NUL bytes, as UTF-16 does"),
        ({"a.cl": 'char s[] = "é";'.encode("latin-1")}, "a.cl is not UTF-8 outside its comments"),
        ({"a.cl": '#define EMBED(f) __asm(\\\n".INCBIN " #f)'}, "incbin in inline assembly"),
        ({"a.cl": f'#define H "{__file__}"\n#include H'}, "named by an absolute path"),
        ({"a.cl": f"#define S(x) #x\n#include S({DATA})"}, "named by an absolute path"),
    ],
)
def test_what_cannot_be_put_together_is_refused_with_its_cause(tmp_path, files, message):
    with pytest.raises(SourceError, match=message):
        declared(tmp_path, files)


def test_a_huge_file_is_refused_unread(tmp_path):
    with open(tmp_path / "a.cl", "wb") as file:
        file.truncate(70_000_000)
    tracemalloc.start()
    with pytest.raises(SourceError, match=r"a\.cl has 70,000,000 bytes, which passes the limit"):
        declared(tmp_path, {})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20


@pytest.mark.parametrize(
    "body",
    [
        "#ifndef __has_include\n#define __has_include(x) 0\n#endif\n"
        + when('__has_include("x.h")'),
        when('defined(__has_include) && __has_include("x.h") && !defined __has_embed'),
        '#define FOUND __has_include("x.h")\n' + when("FOUND"),
        "// __FILE__, __DATE__ and __INCLUDE_LEVEL__\n/* __TIME__ */\n",
        'n = sizeof("__FILE__");\n',
        PRAGMA + "PRAGMA(unroll)\nfor (;;) {}\n" + TWICE,
        "#define JOIN(a, b) a##_##b\nint D, A, T, E;\nint JOIN(x, y);\n",
        '#line 20 "/home/user/model.c"\n// __FILE__\n' + X + LINE,
    ],
)
def test_ordinary_text_can_be_recorded(body, tmp_path):
    Project(tmp_path).write(program(body, {"o.h": "#pragma once\n"}))
    key, entry, _ = captured(tmp_path)
    assert len(key) == 64
    assert "/home" not in json.dumps(entry)


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("#include H", ['-DH="x.h"'], "only the compiler can tell which file"),
        (when('HAS("x.h")'), ["-DHAS=__has_include"], "which files its __has_include asks"),
        ("int n;", ["-include", "x.h"], "the option -include"),
        ('#include "s/q.h"\n' + when("Q"), [], 'where it looks for "q.h"'),
    ],
)
def test_text_that_depends_on_more_than_its_key_is_not_recorded(tmp_path, text, flags, message):
    Project(tmp_path).write({"x.h": "", "s/q.h": '#define Q __has_include("q.h")'})
    with pytest.raises(SourceError, match=message):
        captured(tmp_path, text, flags)


@pytest.mark.parametrize("use", ["__FILE__", "CAT(__FI, LE__)", "__FI\\\nLE__"])
def test_a_files_name_is_in_a_declared_key_only_if_the_program_shows_it(use, tmp_path):
    for text, count in (CAT + kernel(f"sizeof({use})"), 2), (f"/* {use} */", 1):
        files = dict.fromkeys(["a.cl", "longer.cl"], text)
        assert len({text_key(declared(tmp_path, files, [one]).text, []) for one in files}) == count


def test_a_key_covers_whether_a_header_exists(tmp_path):
    Project(tmp_path).write(program(when('__has_include( /*\n*/ "x.h")'), {}))
    with_header = captured(tmp_path)[0]
    (tmp_path / "x.h").unlink()
    assert captured(tmp_path)[0] != with_header


@pytest.mark.parametrize("spelling", ['"{}/inc"', '{}/"inc"', "'{}/inc'"])
def test_quotes_anywhere_in_an_include_folder_leave_no_key(tmp_path, spelling):
    Project(tmp_path).write({"inc/x.h": ""})
    with pytest.raises(SourceError, match="quotes around an -I folder"):
        capture("#include <x.h>\n", ["-I", spelling.format(tmp_path)])
