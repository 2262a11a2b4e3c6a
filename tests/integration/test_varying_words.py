"""Words such as __FILE__ forbid a binary only where the compiler really expands them."""

import pytest
from support import KERNEL, NO_LINKER, kernel

pytestmark = pytest.mark.slow

UNUSED = {
    "a dead branch": "#ifdef NEVER\nconstant char here[] = __FILE__;\n#endif\n",
    "an unused macro": "#define CHECK(c) ((c) || fail(__FILE__, __DATE__, __TIME__))\n",
    "an unexpanded argument": "#define DROP(x)\nDROP(__FILE__)\n",
    "a test for the macro": "#ifndef __FILE__\n#error it is always there\n#endif\n",
}
USED = {
    "directly": "#define V sizeof(__FILE__)\n",
    "pasted together": "#define CAT(a, b) a##b\n#define V sizeof(CAT(__FI, LE__))\n",
    "made a string": "#define S(x) #x\n#define T(x) S(x)\n#define V sizeof(T(__FILE__))\n",
    "the clock": "#define V sizeof(__DATE__)\n",
}


def built_from_a_run(project, headers, text):
    """Record `text` with each of the headers, and return the site and the code that was run."""
    for number, header in enumerate(headers):
        project.write({f"include{number}/debug.h": header})
    folders = [f"-I{project.root}/include{number}" for number in range(len(headers))]
    code = f"programs = [cl.Program(ctx, {text!r}).build([folder]) for folder in {folders}]\n"
    project.record(code + "for program in programs: answer(program)")
    return project.table('recordings = ["kernels.recording"]').as_installed(), code


def test_a_word_that_is_never_expanded_is_no_obstacle(project):
    site, code = built_from_a_run(project, UNUSED.values(), '#include "debug.h"\n' + KERNEL)
    code = f"kernels.intercept()\n{code}show([outcome(program) for program in programs])"
    assert site.python(code, env=NO_LINKER).value == [(42, "binary")] * len(UNUSED)


def test_a_word_that_is_expanded_is_named_with_its_place_and_misses(project):
    site, code = built_from_a_run(project, USED.values(), '#include "debug.h"\n' + kernel("V"))
    assert site.binaries() == []
    assert site.built.stderr.count("program.cl:2") == len(USED)
    assert "__DATE__" in site.built.stderr
    code = f"kernels.intercept()\n{code}show([kernels.origin(one).code for one in programs])"
    assert site.python(code).value == ["no-key"] * len(USED)
