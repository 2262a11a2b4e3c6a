"""Builds dynamic binaries, which read some defines from an array that the loader overwrites.

A compiler that saw through the array would fold its values into the code, and give wrong answers
in silence. So each program is built twice, with distant values, and its binary ships only if
binding the second values into the first build gives the second build.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ..errors import BuildError
from ..plan.dynamic import DynamicProgram, dynamic_programs, refusal
from ..plan.programs import Plan, Program
from ..runtime.drivers import driver_of
from ..runtime.drivers.nvidia import PTX
from ..runtime.source.dynamic import MARKER, bind, encoded
from .drivers.base import Compiler
from .drivers.pocl import barriers
from .drivers.pocl.compiler import PoCL
from .pool import Task
from .results import BuiltBinary, Compiled, Result

RunTasks = Callable[..., list[Result]]  # `pool.compile_all`, with its first arguments given
Built = dict[tuple[str, str], Result]  # by a program's key and a target's id
_DISTANT = 0x5A3C7E19  # the first value of the second build

# An array is read at an index with one of these added. Each is always 0, but the compiler doesn't
# know that. So it can't fold the read, and yet it can hoist it out of a loop and vectorise that,
# which `volatile` would prevent. PoCL knows the range of get_work_dim(), so CPUs need another.
_ZERO_ON_GPU = "get_work_dim() / 4"
_ZERO_ON_CPU = "((unsigned long)clkernels_values >> 62)"

# In a real program, a folded comparison could have the same outcome for both values. So each
# compiler first proves this program, in which no comparison has.
_CANARY = Program(
    "canary",
    "a test of dynamic defines",
    f"""__kernel void canary(__global int *out) {{
    out[0] = N;
    if (N == {_DISTANT}) out[1] = 1;
    if (N > 1000) out[2] = 2;
    if (get_global_id(0) < N) out[3] = 3;
}}
""",
    jit=False,
    dynamic=("N",),
)


class NotProved(Exception):
    """A program can't have a dynamic binary. The text says why."""


@dataclass
class _Attempt:
    """One dynamic program, to be built by one compiler."""

    dynamic: DynamicProgram
    task: Task
    exact: Result | None  # of the same program with its listed or recorded values


def compile_all(
    plan: Plan,
    compilers: Sequence[Compiler],
    exact: Sequence[Result],
    run: RunTasks,
    is_prebuilt: Callable[[Task], bool],
) -> tuple[list[Result], list[str]]:
    """Return a result for each dynamic program and target that has a binary, and the warnings.

    Args:
        exact: the results of the plan's own programs.
        run: compiles a list of tasks.
        is_prebuilt: says whether a prebuilt bundle has all that a task would make.
    """
    builder = _Builder(plan, {result.id: result for result in exact}, run, is_prebuilt)
    programs = dynamic_programs(plan, plan.templates).values()
    for compiler in compilers:
        for program in programs:
            builder.add(program, compiler)
    while builder.pending:  # a program is retried without the defines that failed
        builder.build_pending()
    return builder.results, builder.warnings


@dataclass
class _Builder:
    plan: Plan
    exact: Built
    run: RunTasks
    is_prebuilt: Callable[[Task], bool]
    pending: list[_Attempt] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    _added: set[tuple[str, str]] = field(default_factory=set)

    def add(self, dynamic: DynamicProgram, compiler: Compiler) -> None:
        """Have a program built, unless there is no point in that."""
        program, target, listed = dynamic.program, compiler.target, dynamic.templates[0].program
        if not program.is_wanted_for(target) or self.is_prebuilt(Task(program, compiler)):
            return
        exact = self.exact.get((listed.key, target.id))
        if exact and not exact.binaries:
            lacked_only_values = not (exact.compiled or exact.failure)
            if not lacked_only_values or program.unlisted == listed.unlisted:
                return  # it would fare no better than the exact program did
        if not compiler.binds_defines:
            why = f"the binaries of {compiler.family} can't be edited"
            self.warnings.append(refusal(program, program.dynamic, why))
            return
        if exact and exact.compiled and any(one.get("jit") for one in exact.compiled.kernels):
            # If a slow kernel made the exact program keep its IR, don't wait for that again.
            program = replace(program, jit=True)
        if (program.key, target.id) not in self._added:
            self._added.add((program.key, target.id))
            self.pending.append(_Attempt(dynamic, Task(program, compiler), exact))

    def build_pending(self) -> None:
        attempts, self.pending = self.pending, []
        attempts = self._without_barriers(attempts)
        tasks = [attempt.task for attempt in attempts]
        for compiler in dict.fromkeys(task.compiler for task in tasks):
            tasks.append(Task(_CANARY, compiler))
        builds = [_with_values(task, is_second) for task in tasks for is_second in (False, True)]
        built = {result.id: result for result in self.run(builds)}
        for attempt in attempts:
            try:
                result = _proved(attempt.task, built)
                _proved(Task(_CANARY, attempt.task.compiler), built)
            except NotProved as why:
                self._blame(attempt, str(why))
            else:
                self.results.append(result)

    def _without_barriers(self, attempts: list[_Attempt]) -> list[_Attempt]:
        """Return the attempts in which no kernel on PoCL both reads a define and waits."""
        probes, safe = [], []
        for attempt in attempts:
            if isinstance(attempt.task.compiler, PoCL):
                probe = Task(barriers.probe(attempt.task.program), attempt.task.compiler)
                probes.append((attempt, probe))
            else:
                safe.append(attempt)
        built = {result.id: result for result in self.run([probe for _, probe in probes])}
        for attempt, probe in probes:
            result = built.get((probe.program.key, probe.compiler.target.id))
            if not result or not result.compiled:
                self._blame(attempt, "PoCL could not tell which of its kernels wait at a barrier")
                continue
            whys = {}
            for kernel in result.compiled.kernels:
                for name in kernel["defines_beside_barriers"]:
                    whys[name] = (
                        f"the kernel {kernel['name']} reads it and may wait at a barrier, which "
                        "PoCL can miscompile. On PoCL, each value needs a binary of its own"
                    )
            if whys:
                self._retry_without(attempt, whys)
            else:
                safe.append(attempt)
        return safe

    def _blame(self, attempt: _Attempt, why: str) -> None:
        """Find the defines that don't compile as dynamic ones. If none, warn of `why`."""
        program, whys = attempt.task.program, {}
        listed = attempt.dynamic.templates[0].program
        needs_values = attempt.exact and not attempt.exact.compiled
        for name in program.dynamic:
            (alone,) = dynamic_programs(self.plan, attempt.dynamic.templates[:1], [name]).values()
            check = _with_values(Task(alone.program, attempt.task.compiler), is_second=False)
            for result in self.run([check], check_only=True):
                if result.failure and needs_values and name in listed.unlisted:
                    advice = "needs to be a constant, so it must have its values in defines."
                    raise BuildError(f"{result.failure}\n{name} {advice}")  # it compiles in no form
                if result.failure:
                    log = result.failure.partition("\n")[2]
                    whys[name] = f"it is used where a constant is needed, or pasted with ##:\n{log}"
        if whys:
            self._retry_without(attempt, whys)
            return
        if program.unlisted and needs_values:
            why = f"it also needs a value of {' and '.join(program.unlisted)}. List that in defines"
        self.warnings.append(refusal(program, program.dynamic, why))

    def _retry_without(self, attempt: _Attempt, whys: dict[str, str]) -> None:
        """Warn that these defines stay fixed, each for its reason, and try the others again."""
        program = attempt.task.program
        for name, why in whys.items():
            self.warnings.append(refusal(program, [name], why))
        rest = [name for name in program.dynamic if name not in whys]
        if rest:
            for fewer in dynamic_programs(self.plan, attempt.dynamic.templates, rest).values():
                self.add(fewer, attempt.task.compiler)


