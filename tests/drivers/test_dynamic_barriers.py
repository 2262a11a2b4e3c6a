"""On PoCL, a define stays fixed if a kernel both reads it and waits at a barrier."""

import os
import random
import re

import installed
import pytest
from support import NO_DEVICES, Project, kernel

pytestmark = pytest.mark.slow
POCLS = ["embedded", "pocl-7.1"]
KERNELS_OF_A_PROGRAM = 20
PROGRAMS = max(int(os.environ.get("TEST_RANDOM_CASES", "0")) // KERNELS_OF_A_PROGRAM, 1)
HEAD = """\
#define SYNC barrier(CLK_LOCAL_MEM_FENCE)
#define PASTE(a, b) a##b
void sync(void) { barrier(CLK_LOCAL_MEM_FENCE); }
void outer_sync(void) { sync(); }
"""
WAITS = ["SYNC;", "sync();", "outer_sync();", "PASTE(bar, rier)(CLK_LOCAL_MEM_FENCE);"]
RUN = """
def run(program, name):
    queue, out = cl.CommandQueue(ctx), np.full(8, 7, np.uint32)
    buffer = cl.Buffer(ctx, cl.mem_flags.COPY_HOST_PTR, hostbuf=out)
    cl.Kernel(program, name)(queue, (8,), (8,), buffer)
    cl.enqueue_copy(queue, out, buffer)
    return out.tolist()
"""


def refused(site):
    return set(re.findall(r"no dynamic binary for (\w+), as the kernel", site.built.stderr))


def statements(rng, number, waits, depth=0):
    """Yield code that branches and loops on `number`. All work-items reach the same barriers."""
    for _ in range(rng.randint(1, 3)):
        roll, bound = rng.random(), rng.randint(0, 6)
        if roll < 0.45 and depth < 2:
            inner = " ".join(statements(rng, number, waits, depth + 1))
            yield rng.choice(
                [
                    f"if ({number} > {bound}) {{ {inner} }} else if (l < 3) h++;",
                    f"for (int d{depth} = {number} / 2; d{depth}; d{depth} >>= 1) {{ {inner} }}",
                ]
            )
        elif roll < 0.6:
            yield f"if ({number} == {bound}) {{ if (l < 5) out[l] = h; return; }}"
        elif roll < 0.85 and waits:
            wait = rng.choice(WAITS)
            yield f"s[l] = h; {wait} h = h * 3 + s[7 - l]; {wait}"
        else:
            yield f"if (l < {number}) h = h * 31 + {bound};"


def random_kernel(rng, index):
    """Return a kernel, and whether it both reads its own define and waits."""
    reads, waits = rng.choice([(True, False), (True, False), (True, True), (False, True)])
    number = rng.choice([f"N{index}", f"read_{index}()"]) if reads else "5"
    start = f"h = l + {number}; " + (f"s[l] = h; {rng.choice(WAITS)} h += s[0]; SYNC;" * waits)
    body = " ".join(statements(rng, number, waits))
    text = (
        f"int read_{index}(void) {{ return N{index}; }}\n"
        f"__kernel void k{index}(__global uint *out) {{\n"
        f"    __local uint s[8]; int l = get_local_id(0); uint h; {start}\n"
        f"    {body} out[l] = h;\n}}\n"
    )
    return text, reads and waits


@pytest.mark.parametrize("seed", range(PROGRAMS))
@pytest.mark.parametrize("name", POCLS)
def test_random_kernels_give_what_source_gives(project, name, seed):
    env, rng = installed.find(name).env, random.Random(f"{name} {seed}")
    kernels = [random_kernel(rng, index) for index in range(KERNELS_OF_A_PROGRAM)]
    listed = {f"N{index}": rng.randint(0, 8) for index in range(len(kernels))}
    fixed = {f"N{index}" for index, (_, does_both) in enumerate(kernels) if does_both}
    project.write({"pkg/k.cl": HEAD + "".join(text for text, _ in kernels)})
    table = "".join(f"defines.{define} = {value}\n" for define, value in listed.items())
    table += f'files = "pkg/k.cl"\ndynamic-defines = {list(listed)}\n'
    table += "jit = false" if seed % 10 == 9 else ""
    site = project.table(table).as_installed(env=env)
    assert refused(site) == fixed

    others = {define: (listed[define] + rng.randint(1, 8)) % 9 for define in sorted(listed)}
    others = {define: value for define, value in others.items() if define not in fixed}
    code = f"""{RUN}
found = []
for os.environ["CLKERNELS_LOAD"] in "binary", "source":
    program = kernels.program("k", ctx, {others})
    found.append([run(program, f"k{{index}}") for index in range({len(kernels)})])
show(*found)"""
    bound, from_source = site.python(code, env=env).value
    assert bound == from_source


WAYS = """
__kernel void callee(__global uint *out) { out[get_local_id(0)] = 1; sync(); out[8] = out[1]; }
__kernel void by_kernel(__global uint *out) { if (BY_KERNEL) callee(out); }
__kernel void elsewhere(__global uint *out) { out[get_local_id(0)] = ELSEWHERE; }
__kernel void by_name(__global uint *out) { if (BY_NAME) work_group_barrier(CLK_LOCAL_MEM_FENCE); }
__kernel void fence(__global uint *out) { out[0] = FENCE; mem_fence(CLK_GLOBAL_MEM_FENCE); }
#ifdef __opencl_c_work_group_collective_functions
__kernel void implied(__global uint *out) {
    if (PASTE(work_group_reduce_, add)(1) > 1) out[0] = IMPLIED;
}
#endif
"""


@pytest.mark.parametrize("name", installed.POCLS)
def test_a_barrier_is_found_through_kernels_and_built_ins_but_not_in_another_kernel(project, name):
    driver, names = installed.find(name), ["BY_KERNEL", "ELSEWHERE", "BY_NAME", "FENCE", "IMPLIED"]
    table = "".join(f"defines.{define} = 1\n" for define in names)
    table += f'files = "pkg/k.cl"\noptions = "-cl-std=CL3.0"\ndynamic-defines = {names}'
    site = project.write({"pkg/k.cl": HEAD + WAYS}).table(table).as_installed(env=driver.env)
    code = f"""{RUN}
program = kernels.program("k", ctx, {{"ELSEWHERE": 5, "FENCE": 2}})
show(kernels.origin(program).code, run(program, "elsewhere"), "implied" in program.kernel_names)"""
    code, found, has_collectives = site.python(code, env=driver.env).value
    assert (code, found) == ("hit", [5] * 8)
    assert refused(site) == {"BY_KERNEL", "BY_NAME", *["IMPLIED"] * has_collectives}


def test_a_built_in_whose_barrier_cannot_be_traced_keeps_every_define_fixed(project):
    text = "#undef barrier\n" + kernel("N; barrier(CLK_LOCAL_MEM_FENCE)")
    project.write({"pkg/k.cl": text}).table('files = "pkg/k.cl"\ndynamic-defines = "N"')
    site = project.as_installed()
    assert refused(site) == {"N"}
    assert site.outcome("'k', ctx, {'N': 4}") == (4, "source")


def test_a_gpu_binds_a_define_beside_a_barrier(tmp_path):
    project = Project(tmp_path / "project").write({"k.cl": HEAD + kernel("N; SYNC; out[1] = N")})
    project.table('files = "k.cl"\ndynamic-defines = "N"\ntargets = "sm_86"')
    site = project.as_installed(env=NO_DEVICES | installed.nvidia_compiler())
    assert [path.suffix for path in site.binaries()] == [".cubin"]
