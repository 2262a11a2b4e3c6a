"""Does work on every core, reports its progress, and stops it all at the first error."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

from ..settings.environment import job_count
from .process.workspace import Workspace

Step = TypeVar("Step")
T = TypeVar("T")


class Progress:
    """Progress callbacks, which here do nothing. Many threads call `started` and `finished`."""

    def begin(self, verb: str, total: int) -> None:
        """There will be `total` steps."""

    def started(self, step: object) -> None:
        """A step has started. `str(step)` says what it is doing, and may change while it runs."""

    def finished(self, step: object) -> None:
        """A step has finished."""

    def waiting(self) -> None:
        """Another second has passed."""

    def end(self) -> None:
        """No step is left, or the work has failed."""


def in_parallel(
    workspace: Workspace,
    work: Callable[[Step], T],
    steps: Sequence[Step],
    progress: Progress,
    verb: str = "",
) -> list[T]:
    def run(step: Step) -> T:
        progress.started(step)
        result = work(step)
        progress.finished(step)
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
