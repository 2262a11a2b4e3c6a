"""A miss names the program, and what differs from the nearest one."""

import logging
import pickle

import pyopencl as cl
import pytest
from support import NO_DEVICES, Project, kernel

from setuptools_clkernels.runtime import load, loader
from setuptools_clkernels.runtime.source.keys import sort_defines

TEXT = '#include "v.h"\nint one(void) { return 1; }\nint two(void) { return 2; }\n' + kernel(
    "V + A + B", "scale"
)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("reasons") / "project")
    project.write(
        {"inc/v.h": "\n#define V 1\n", "other/v.h": "\n#define V 2\n", "pkg/k.cl": kernel("M * N")}
    )
    project.record(f"cl.Program(ctx, {TEXT!r}).build('-DB=2 -I inc -DA=1')")
    project.table(
        'files = ["pkg/k.cl"]\ndefines = { N = [2, 3], M = 5 }\nrecordings = ["kernels.recording"]'
    )
    project.site = project.as_installed()
    return project


@pytest.fixture
def kernels(project):
    return load(project.site.bundle)


@pytest.mark.parametrize(
    ("text", "options", "parts"),
    [
        (
            TEXT,
            "-DA=1 -DB=3 -Iinc",
            ["kernel scale", "other options", "this has -DB=3 where scale (recorded", "has -DB=2"],
        ),
        (TEXT, "-DA=1 -DB=2 -w -Iinc", ["this has -w where", "has nothing"]),
        (
            TEXT,
            "-DA=1 -DB=2 -Iother",
            ["kernel scale", "a header", "in v.h, line 2 is `#define V 2` here, and `#define V 1`"],
        ),
        (
            TEXT.replace("return 2", "return 3"),
            "-DA=1 -DB=2 -Iinc",
            ["no program with this text", "line 3 is", "return 3"],
        ),
        (
            TEXT.replace("one", "_").replace("two", "one").replace("_(", "two("),
            "-DA=1 -DB=2 -Iinc",
            ["PYTHONHASHSEED"],
        ),
        (kernel("M * N"), "-DM=5 -DN=4", ["this has -DN=4 where k [N=2] has -DN=2"]),
        ("__kernel void unheard_of() {}", "", ["no program with this text (kernel unheard_of)"]),
        ("#include H\n" + kernel(1), "", ["no bundle can have this text (kernel k)", "#include"]),
    ],
)
def test_the_reason_and_the_log_say_what_differs(
    project, kernels, context, caplog, monkeypatch, text, options, parts
):
    monkeypatch.setattr(
        cl.Program, "build", lambda self, options: self
    )  # only the lookup matters here
    options = options.replace("-I", f"-I{project.root}/")
    with caplog.at_level(logging.INFO, "clkernels"), kernels.intercept():
        reason = kernels.origin(cl.Program(context, text).build(options)).reason
    assert [part for part in parts if part not in reason] == []
    assert ("PYTHONHASHSEED" in reason) == ("PYTHONHASHSEED" in parts)
    assert [message.endswith(reason) for message in caplog.messages] == [True]


@pytest.mark.parametrize("defines", ["-DA=1 -DB=2", "-DB=2 -DA=1", "-D B=2 -D A=1"])
def test_the_order_of_defines_does_not_matter(project, kernels, context, defines):
    assert (
        kernels.origin(kernels.build(context, TEXT, f"{defines} -I{project.root}/inc")).kind
        == "binary"
    )
    declared = defines.replace("A=1", "M=5").replace("B=2", "N=3")
    assert kernels.origin(kernels.build(context, kernel("M * N"), declared)).kind == "binary"


@pytest.mark.filterwarnings("ignore::pyopencl.CompilerWarning")
def test_the_order_of_defines_of_one_name_does(kernels, context):
    assert sort_defines(["-DB=2", "-w", "-UA", "-DA(x)=1", "-DB=1"]) == [
        "-w",
        "-UA",
        "-DA(x)=1",
        "-DB=2",
        "-DB=1",
    ]
    assert sort_defines(odd := ["-DB=2", "-DA=1", "+", "2"]) == odd
    assert (
        kernels.origin(kernels.build(context, kernel("M * N"), "-DM=5 -DN=2 -DN=3")).kind
        == "source"
    )


def test_each_hit_and_each_miss_is_one_event_however_many_bundles_are_asked(
    project, kernels, context, caplog
):
    with (
        caplog.at_level(logging.DEBUG, "clkernels"),
        kernels.intercept(),
        load(project.site.bundle).intercept(),
    ):
        programs = [
            kernels.program("k", context, {"N": 2}),
            kernels.program("k", context, {"N": 7}),
            cl.Program(context, kernel("M * N")).build("-DM=5 -DN=2"),
            cl.Program(context, kernel(8)).build(),
        ]
    events = [record.origin for record in caplog.records if record.name == "clkernels"]
    assert [event.kind for event in events] == ["binary", "source", "binary", "source"]
    assert events == [kernels.origin(program) for program in programs]
    assert pickle.loads(pickle.dumps(events[3])).reason == events[3].reason


@pytest.mark.parametrize(
    ("text", "options", "code"),
    [
        (TEXT, "-DA=1 -DB=3 -Iinc", "other-number"),
        (TEXT, "-DA=1 -DB=x -Iinc", "other-options"),
        (TEXT, "-DA=1 -DB=2 -Iother", "other-header"),
        (TEXT.replace("return 2", "return -2.5e+3f"), "-DA=1 -DB=2 -Iinc", "other-number"),
        (TEXT.replace("two", "three"), "-DA=1 -DB=2 -Iinc", "no-program"),
        ("#include H\n" + kernel(1), "", "no-key"),
    ],
)
def test_a_miss_has_a_code_and_is_decided_once(
    project, kernels, context, monkeypatch, text, options, code
):
    decisions, decide = [], loader.find_choices
    monkeypatch.setattr(cl.Program, "build", lambda self, options: self)
    monkeypatch.setattr(
        loader, "find_choices", lambda *arguments: decisions.append(1) or decide(*arguments)
    )
    with kernels.intercept():
        program = kernels.build(context, text, options.replace("-I", f"-I{project.root}/"))
    assert (kernels.origin(program).code, len(decisions)) == (code, 1)


def test_a_reason_quotes_code_of_the_same_program_and_no_comment_of_another(project, context):
    preamble = "".join(f"#define HELPER_{number} {number}\n" for number in range(20))
    recorded = f"// generated for scale\n{preamble}{kernel('1', 'scale')}"
    project = Project(project.scratch())
    project.record(f"cl.Program(ctx, {recorded!r}).build()")
    site = project.table('recordings = "kernels.recording"').as_installed(env=NO_DEVICES)
    kernels = load(site.bundle)

    def reason(text):
        return kernels.origin(kernels.build(context, text)).reason

    unrelated = reason(recorded.replace("scale", "shift"))
    assert unrelated == "the bundle has no program with this text (kernel shift)"
    edited = reason(recorded.replace("generated for", "made for").replace("= 1", "= 1 + 1"))
    assert "line 22 is `" in edited
    assert "made for" not in edited
