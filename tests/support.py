"""Projects on disk, and fresh processes that build and use them."""

import ast
import json
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT / "tests" / "data"
CLKERNELS = [sys.executable, "-m", "setuptools_clkernels"]
# Without `ld`, a launch that PoCL has to compile fails. PoCL 3 aborts, and 7.1 fails the event
# that `answer` waits for.
NO_LINKER = {"PATH": ""}
NO_DEVICES = {"CLKERNELS_DEVICES": "none"}
HEAD = """\
[build-system]
requires = ["setuptools>=70.1"]
build-backend = "setuptools.build_meta"

[project]
name = "pkg"
version = "1"
"""
PRELUDE = """
import os, sys, warnings
import numpy as np, pyopencl as cl

def devices():
    wanted = os.environ.get("TEST_DRIVER", "PoCL")
    platform = next(one for one in cl.get_platforms() if wanted in f"{one.name} {one.version}")
    for device in platform.get_devices():
        if device.version.endswith("-generic"):  # the tests' own builds need the repair too
            import runpy
            runpy.run_path(%r)["patch_cpu_name"](device)
    return platform.get_devices()

def answer(program, kernel="k", size=(1,), local=(1,), device=None, **options):
    queue = cl.CommandQueue(program.context, device or program.context.devices[0])
    out = np.zeros(1, np.int32)
    buffer = cl.Buffer(program.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=out)
    launch = cl.Kernel(program, kernel)(queue, size, local, buffer, **options)
    launch.wait()
    assert launch.command_execution_status == cl.command_execution_status.COMPLETE
    cl.enqueue_copy(queue, out, buffer)
    return int(out[0])

def outcome(program, *arguments, **options):
    return answer(program, *arguments, **options), kernels.origin(program).kind

def show(*values):
    print(repr(values if len(values) > 1 else values[0]))

ctx = cl.Context(devices()[:1])
""".replace("%r", repr(str(ROOT / "tests" / "cpu_patch.py")))


def kernel(value, name="k"):
    return f"__kernel void {name}(__global int *out) {{ out[0] = {value}; }}\n"


KERNEL = kernel(42)
# Built-ins on 16-wide vectors go wrong first when code is made for the wrong CPU.
SINE = (
    "__kernel void sine(__global float16 *x) { x[get_global_id(0)] = sin(x[get_global_id(0)]); }\n"
)
SINE_IS_RIGHT = """
def sine_is_right(program, local=3):
    queue, values = cl.CommandQueue(program.context), np.linspace(-3, 3, 96, dtype=np.float32)
    buffer = cl.Buffer(program.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
    found = np.zeros_like(values)
    cl.Kernel(program, "sine")(queue, (6,), (local,), buffer)
    cl.enqueue_copy(queue, found, buffer)
    return bool(np.allclose(found, np.sin(values), atol=1e-6))
"""


def run(*command, cwd=None, env=(), status=0, input=None):
    """Run a command, and check its status. `status=None` is any failure. `.text` is its output."""
    variables = {
        name: str(value) for name, value in {**os.environ, **dict(env)}.items() if value is not None
    }
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=variables,
        input=input,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    done.text = done.stdout + done.stderr
    assert done.returncode != 0 if status is None else done.returncode == status, done.text
    return done


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    try:
        return ") Z" not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


