"""Gets each program compiled for each device: from the cache, or in parallel jobs."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ..config import count_from_environment
from ..errors import BuildError
from ..plan import Program
from ..report import Progress
from . import worker
from .cache import Cache
from .devices import Device, usable_cores
from .diagnostics import tidy
from .drivers import Compiled, Driver
from .job import DoesNotCompile, Job, JobFailed
from .workspace import Workspace

T = TypeVar("T")


@dataclass(frozen=True)
class Result:
    """What there is of one program for one device."""

    program: Program
    device: Device
    recipe: str
    how: str  # "compiled", "cached" or "prebuilt"; or why there is nothing
    compiled: Compiled | None = None
    seconds: float = 0

    @property
    def place(self) -> tuple[str, str]:
        return self.program.key, self.device.id

    @property
    def binaries(self) -> dict[str, bytes]:
        return self.compiled.binaries if self.compiled else {}


@dataclass(frozen=True)
class Task:
    program: Program
    driver: Driver

    def __str__(self) -> str:
        return f"{self.program.label} on {self.driver.device.name}"

    def result(self, how: str, compiled: Compiled | None = None, seconds: float = 0) -> Result:
        return Result(self.program, self.driver.device, self.driver.recipe(self.program), how, compiled, seconds)

    def cache_key(self) -> object:
        driver, program = self.driver, self.program
        return [program.key, driver.device.id, driver.recipe(program), driver.circumstances(program)]

    def rejection(self, error: DoesNotCompile) -> str:
        log = tidy(str(error), self.program.text)
        return f"{self.program.label} does not compile on {self.driver.device.name}\n{log}"


def cached(cache: Cache, task: Task) -> Result | None:
    if (entry := cache.get(task.cache_key())) is None:
        return None
    (tiers, kernels, warnings), blobs = entry
    return task.result("cached", Compiled(dict(zip(tiers, blobs, strict=True)), kernels, warnings))


def compile_all(workspace: Workspace, cache: Cache, tasks: Sequence[Task]) -> list[Result]:
    """Raises BuildError, and stops the rest, as soon as a declared program does not compile."""

    def compile_one(task: Task, job: Job) -> Result:
        started = time.monotonic()
        try:
            compiled = task.driver.compile(job, task.program)
        except DoesNotCompile as error:
            if task.program.declared:
                raise BuildError(task.rejection(error)) from None
            return task.result(task.rejection(error))
        except JobFailed as failure:
            return task.result(f"{task}: {failure}", seconds=time.monotonic() - started)
        if compiled.repeatable:
            facts = [list(compiled.binaries), compiled.kernels, compiled.warnings]
            cache.put(task.cache_key(), facts, list(compiled.binaries.values()))
        return task.result("compiled", compiled, time.monotonic() - started)

    if not tasks:
        return []
    for driver in dict.fromkeys(task.driver for task in tasks):
        driver.prepare(workspace, [task.program for task in tasks if task.driver is driver])
    try:
        return _in_parallel(workspace, "compiling", tasks, compile_one)
    finally:
        cache.trim()


@dataclass(frozen=True)
class Verdict:
    task: Task
    kernels: list[worker.Kernel] | None  # None if it did not compile
    remark: str


def check_all(workspace: Workspace, tasks: Sequence[Task]) -> list[Verdict]:
    def check_one(task: Task, job: Job) -> Verdict:
        try:
            reply = task.driver.call(job, worker.check, task.program)
        except DoesNotCompile as error:
            return Verdict(task, None, task.rejection(error))
        except JobFailed as failure:
            return Verdict(task, None, f"{task} could not be checked: {failure}")
        remark = f"{task}\n{tidy(reply['log'], task.program.text)}" if "warning" in reply["log"] else ""
        return Verdict(task, reply["kernels"], remark)

    return _in_parallel(workspace, "checking", tasks, check_one)


def job_count() -> int:
    return count_from_environment("CLKERNELS_JOBS") or usable_cores()


def _in_parallel(workspace: Workspace, verb: str, tasks: Sequence[Task], work: Callable[[Task, Job], T]) -> list[T]:
    from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

    def run(task: Task) -> T:
        driver = task.driver
        with progress.step(str(task)), Job(workspace, driver.config.timeout, driver.device.variables) as job:
            return work(task, job)

    with Progress(verb, len(tasks)) as progress, ThreadPoolExecutor(job_count()) as threads:
        try:
            # Long texts tend to take longest, and one that started last would leave the other jobs idle.
            futures = [threads.submit(run, task) for task in sorted(tasks, key=lambda task: -len(task.program.text))]
            pending = set(futures)
            while pending:
                done, pending = wait(pending, Progress.QUIET_SECONDS, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                progress.remind()
        except BaseException:
            threads.shutdown(wait=False, cancel_futures=True)
            workspace.cancel()
            raise
    return [future.result() for future in futures]
