"""Gets each program compiled for each target: from the cache, or in parallel jobs."""

import re
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..errors import BuildError
from ..plan.programs import Program
from ..runtime.manifest import checksum
from ..runtime.source.keys import define_lines
from ..runtime.source.limits import TRAP
from .cache import Cache
from .diagnostics import tidy
from .drivers.base import Compiler
from .parallel import Progress, in_parallel
from .process.job import Job, JobFailed, TimedOut
from .process.worker import DoesNotCompile
from .process.workspace import Workspace
from .results import Compiled, Provenance, Result
from .targets import settings_hash


@dataclass
class Task:
    """Stands for compiling one program with one compiler."""

    program: Program
    compiler: Compiler
    _job: Job | None = None

    def __str__(self) -> str:
        activity = f" ({self._job.activity})" if self._job and self._job.activity else ""
        return f"{self.program.label} on {self.compiler.name}{activity}"

    def job(self, workspace: Workspace) -> Job:
        self._job = Job(workspace, self.compiler.config.timeout)
        return self._job

    def check(self, job: Job) -> Compiled:
        """Run the compiler's front end, which gives kernels and warnings but no binary."""
        try:
            kernels, log = self.compiler.check(job, self.program)
        except DoesNotCompile:
            if not self.program.unlisted:
                raise
            text = define_lines(dict.fromkeys(self.program.unlisted, "1")) + self.program.text
            kernels, log = self.compiler.check(job, replace(self.program, text=text))
        warnings = []
        if "warning" in log:
            warnings.append(f"the compiler says\n{tidy(log, self.program.text)}")
        return Compiled([], kernels, warnings, repeatable=False)

    @property
    def settings_hash(self) -> str:
        return settings_hash(self.program, self.compiler.target, self.compiler.config)

    def cache_key(self) -> object:
        program, compiler = self.program, self.compiler
        text, extra = checksum(ascii(program.all_text).encode()), compiler.extra_cache_key(program)
        return [program.key, text, compiler.target.id, self.settings_hash, extra]

    def result(self, provenance: Provenance, **outcome: Any) -> Result:
        return Result(self.program, self.compiler.target, self.settings_hash, provenance, **outcome)

    def failure(self, error: DoesNotCompile | JobFailed) -> str:
        if isinstance(error, JobFailed):
            return f"{self.program.label} on {self.compiler.family}: {error}"
        log = tidy(str(error), self.program.text)
        words = re.findall(rf"(?m)^#define (\w+) {TRAP}\(\)$", self.program.text)
        trapped = re.search(r"(?m)^\W*(?:error: )?(.+?:\d+):.*too few arguments", log)
        if words and trapped:
            return (
                f"{self.program.label} gets no binary, as {trapped[1]} expands "
                f"{' or '.join(dict.fromkeys(words))}, which changes from build to build. "
                "Take it out there, or write its value in its place."
            )
        return f"{self.program.label} does not compile on {self.compiler.family}\n{log}"


def tasks(programs: Collection[Program], compilers: Iterable[Compiler]) -> list[Task]:
    """Return the tasks, longest text first: a slow one that started last would idle cores."""
    found = []
    for compiler in compilers:
        found += [Task(one, compiler) for one in programs if one.is_wanted_for(compiler.target)]
    return sorted(found, key=lambda task: -len(task.program.text))


def compile_all(
    workspace: Workspace,
    cache: Cache,
    wanted: Sequence[Task],
    progress: Progress,
    *,
    check_only: bool = False,
) -> list[Result]:
    """Compile the tasks, and raise BuildError as soon as a declared program does not compile.

    With `check_only`, run only the front ends, use no cache, and return every failure.
    """

    def compile_one(task: Task) -> Result | None:
        """Return None if the task's compiler is broken."""
        if task.compiler.fault:
            return None
        started, program = time.monotonic(), task.program
        compiled, failure = None, None
        try:
            with task.job(workspace) as job:
                compiled = task.check(job) if check_only else task.compiler.compile(job, program)
        except (DoesNotCompile, JobFailed) as error:
            if not isinstance(error, TimedOut) and task.compiler.is_broken(workspace):
                return None
            failure = task.failure(error)
            if isinstance(error, DoesNotCompile) and not check_only:
                if program.unlisted:
                    failure = None  # a define has no value, so only its dynamic form must compile
                elif program.declared and not program.dynamic:
                    raise BuildError(failure) from None
        if compiled and compiled.repeatable:
            cache.put(task.cache_key(), compiled)
        seconds = time.monotonic() - started
        return task.result(Provenance.COMPILED, compiled=compiled, failure=failure, seconds=seconds)

    if check_only:
        return list(filter(None, in_parallel(workspace, compile_one, wanted, progress, "checking")))
    results, missing = [], []
    for task in wanted:
        cached = cache.get(task.cache_key())
        if cached:
            results.append(task.result(Provenance.CACHED, compiled=cached))
        else:
            missing.append(task)
    if not missing:
        return results
    for compiler in dict.fromkeys(task.compiler for task in missing):
        compiler.prepare(workspace, [task.program for task in missing if task.compiler is compiler])
    try:
        results += filter(None, in_parallel(workspace, compile_one, missing, progress, "compiling"))
    finally:
        cache.trim()
    return results
