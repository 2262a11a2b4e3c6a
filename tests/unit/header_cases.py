"""Programs whose meaning depends on files or lines, fixed and random."""

import json
import random

from support import kernel

V = kernel("V")
TRICKY = {
    "spliced and commented directive": {
        "a.cl": '/* a\n */ # /**/ inc\\\nlude "v.h" /* b\n */\n' + kernel("V + __LINE__")
    },
    "digraph and trigraph": {
        "a.cl": '%:include "v.h"\n??=include "w.h"\n' + kernel("V + W"),
        "w.h": "#define W 1",
    },
    "not directives": {
        "a.cl": '/*\n#include "bad.h"\n*/ // \\\n#include "bad.h"\n#include "v.h"\n' + V,
        "bad.h": "!",
    },
    "comment marks in literals": {
        "a.cl": '__constant char s[] = "/*", q = \'"\';\n#include "v.h"\n' + V
    },
    "apostrophe in a dead branch": {"a.cl": '#if 0\ndon\'t /* \n#endif\n#include "v.h"\n' + V},
    "a glob in a warning": {
        "a.cl": '#include "s.h"\n#include "s.h"\n' + kernel("f()"),
        "s.h": "#warning use new/*.h\n#pragma once\n/* one */ int f(void) { return 1; }",
    },
    "a glob in a skipped message, where it does start a comment": {
        "a.cl": '#if 0\n#error use new/*.h\n#else\n#include "no.h"\n*/\n#endif\n#include "v.h"\n'
        + V,
        "no.h": "!",
    },
    "a glob after a comment, a splice and a pragma": {
        "a.cl": '/**/ # /**/ warn\\\ning a/*\n#pragma mark b/*\n#include "v.h"\n/* */\n' + V
    },
    "comment marks in the names of headers": {
        "a.cl": "#include <sub//a.h> // c\n#if __has_include(<sub/*b.h>)\n#include <sub/*b.h>\n"
        "#endif\n/* */\n" + kernel("A + B"),
        "one/sub/a.h": "#define A 1",
        "one/sub/*b.h": "#define B 20",
    },
    "two slashes in the name of a header": {
        "a.cl": "#include <sub//a.h> /* c\n*/\n#warning see a//b /* c */\n" + V,
        "one/sub/a.h": "#define V 7",
    },
    "old Mac line ends": {"a.cl": '// c\r#include "v.h"\r' + V},
    "header ends in a backslash": {"a.cl": '#include "v.h"\n' + V, "v.h": "#define V 3 // \\\n"},
    "Latin-1 in a comment": {"a.cl": b'// \xe9\\\xe9\n#include "v.h"\n' + V.encode()},
    "a header that the device chooses": {
        "a.cl": '#ifdef cl_khr_fp64\n#define H "v.h"\n#else\n#define H "w.h"\n#endif\n#include H\n'
        + V,
        "w.h": "#define V 6",
    },
    "a pragma that names a file": {"a.cl": '#pragma GCC dependency "v.h"\n' + kernel(1)},
    "stringified": {
        "a.cl": "#define S(x) #x\n#define XS(x) S(x)\n#define DIR deep/er\n"
        "#include XS(DIR/inc_v.h)\n" + V,
        "one/deep/er/inc_v.h": '#include "../../../v.h"',
    },
    "stringified and pasted": {
        "a.cl": "#define S(x) #x\n#define HEADER(x) S(x.h)\n#include HEADER(v)\n" + V
    },
    "a guard that a header in a dead branch has entered": {
        "a.cl": '#ifdef NOT_SET\n#include "g.h"\n#endif\n#include "g.h"\n' + V,
        "g.h": '#ifndef G\n#define G\n#include "v.h"\n#endif',
    },
    "a guard that is defined beforehand": {
        "a.cl": '#define G\n#include "g.h"\n#include "f.h"\n' + V,
        "g.h": '#ifndef G\n#define G\n#include "f.h"\n#endif',
        "f.h": '#ifndef F\n#define F\n#include "v.h"\n#endif',
    },
    "UTF-16 in a dead branch": {
        "a.cl": '#if 0\n#include "u.h"\n#endif\n#include "v.h"\n' + V,
        "u.h": "int u;".encode("utf-16"),
    },
    "UTF-8 in a literal": {"a.cl": '__constant char s[] = "é";\n' + kernel("sizeof(s)")},
    "computed": {"a.cl": '#define A "v.h"\n#define B A\n#include B\n' + V},
    "computed, with a default": {
        "a.cl": "#ifndef H\n#define H <w.h>\n#endif\n#include H\n" + V,
        "one/w.h": "#define V 9",
    },
    "has_include": {
        "a.cl": '#if __has_include("v.h") && !__has_include("no.h")\n#include "v.h"\n#endif\n' + V
    },
    "include_next": {
        "a.cl": "#include <n.h>\n" + kernel("V + W"),
        "one/n.h": "#define W 1\n#include_next <n.h>",
        "two/n.h": "#define V 20",
    },
    "beside the includer first": {
        "a.cl": '#include "two/x.h"\n' + V,
        "two/x.h": '#include "v.h"',
        "two/v.h": "#define V 2",
        "one/v.h": "#define V 1",
    },
    "once, by two paths": {
        "a.cl": '#include "one/f.h"\n#include "two/../one/f.h"\n#include <f.h>\n' + kernel("f()"),
        "one/f.h": '_Pragma("once")\nint f(void) { return __LINE__; }',
        "two/keep.h": "",
    },
    "once, first in a branch not taken": {
        "a.cl": '#ifdef NOT_SET\n#include "f.h"\n#endif\n#include "f.h"\n'
        + kernel("f() * 100 + __LINE__"),
        "f.h": "#pragma once\nint f(void) { return 4; }",
    },
    "a guard undefined": {
        "a.cl": '#include "g.h"\n#undef G\n#undef V\n#include "g.h"\n' + V,
        "g.h": "#ifndef G\n#define G\n#define V 6\n#endif",
    },
    "a template that includes itself": {
        "a.cl": '#include "t.h"\n' + kernel("f1() * 10 + f2()"),
        "t.h": '#ifndef N\n#define N 1\n#include "t.h"\n#undef N\n#define N 2\n#include "t.h"\n'
        "#elif N == 1\nint f1(void) { return N; }\n#else\nint f2(void) { return N; }\n#endif",
    },
    "a cycle that only the compiler can end": {
        "a.cl": '#include "c.h"\n' + V,
        "c.h": '#if !defined(C) && 1\n#define C\n#include "c.h"\n#include "v.h"\n#endif',
    },
    "a predefined macro that looks like a guard": {
        "a.cl": '#include "p.h"\n' + V,
        "p.h": '#ifndef cl_khr_fp64\n#define cl_khr_fp64 1\n#include "gone.h"\n'
        '#else\n#include "v.h"\n#endif',
    },
    "a system header": {
        "a.cl": '#include "v.h"\n' + V,
        "v.h": "#pragma GCC system_header\n#define V __LINE__",
    },
    "prose about includes": {
        "a.cl": '#include "v.h"\n' + V + "// important: include /* nothing */ import"
    },
    "ends in NULs": {"a.cl": '#include "v.h"\n' + V + "\0", "v.h": "#define V 7\0\0\n"},
    "its own #line": {"a.cl": '#line 100 "x.cl"\n#include "v.h"\n' + kernel("__LINE__")},
    "a deep lattice with guards": {
        "a.cl": '#include "0.h"\n' + V,
        **{
            f"{n}.h": f'#ifndef H{n}\n#define H{n}\n#include "{n + 1}.h"\n'
            f'#include "{n + 1}.h"\n#endif\n'
            for n in range(40)
        },
        "40.h": "#define V 40",
    },
}


