"""Does work on every core, and stops it all at the first error."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

from ..settings.environment import job_count
from .process.workspace import Workspace
from .progress import Progress

Step = TypeVar("Step")
T = TypeVar("T")


def in_parallel(
    workspace: Workspace, work: Callable[[Step], T], steps: Sequence[Step], progress: Progress, verb: str = ""
) -> list[T]:
    def run(step: Step) -> T:
        progress.started(str(step))
        result = work(step)
        progress.finished(str(step))
        return result

    if not steps:
        return []
    progress.begin(verb, len(steps))
    with ThreadPoolExecutor(job_count()) as threads:
        try:
            futures = [threads.submit(run, step) for step in steps]
            pending = set(futures)
            while pending:
                done, pending = wait(pending, 1, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                progress.waiting()
        except BaseException:
            threads.shutdown(wait=False, cancel_futures=True)
            workspace.cancel()
            raise
        finally:
            progress.end()
    return [future.result() for future in futures]
