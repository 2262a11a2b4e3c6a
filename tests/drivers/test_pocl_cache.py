"""A hit on PoCL is right, or raises, whatever happens to PoCL's cache folder."""

import shlex
import sys
from concurrent.futures import ThreadPoolExecutor

import installed
import pytest
from support import NO_LINKER, Project, kernel, on_a_small_disk, run

from setuptools_clkernels.runtime.drivers.pocl import PoCL
from setuptools_clkernels.runtime.drivers.pocl import archive as pocl_archive

TABLE = """
files = ["pkg/*.cl"]
programs.listed.local-sizes = [1, 2]
programs.generic = { local-sizes = { k = [1] }, jit = false }
"""
FILES = {
    "pkg/ir.cl": kernel(1),
    "pkg/listed.cl": kernel(2),
    "pkg/generic.cl": kernel(3) + kernel(4, "other"),
}
HELPERS = """
import gc, glob, shutil, time
from pathlib import Path
cache = Path(os.environ["XDG_CACHE_HOME"], "pocl")

def libraries():
    return sorted("/".join(path.parts[-3:-1]) for path in cache.rglob("*.so"))

def clean():
    \"""Remove the cache in one step, as the loader may be filling it again meanwhile.\"""
    shutil.rmtree(cache.rename(cache.with_name("removed")))

def hit(name):
    program = kernels.program(name, ctx)
    assert kernels.origin(program).kind == "binary", kernels.origin(program).reason
    return program

def read(launch):
    \"""Launch as users do, without a look at the event, which is all that PoCL 7 fails.\"""
    queue, out = cl.CommandQueue(ctx), np.zeros(1, np.int32)
    buffer = cl.Buffer(ctx, cl.mem_flags.COPY_HOST_PTR, hostbuf=out)
    launch(queue, buffer)
    cl.enqueue_copy(queue, out, buffer)
    return int(out[0])

def call(kernel, size=1):
    return read(lambda queue, buffer: kernel(queue, (size,), (size,), buffer))
"""


class Site:
    """Runs code against one bundle on one PoCL."""

    def __init__(self, project, env):
        self.env, self.installed = env, project.as_installed(env=env)

    def script(self, code):
        return self.installed.script(HELPERS) + self.installed.script(code, prelude=False)

    def run(self, code, env=(), **options):
        env = self.env | dict(env)
        return self.installed.python(self.script(code), env, prelude=False, **options).value


@pytest.fixture(
    scope="module", params=["embedded", pytest.param("pocl-7.1", marks=pytest.mark.slow)]
)
def site(request, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("cache") / "project").write(FILES).table(TABLE)
    return Site(project, installed.find(request.param).env)


def test_a_launch_writes_only_the_library_that_it_needs(site):
    code = """
        program = hit("listed")
        found = [libraries(), call(program.k, 2), libraries()]
        k = cl.Kernel(program, "k")
        found.append(read(lambda queue, out: k(queue, (1 << 15,), (2,), out, g_times_l=True)))
        show(*found, libraries())
    """
    small, large = "k/2-1-1-goffs0-smallgrid", "k/2-1-1-goffs0"
    assert site.run(code, NO_LINKER) == ([], 2, [small], 2, [large, small])


def test_a_cache_that_is_cleaned_during_the_run_is_filled_again(site):
    code = """
        from pyopencl import enqueue_nd_range_kernel
        def enqueue(queue, buffer):
            other.set_args(buffer)
            enqueue_nd_range_kernel(queue, other, [5], local_work_size=None)

        k, other = hit("generic").all_kernels()
        listed = hit("listed").k
        gc.collect()  # the kernels have outlived their programs
        found = []
        for launch in (
            lambda: call(k), lambda: call(k, 3), lambda: read(enqueue), lambda: call(listed),
            lambda: call(k.clone(), 4),
        ):
            clean()
            found.append(launch())
        show(found)
    """
    assert site.run(code, NO_LINKER) == [3, 3, 4, 2, 3]


def test_a_cache_that_is_cleaned_while_a_launch_waits_is_filled_again(site):
    code = """
        k = hit("generic").other
        def enqueue(queue, buffer):
            gate = cl.UserEvent(queue.context)
            k(queue, (5,), None, buffer, wait_for=[gate])
            (library,) = cache.glob("**/other/0-0-0/other.so")
            clean()
            deadline = time.monotonic() + 30
            while not library.exists() and time.monotonic() < deadline:
                time.sleep(0.01)
            gate.set_status(cl.command_execution_status.COMPLETE)
        show(read(enqueue))
    """
    assert site.run(code, NO_LINKER) == 4


def test_a_cleaning_in_the_middle_of_our_own_write_does_no_harm(site):
    code = """
        replace = os.replace
        def clean_once_and_replace(*paths):
            os.replace = replace
            clean()
            replace(*paths)

        k = hit("generic").other
        clean()
        os.replace = clean_once_and_replace
        show(call(k), os.replace is replace)
    """
    assert site.run(code, NO_LINKER) == (4, True)


def test_a_library_that_is_emptied_during_the_run_is_written_again(site):
    code = """
        k = hit("generic").other
        for library in cache.rglob("*.so"):
            os.truncate(library, 0)
        show(call(k))
    """
    assert site.run(code, NO_LINKER) == 4