X = '#include "x.h"\n'
TWICE = '#include "o.h"\n#include "o.h"\n'
LINE = "n = __LINE__;\n"
CAT = "#define CAT(a, b) a##b\n"
PRAGMA = "#define PRAGMA(text) _Pragma(#text)\n"


def when(condition):
    return f"#if {condition}\nn = 1;\n#else\nn = 2;\n#endif\n"


def program(body, headers):
    """A kernel that writes `n`. Its body starts on line 2."""
    return {
        "a.cl": f"__kernel void k(__global int *out) {{ int n = 0;\n{body}out[0] = n; }}\n",
        "x.h": "\n",
        **headers,
    }


# For each: a body, its headers, and the value of `n`.
FOLLOWED = {
    "an alias of __has_include": (
        "#define HAS __has_include\n" + when('HAS("x.h") && !HAS("no.h")'),
        {},
        1,
    ),
    "a wrapper of an alias, with a stand-in": (
        "#ifdef __has_include\n#define A __has_include\n#else\n#define A(x) 0\n"
        "#endif\n#define HAS(x) A(x)\n"
        '#include "sub/ask.h"\n',
        {"sub/ask.h": when('HAS("near.h") && !HAS(<no.h>)'), "sub/near.h": ""},
        1,
    ),
    "once, with a semicolon": (TWICE, {"o.h": "#pragma once;\nn++;"}, 1),
    "once, under a condition": (
        TWICE + "#define NOW\n" + TWICE,
        {"o.h": "#ifdef NOW\n#pragma /**/ once upon a time // c\n#endif\nn++;"},
        3,
    ),
    "a line marker": ('# 100 "gen.cl"\n' + X + "\n" + LINE, {}, 102),
    "line markers with flags": ('# 1 "in.h" 1 3\n' + X + '# 0100 "gen.cl" 2\n' + X + LINE, {}, 101),
    "#line in a branch not taken": ("#ifdef NOT_SET\n#line 500\n#endif\n" + X + LINE, {}, 6),
    "#line in branches that the device decides": (
        "#if __OPENCL_VERSION__ < 100\n#line 500\n#elif __OPENCL_VERSION__\n"
        "#line 600\n#else\n#line 700\n#endif\n"
        f"{X}{LINE}",
        {},
        604,
    ),
    "#line with macros": (
        '#define N 40\n#define F "four"\n#line N F\n' + X + "n = __LINE__ * sizeof(__FILE__);\n",
        {},
        205,
    ),
    "a name in a branch not taken": (
        '#line 1 "ab"\n#ifdef NOT_SET\n#line 1 "longer"\n#endif\n#line 9\n'
        + X
        + "n = sizeof(__FILE__);\n",
        {},
        3,
    ),
    "pop_macro through _Pragma": (
        PRAGMA + '#define M 1\nPRAGMA(push_macro("M"))\n#undef M\nn++; PRAGMA(\npop_macro("M"))\n'
        '#ifdef M\n#include "o.h"\n#endif\n',
        {"o.h": "n += 10;"},
        11,
    ),
}


