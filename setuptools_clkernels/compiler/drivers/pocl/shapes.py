"""Works out, from a program's launches, the shapes that PoCL will want machine code for."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ....plan.programs import Program
from ....runtime.drivers.pocl.archive import is_small_grid
from ....settings.config import Config, Launch
from ...devices import Device
from ...parallel import Progress, in_parallel
from ...process.job import Call, Job, JobFailed
from ...process.workspace import Workspace
from .archive import Picks
from .worker import Size, choose

CORE_COUNTS = (1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
# Each shape takes time to compile and to read, and a recording may hold thousands.
MAX_SHAPES_OF_A_KERNEL = 40
MAX_SHAPES_OF_A_PROGRAM = 256
_MIN_SHAPES_OF_A_KERNEL = 4  # however many kernels share the program's bound
_MAX_LAUNCHES_OF_A_KERNEL = 256  # that are looked at


class Shape(NamedTuple):
    """Holds all that PoCL specialises a kernel's machine code on."""

    kernel: str
    local_size: Size
    offset: bool
    small: bool  # the grid


@dataclass(frozen=True)
class Shapes:
    """Holds the shapes of one program."""

    wanted: list[Shape]
    warnings: list[str]
    repeatable: bool
    picks: dict[str, Picks]  # for each kernel that is launched with `local_size=None`


class ShapeFinder:
    """Knows what `local_size=None` means on one device, for each usual number of cores."""

    def __init__(self, device: Device, config: Config) -> None:
        self._device, self._config = device, config
        self.core_counts = sorted({*CORE_COUNTS, device.cores})
        self._picks: dict[Size, dict[int, Size]] = {}  # by global size, then by core count
        self._failure: JobFailed | None = None

    def learn(self, workspace: Workspace, programs: Iterable[Program]) -> None:
        """Ask PoCL for its picks, for the launches of these programs."""
        wanted: set[Size] = set()
        for program in programs:
            for launches in _sampled(program).values():
                wanted.update(launch.global_size for launch in launches if launch.global_size)
        sizes = sorted(wanted - self._picks.keys())

        def ask(cores: int) -> list[list[int]] | None:
            """Ask in a new process, as PoCL reads the core count only once."""
            limits = dict.fromkeys(("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"), str(cores))
            variables = {**self._device.variables, **limits}
            variables |= {"POCL_DEBUG": "general", "POCL_CACHE_DIR": str(cache)}
            with Job(workspace, self._config.timeout) as job:
                try:
                    work = Call(choose, sizes=sizes)
                    opening, python = self._device.opening(), self._device.python
                    return list(job.call(opening, work, variables=variables, python=python))
                except JobFailed as failure:
                    self._failure = failure
                    return None

        if sizes:
            cache = workspace.temporary_folder()  # shared, so that the probe is compiled only once
            replies = in_parallel(workspace, ask, self.core_counts, Progress())
            for cores, picks in zip(self.core_counts, replies, strict=True):
                for size, pick in zip(sizes, picks or (), strict=False):
                    self._picks.setdefault(size, {})[cores] = tuple(pick)

    def shapes(self, program: Program) -> Shapes:
        """Return all shapes that the table lists, and the most used of the recorded ones."""
        wanted = {shape for launch in program.listed_launches for shape in self._uses(launch)}
        by_kernel, cut = _sampled(program), []
        picks: dict[str, Picks] = {}
        share = MAX_SHAPES_OF_A_PROGRAM // max(len(by_kernel), 1)
        bound = max(_MIN_SHAPES_OF_A_KERNEL, min(MAX_SHAPES_OF_A_KERNEL, share))
        counts = Counter(launch.kernel for launch in program.recorded_launches)
        for kernel, launches in by_kernel.items():
            uses: Counter[Shape] = sum(map(self._uses, launches), Counter())
            wanted.update(shape for shape, _ in uses.most_common(bound))
            if len(uses) > bound or len(launches) < counts[kernel]:
                cut.append(kernel)
            sizes = {launch.global_size for launch in launches} & self._picks.keys()
            if sizes:
                picks[kernel] = {
                    _name(size): {cores: _name(pick) for cores, pick in self._picks[size].items()}
                    for size in sizes
                }
        warnings = []
        if cut:
            warnings.append(
                f"the recorded launches of {', '.join(cut)} pass the bound of {bound} shapes for a "
                "kernel, so only the most used get machine code of their own. "
                f"With {self._config.no_jit} the others compile nothing either."
            )
        needs_picks = any(launch.global_size for launch in program.recorded_launches)
        unlearned = needs_picks and self._failure is not None
        if unlearned:
            warnings.append(f"launches with local_size=None may lack machine code: {self._failure}")
        return Shapes(sorted(wanted), warnings, not unlearned, picks)

    def _uses(self, launch: Launch) -> Counter[Shape]:
        """Weigh the shapes of a launch. This machine's core count gets half of the weight."""
        kernel, local_size, global_size, offset = launch
        whole = len(self.core_counts)
        if local_size:  # the global size isn't known
            shapes = [Shape(kernel, local_size, offset, small) for small in (True, False)]
            return Counter(dict.fromkeys(shapes, whole))
        uses: Counter[Shape] = Counter()
        for cores, size in self._picks.get(global_size, {}).items():
            small = is_small_grid(global_size, size)
            uses[Shape(kernel, size, offset, small)] += whole if cores == self._device.cores else 1
        return uses


def _name(size: Size) -> str:
    return "-".join(map(str, size))


def _sampled(program: Program) -> dict[str, Sequence[Launch]]:
    """Return the recorded launches of each kernel, evenly thinned if there are very many."""
    by_kernel = defaultdict(list)
    for launch in sorted(program.recorded_launches):
        by_kernel[launch.kernel].append(launch)
    return {
        kernel: group[:: 1 + (len(group) - 1) // _MAX_LAUNCHES_OF_A_KERNEL]
        for kernel, group in by_kernel.items()
    }