def _values(program: Program, is_second: bool) -> dict[str, int]:
    return {name: _DISTANT + n if is_second else 0 for n, name in enumerate(program.dynamic)}


def _with_values(task: Task, is_second: bool) -> Task:
    """Return the first or the second build of a dynamic program."""
    program, is_gpu = task.program, driver_of(task.compiler.target.identity).family
    # Bitcode stores an array that ends in 0 as a string, in another way.
    array = MARKER + encoded(list(_values(program, is_second).values())) + b"\xff" * 8
    lines = [
        "__constant unsigned char clkernels_values[] __attribute__((aligned(4))) = "
        f"{{{', '.join(map(str, array))}}};"
    ]
    for number, name in enumerate(program.dynamic):
        index = f"{len(MARKER) // 4 + number} + {_ZERO_ON_GPU if is_gpu else _ZERO_ON_CPU}"
        read = f"((int)((__constant int *)clkernels_values)[{index}])"
        if not program.declared:  # the driver's own macro would override a -D, but not a #define
            lines += [f"#ifdef {name}", f"#error the driver defines {name}", "#endif"]
        # The two spellings differ, so that a program which looks at the spelling fails the proof.
        lines.append(f"#define {name} {f'({read})' if is_second else read}")
    text = "\n".join([*lines, program.text])
    return Task(replace(program, key=f"{program.key}-{int(is_second)}", text=text), task.compiler)


def _proved(task: Task, built: Built) -> Result:
    """Return the first build, with the positions of its values. Raises NotProved."""
    program, compiler, target = task.program, task.compiler, task.compiler.target
    first, second = (built.get((f"{program.key}-{n}", target.id)) for n in (0, 1))
    if not (first and second):
        raise NotProved(f"{compiler.family} compiles nothing")
    if not (first.compiled and second.compiled):
        raise NotProved(f"it failed to build: {first.failure or second.failure}")
    # PTX is text, with the values in decimal, so only machine code can be bound.
    ones, twos = ([one for one in r.binaries if one.tier != PTX] for r in (first, second))
    if not (ones and twos):
        raise NotProved(f"it has no machine code for {target.name}")
    metadata = {"dynamic": list(program.dynamic), "markers": _markers(ones[0].content)}
    bound = bind(ones[0].content, metadata, _values(program, is_second=True))
    if compiler.machine_code(bound) != compiler.machine_code(twos[0].content):
        raise NotProved(f"the code of {compiler.family} depends on the value")
    binary = BuiltBinary(ones[0].content, ones[0].tier, {**ones[0].metadata, **metadata})
    compiled = Compiled([binary], first.compiled.kernels, first.compiled.warnings)
    seconds = first.seconds + second.seconds
    return replace(first, program=program, compiled=compiled, seconds=seconds)


def _markers(content: bytes) -> list[int]:
    """Return the position of each marker, in bits. LLVM's bitcode is not aligned to bytes."""
    positions, bits = [], int.from_bytes(content, "little")
    for shift in range(8):
        shifted = (bits >> shift).to_bytes(len(content), "little")
        start = shifted.find(MARKER)
        while start >= 0:
            positions.append(8 * start + shift)
            start = shifted.find(MARKER, start + 1)
    return sorted(positions)