def test_a_library_that_pocl_has_closed_is_there_again_after_a_cleaning(site):
    code = """
        k = hit("generic").other
        first = call(k)
        for size in range(2, 140):  # PoCL keeps 128 open
            call(k, size)
        clean()
        show(first, call(k))
    """
    assert site.run(code, NO_LINKER) == (4, 4)


def test_files_that_a_crash_has_torn_are_written_again(site):
    cache = site.installed.scratch()
    env = {"XDG_CACHE_HOME": cache} | NO_LINKER
    code = "show(call(hit('listed').k), call(hit('generic').k), call(hit('generic').other))"
    site.run(code, env)
    paths = [*cache.rglob("*.so"), *cache.rglob("*.bc")]
    whole = {path: path.read_bytes() for path in paths}
    for number, (path, content) in enumerate(whole.items()):
        path.write_bytes(content[:1000] if number % 2 else bytes(len(content)))
    assert site.run(code, env) == (2, 3, 4)
    assert len(whole) == 5
    assert {path: path.read_bytes() for path in whole} == whole


@pytest.mark.parametrize(
    ("at_start", "later"),
    [
        ("0", "del os.environ['POCL_KERNEL_CACHE']"),
        ("1", "os.environ.update(POCL_KERNEL_CACHE='0', POCL_CACHE_DIR='too late')"),
    ],
    ids=["off", "on"],
)
def test_the_cache_is_as_it_was_when_pocl_started(site, at_start, later):
    code = f"""
        {later}
        first, second = hit("generic"), hit("generic")
        del first
        found = len(libraries()), call(second.other)
        show(*found, os.path.exists("too late"))
    """
    assert site.run(code, {"POCL_KERNEL_CACHE": at_start} | NO_LINKER) == (2, 4, False)


@pytest.mark.slow
def test_with_the_cache_off_processes_do_not_delete_each_others_code(site):
    env = {"POCL_KERNEL_CACHE": "0", "POCL_CACHE_DIR": site.installed.scratch()} | NO_LINKER
    code = "show({call(hit('generic').k) for _ in range(12)})"
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(lambda _: site.run(code, env), range(3))) == [{3}] * 3
    assert not list(env["POCL_CACHE_DIR"].rglob("*.so"))


def test_a_full_disk_gives_the_right_answer_or_an_error(site):
    cache = site.installed.scratch()
    code = f"""
        from pkg._clkernels import Error
        found = {{"ir": [], "listed": [], "generic": []}}
        for free in 0, 4, 8, 16, 32, 48, 64, 96, 128, 320, 1024:
            for name in found:
                for path in glob.glob("{cache}/*"):
                    shutil.rmtree(path) if os.path.isdir(path) else os.remove(path)
                room = shutil.disk_usage("{cache}").free
                Path("{cache}/full").write_bytes(bytes(room - (free << 10)))
                try:
                    found[name].append(call(hit(name).k))
                except Error as error:
                    assert "No space left" in str(error) and "POCL_CACHE_DIR" in str(error)
                    found[name].append(None)
        assert list(map(set, found.values())) == [{{None, n}} for n in (1, 2, 3)], found
    """
    script = shlex.join([sys.executable, "-c", site.script(code)])
    on_a_small_disk(site.installed, cache, "2m", script, env=site.env | {"POCL_CACHE_DIR": cache})


COUNTS_SYNCS = """
#include <unistd.h>
int fsync(int file) { return write(2, "sync\\n", 5) < 0; }
int fdatasync(int file) { return fsync(file); }
"""


def test_a_hit_syncs_nothing(site):
    folder = site.installed.scratch()
    run("cc", "-shared", "-fPIC", "-xc", "-o", folder / "syncs.so", "-", input=COUNTS_SYNCS)
    code = """
        call(hit("listed").k), call(hit("generic").other)
        print("from source", file=sys.stderr, flush=True)
        cl.Program(ctx, "__kernel void k() {}").build()
    """
    env = site.env | {"LD_PRELOAD": folder / "syncs.so", "PYOPENCL_NO_CACHE": "1"}
    said = site.installed.python(site.script(code), env, prelude=False).stderr
    assert said.startswith("from source\nsync\n")


def test_unlike_cpus_do_not_share_a_binarys_folder(site):
    binary, cpus = site.installed.binaries()[0].read_bytes(), ["AVX2", "AVX2 AVX512F", "AVX2"]
    release = {"driver version": "7.1"}
    patched = [PoCL().patched(binary, {**release, "CPU features": one}, {}) for one in cpus]
    first, second, third = map(pocl_archive.folder_of, patched)
    assert first == third != second


@pytest.mark.slow
def test_variables_of_the_program_get_their_first_values(project):
    """PoCL runs a kernel of its own for that, whose code is among the program's own files."""
    env = installed.find("pocl-7.1").env
    project.write({"pkg/k.cl": "__global int counter = 41;\n" + kernel("++counter")})
    project.table('files = ["pkg/k.cl"]\noptions = ["-cl-std=CL3.0"]\nlocal-sizes = [1]')
    code = "k = hit('k').k; clean(); show(call(k), call(k))"
    assert Site(project, env).run(code, NO_LINKER) == (42, 43)