def web(count, condition, filling=""):
    """Guarded headers that all include each other, in a kernel whose result shows their order."""
    headers = {}
    for own in range(count):
        body = "".join(
            f'#if {condition.format(own=own, other=other)}\n#include "{other}.h"\n#endif\n'
            for other in range(count)
            if other != own
        )
        body += f"n = (n * 31 + __LINE__ + {own}) % 1000003;\n{filling}"
        guarded = f"#ifndef H{own}\n#define H{own}\n{body}#endif\n"
        extension = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n"
        headers[f"{own}.h"] = [guarded, f"#pragma once\n{body}", extension + guarded][own % 3]
    return program('#include "0.h"\n#include "9.h"\nn += __LINE__;\n', headers)


ONCE = ["#pragma once", "#pragma once;", "# pragma /**/ once // c", '_Pragma("once")']
HEAD = """\
#define HAS __has_include
#ifdef __has_include
#define FINDS(name) __has_include(name)
#else
#define FINDS(name) 0
#endif
#define CAT(a, b) a##b
#define PRAGMA(text) _Pragma(#text)
#define START 700
"""


def random_tree(rng, prefix, risk=0.0, is_ordinary=False):
    """Return headers whose statements mix their line numbers into `h`, so any change shows.

    They need HEAD before them. `risk` is how often a statement
    comes with something that only the compiler can follow.
    """
    names = [f"{rng.choice(['', 'one/', 'two/'])}{prefix}_{n}.h" for n in range(rng.randint(2, 7))]
    guards = [rng.choice(["", "once", "ifndef", "defined"]) for _ in names]

    def question():
        name = rng.choice(["absent.h", *(name[4:] for name in names if "/" in name)])
        return rng.choice([f'("{name}")', f"(<{name}>)"])

    def followed(macro):
        if is_ordinary:
            return rng.choice(["h += __COUNTER__;", "#", f'#pragma pop_macro("{macro}")'])
        number = rng.randrange(1, 900)
        push, pop = f'push_macro("{macro}")', f'pop_macro("{macro}")'
        places = [
            f"#line {number}",
            f'#line 0{number} "x.cl"',
            f'# {number} "generated.cl"',
            f'# {number} "s.h" 3',
        ]
        pragmas = [f"#pragma {push}", f"#pragma {pop}", f"PRAGMA({push})"]
        others = [
            "#line START",
            f"h++; _Pragma({json.dumps(pop)})",
            "h += __COUNTER__;",
            "h += sizeof(__func__);",
            "#",
        ]
        return rng.choice(places + pragmas + others)

    def risky(macro):
        conditions = [
            f"CAT(__has_, include){question()}",
            f"CAT(H, AS){question()}",
            "0\n#elif __LINE__ % 2",
        ]
        return rng.choice(
            [
                *(f"#if {condition}\nh++;\n#endif" for condition in conditions),
                f"#undef Q{macro}\n#define Q{macro} __has_include{question()}",
                f"#if Q{macro}\nh++;\n#endif",
                'h++; _Pragma("once")',
                "PRAGMA(once)",
                f'PRAGMA(pop_macro("{macro}"))',
                "#line __LINE__",
                "#line 50 /*\n*/",
            ]
        )

    def lines(own, depth):
        for _ in range(rng.randint(1, 4)):
            macro, roll = f"M{prefix}_{rng.randrange(3)}", rng.random()
            # Only a guarded header may be reached backwards, or the driver would never finish.
            targets = [name for at, name in enumerate(names) if at > own or guards[at]]
            if roll < 0.4 and targets:
                target = rng.choice(targets)
                up = "../" * names[own].count("/") if own >= 0 else ""
                yield (
                    f"#include <{target[4:]}>"
                    if "/" in target and rng.random() < 0.5
                    else f'#include "{up}{target}"'
                )
            elif roll < 0.55:
                yield f"#undef {macro}" + rng.choice(["", f"\n#define {macro} {rng.randrange(3)}"])
            elif roll < 0.8 and depth < 2:
                tests = [
                    f"defined({macro})",
                    f"!defined {macro}",
                    f"{macro} > 0",
                    f"{macro} + 1 == 2",
                    "0",
                ]
                askers = () if is_ordinary else ("__has_include", "HAS", "!FINDS")
                tests += [asker + question() for asker in askers]
                yield rng.choice(
                    [
                        f"#ifdef {macro}",
                        f"#ifndef {macro}",
                        "#ifdef cl_khr_fp64",
                        f"#if {rng.choice(tests)}",
                    ]
                )
                yield from lines(own, depth + 1)
                for word in rng.choice([[], ["#else"], [f"#elif {rng.choice(tests)}", "#else"]]):
                    yield word
                    yield from lines(own, depth + 1)
                yield "#endif"
            elif roll < 0.95:
                yield followed(macro)
            if rng.random() < risk:
                yield risky(macro)
            yield (
                rng.choice(["", "/* #include <x>\n */ ", "\\\n"])
                + f"h = h * 31 + __LINE__ + {own * 1000};"
            )

    files = {}
    for own, (name, guard) in enumerate(zip(names, guards, strict=True)):
        body, macro = "\n".join(lines(own, 0)), f"G{prefix}_{own}"
        text = {
            "": body,
            "once": f"{rng.choice(ONCE[:-1] if is_ordinary else ONCE)}\n{body}",
            "ifndef": f"#ifndef {macro}\n#define {macro}\n{body}\n#endif",
            "defined": f"#if !defined({macro})\n#define {macro} 1\n{body}\n#endif",
        }[guard] + rng.choice(["", "\n", " // end"])
        files[name] = rng.choice(["", "\ufeff"]) + text.replace("\n", rng.choice(["\n", "\r\n"]))
    return files, "\n".join(lines(-1, 0))