class Project:
    def __init__(self, root, package="pkg"):
        self.root = root
        self.bundle = root / package / "_clkernels"
        self.write({f"{package}/__init__.py": ""})

    def write(self, files):
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return self

    def table(self, text, above=""):
        return self.write(
            {"pyproject.toml": f"{HEAD}{above}\n[tool.clkernels]\n{textwrap.dedent(text)}\n"}
        )

    def edit(self, name, old, new):
        text = (self.root / name).read_text(encoding="utf-8")
        assert old in text
        return self.write({name: text.replace(old, new)})

    def scratch(self):
        return Path(tempfile.mkdtemp(dir=self.root.parent))

    def cli(self, *arguments, **options):
        return run(*CLKERNELS, *arguments, cwd=self.root, **options)

    def as_installed(self, **options):
        site = Project(self.scratch())
        site.built = self.cli("build", "--out", site.bundle, **options)
        return site

    def backend(self, hook="build_wheel", folder="dist", **options):
        """Call setuptools as a frontend would."""
        code = f"from setuptools import build_meta; build_meta.{hook}({str(folder)!r})"
        return run(sys.executable, "-c", code, cwd=self.root, **options)

    def pip_wheel(self, **options):
        self.dist = self.scratch()
        command = [
            "pip",
            "wheel",
            "--verbose",
            "--no-build-isolation",
            "--no-deps",
            "--wheel-dir",
            self.dist,
            ".",
        ]
        return run(sys.executable, "-m", *command, cwd=self.root, **options)

    def wheel(self, pip=False, **options):
        """Build a wheel, and return it unpacked. pip is slow to start, so few tests use it."""
        self.dist = self.scratch()
        built = self.pip_wheel(**options) if pip else self.backend(folder=self.dist, **options)
        site = self.unpack(*self.dist.glob("*.whl"))
        site.built = built
        return site

    def unpack(self, wheel):
        site = Project(self.scratch())
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site.root)
            site.file, site.names = wheel, archive.namelist()
        return site

    def script(self, code, prelude=True):
        return (
            PRELUDE + "from pkg._clkernels import kernels\n" if prelude else ""
        ) + textwrap.dedent(code)

    def python(self, code, env=(), prelude=True, python=(sys.executable,), **options):
        """Run code in a fresh process with an empty cache. `.value` is what it last showed."""
        cache = self.scratch()
        path = os.pathsep.join(filter(None, [str(self.root), os.environ.get("PYTHONPATH")]))
        variables = {"XDG_CACHE_HOME": cache, "PYTHONPATH": path, **dict(env)}
        done = run(*python, "-c", self.script(code, prelude), cwd=cache, env=variables, **options)
        done.value = (
            ast.literal_eval(done.stdout.splitlines()[-1])
            if done.stdout and not done.returncode
            else None
        )
        return done

    def outcome(self, arguments="'k', ctx", **options):
        return self.python(f"show(outcome(kernels.program({arguments})))", **options).value

    def reason(self, arguments="'k', ctx", **options):
        return self.python(
            f"show(kernels.origin(kernels.program({arguments})).reason)", **options
        ).value

    def record(self, code, *arguments, prelude=PRELUDE, **options):
        self.write({"workload.py": prelude + textwrap.dedent(code)})
        return self.cli("record", *arguments, "--", sys.executable, "workload.py", **options)

    def manifest(self):
        return json.loads((self.bundle / "manifest.json").read_text())

    def rewrite_manifest(self, change):
        manifest = self.manifest()
        change(manifest)
        (self.bundle / "manifest.json").write_text(json.dumps(manifest))

    def with_only_targets(self):
        """As on any other machine: without the binaries that are for this one."""
        manifest = self.manifest()
        for binaries in manifest["binaries"].values():
            for binary in [
                one
                for one in binaries
                if "target" not in manifest["devices"][one["device"]]["identity"]
            ]:
                binaries.remove(binary)
                (self.bundle / binary["file"]).unlink()
        (self.bundle / "manifest.json").write_text(json.dumps(manifest))
        return self

    def binaries(self):
        return sorted((self.bundle / "binaries").glob("*"))

    def copy(self):
        twin = Project(self.scratch())
        shutil.copytree(self.root, twin.root, dirs_exist_ok=True)
        return twin


class Environment:
    """A virtual environment that also sees the packages of the tests' own."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.folder, self.python, self.user = (
            folder,
            folder / "bin/python",
            Project(folder.parent / "user", "app"),
        )
        (self.packages,) = folder.glob("lib/*/site-packages")
        (self.packages / "outer.pth").write_text("\n".join([*sys.path[1:], str(ROOT)]))

    def unpack(self, *wheels):
        """Put the wheels' files among its packages, which is quicker than an installer."""
        for path in wheels:
            with zipfile.ZipFile(path) as wheel:
                wheel.extractall(self.packages)
        return self

    def uv(self, command, *arguments):
        run(
            sys.executable,
            "-m",
            "uv",
            "pip",
            command,
            "--no-config",
            "--no-cache",
            "--python",
            self.python,
            *arguments,
        )

    def run(self, code, *flags, **options):
        return self.user.python(code, prelude=False, python=[self.python, *flags], **options)


def snapshot(folder):
    return {
        path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def on_a_small_disk(project, folder, size, script, **options):
    mount = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if subprocess.run([*mount, f"mount -t tmpfs none {folder}"], capture_output=True).returncode:
        pytest.skip("cannot mount a small file system here")
    return run(
        *mount,
        f"mount -t tmpfs -o size={size} none {folder} && {script}",
        cwd=project.root,
        **options,
    )
