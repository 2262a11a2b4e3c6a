"""Builds dynamic binaries, which read some defines from an array that the loader overwrites.

A compiler that saw through the array would fold its values into the code, and give wrong answers
in silence. So each program is built twice, with distant values, and its binary ships only if
binding the second values into the first build gives the second build.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..errors import BuildError
from ..plan.dynamic import DynamicProgram, dynamic_programs, refusal
from ..plan.programs import Plan, Program
from ..runtime.drivers import driver_of
from ..runtime.drivers.nvidia import PTX
from ..runtime.source.dynamic import MARKER, bind, encoded
from .drivers.base import Compiler
from .pool import Task
from .results import BuiltBinary, Compiled, Result

RunTasks = Callable[..., list[Result]]  # `pool.compile_all`, with its first arguments given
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
    builder = _Builder(plan, exact, run, is_prebuilt)
    programs = dynamic_programs(plan, plan.templates).values()
    wanted = [(one, compiler) for compiler in compilers for one in programs]
    builder.build(builder.build(wanted))  # the second round has the defines that the first spared
    return builder.results, builder.warnings


class _Builder:
    def __init__(
        self,
        plan: Plan,
        exact: Sequence[Result],
        run: RunTasks,
        is_prebuilt: Callable[[Task], bool],
    ) -> None:
        self.plan, self.run, self.is_prebuilt = plan, run, is_prebuilt
        self.exact = {result.id: result for result in exact}
        self.results: list[Result] = []
        self.warnings: list[str] = []

    def build(
        self, wanted: Sequence[tuple[DynamicProgram, Compiler]]
    ) -> list[tuple[DynamicProgram, Compiler]]:
        """Build these, and return the programs with fewer defines to try in place of failures."""
        tasks = [(one, self._task(one, compiler)) for one, compiler in wanted]
        chosen = [(one, task) for one, task in tasks if task]
        canaries = [Task(_CANARY, one) for one in dict.fromkeys(t.compiler for _, t in chosen)]
        builds = [
            _with_values(task, is_second)
            for task in [*(task for _, task in chosen), *canaries]
            for is_second in (False, True)
        ]
        built = {result.id: result for result in self.run(builds)}
        retries = []
        for one, task in chosen:
            try:
                result = _proved(task, built)
                _proved(Task(_CANARY, task.compiler), built)
            except NotProved as why:
                retries += [(fewer, task.compiler) for fewer in self._retry(one, task, str(why))]
            else:
                self.results.append(result)
        return retries

    def _task(self, dynamic: DynamicProgram, compiler: Compiler) -> Task | None:
        """Return the task for a program, unless there is no point in compiling it."""
        program, target = dynamic.program, compiler.target
        if not program.is_wanted_for(target) or self.is_prebuilt(Task(program, compiler)):
            return None
        exact = self.exact.get((dynamic.templates[0].program.key, target.id))
        fills_a_gap = len(program.unlisted) < len(dynamic.templates[0].program.unlisted)
        if exact and not exact.binaries and (exact.compiled or exact.failure or not fills_a_gap):
            return None  # it would fare no better than the exact program did
        if not compiler.binds_defines:
            why = f"the binaries of {compiler.family} can't be edited"
            self.warnings.append(refusal(program, program.dynamic, why))
            return None
        if exact and exact.compiled and any(one.get("jit") for one in exact.compiled.kernels):
            # If a slow kernel made the exact program keep its IR, don't wait for that again.
            program = replace(program, jit=True)
        return Task(program, compiler)

    def _retry(self, dynamic: DynamicProgram, task: Task, why: str) -> list[DynamicProgram]:
        """Blame the defines that don't compile as dynamic ones, and return what is left to try."""
        names, errors = task.program.dynamic, {}
        for name in names:
            alone = next(iter(dynamic_programs(self.plan, dynamic.templates[:1], [name]).values()))
            check = _with_values(Task(alone.program, task.compiler), is_second=False)
            failures = [one.failure for one in self.run([check], check_only=True) if one.failure]
            if failures:
                errors[name] = failures[0]
        exact = self.exact.get((dynamic.templates[0].program.key, task.compiler.target.id))
        if errors and exact and not exact.compiled:  # then it compiles in no form
            advice = "A dynamic define that needs to be a constant must have its values in defines."
            raise BuildError(f"{next(iter(errors.values()))}\n{advice}")
        for name, failure in errors.items():
            log = failure.partition("\n")[2]
            why = f"it is used where a constant is needed, or is pasted with ##:\n{log}"
            self.warnings.append(refusal(task.program, [name], why))
        if not errors:
            self.warnings.append(refusal(task.program, names, why))
        rest = [name for name in names if name not in errors]
        if not errors or not rest:
            return []
        return list(dynamic_programs(self.plan, dynamic.templates, rest).values())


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


def _proved(task: Task, built: dict[tuple[str, str], Result]) -> Result:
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