def random_program(seed, trees, risk=0.0, is_ordinary=False):
    rng, files, main = random.Random(seed), {"one/keep.h": "", "two/keep.h": ""}, ""
    for number in range(trees):
        headers, body = random_tree(rng, f"t{number}", risk, is_ordinary)
        files |= headers
        main += f"h = 1;\n{body}\nout[{number}] = h;\n"
    head = "" if is_ordinary else HEAD
    return files | {"a.cl": f"{head}__kernel void k(__global uint *out) {{\nuint h;\n{main}}}\n"}


FOLDERS = ["i1", "i2", "i3", "aside"]  # the last is no include folder


def random_layout(rng, root, prefix):
    """Write headers of few names in several folders, some as links. Return lines to include."""
    names = [f"{prefix}_{number}.h" for number in range(4)]

    def lines(later, mark):
        for name in rng.sample(later, min(len(later), rng.randint(1, 2))):
            spelling = rng.choice([f'"{name}"', f"<{name}>", f'"../{rng.choice(FOLDERS)}/{name}"'])
            kind = rng.choice(["include", "include", "include_next"])
            condition = rng.choice(["1", "1", "1", "0", "defined NOT_SET"])
            yield f"#if {condition}\n#if __has_{kind}({spelling})"
            yield f"#{kind} {spelling}\n#endif\n#endif"
        yield f"h = h * 31 + {mark};"

    for number, name in enumerate(names):
        first, *others = rng.sample(FOLDERS, rng.randint(1, 4))
        for folder in (first, *others):
            if folder != first and rng.random() < 0.4:
                (root / folder / name).symlink_to(root / first / name)
            else:
                body = "\n".join(lines(names[number + 1 :], rng.randrange(1000)))
                (root / folder / name).write_text(
                    rng.choice(["", "", "#pragma once\n"]) + body + "\n"
                )
    return "\n".join(
        line.replace("_next", "").replace("../", f"{root}/") for line in lines(names[:3], 1)
    )


# For each: a body and its headers. Only the compiler can follow these.
FOR_THE_COMPILER = [
    (CAT + when('CAT(__has_, include)("x.h")'), {}),
    (CAT + "#define HAS __has_include\n" + when('CAT(H, AS)("x.h")'), {}),
    ("#define HAS(x) __has_include(#x)\n" + when("HAS(x.h)"), {}),
    ('#include "s/q.h"\n' + when("Q"), {"s/q.h": '#define Q __has_include("q.h")'}),
    (TWICE, {"o.h": '#define ONCE _Pragma("once")\nONCE n++;'}),
    (CAT + TWICE, {"o.h": 'CAT(_Pra, gma)("once") n++;'}),
    (TWICE, {"o.h": '#define DROP(x)\nDROP(\n_Pragma("once")\n) n++;'}),
    (when("__OPENCL_VERSION__ < 900 && __has_include(<y.h>)"), {"one/y.h": ""}),
    (
        CAT + "#define S(x) #x\n#define H(x) S(x)\n" + when("__has_include(H(CAT(is_, y).h))"),
        {"is_y.h": ""},
    ),
    ("#define H(x) <x.h>\n#include H(y)\n", {"one/y.h": "n = 4;"}),
    ("#line __LINE__\n" + X + LINE, {}),
    (f"#define L __LINE__\n#ifdef A\n{X}#elif L == 5\nn = 1;\n#endif\n", {}),
]
