"""Words errors, and makes the phrases that messages share. A hit never imports this."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches

from .errors import Error, UsageError

NO_DEVICE = (
    "no OpenCL device is available ({}). Install a driver (for a CPU: pip install "
    "pocl-binary-distribution) and check PYOPENCL_CTX. PoCL also hides its devices when it can't "
    "write its cache folder: then set XDG_CACHE_HOME to a writable one, which pyopencl needs too."
)


def first_few(names: list[str], count: int) -> str:
    """Return a phrase such as "blur, edges and 2 more"."""
    more = f" and {len(names) - count} more" if len(names) > count else ""
    return ", ".join(names[:count]) + more


def named_kernels(names: list[str]) -> str:
    """Return a phrase such as "kernels blur, edges"."""
    if len(names) < 2:
        return f"kernel {names[0]}" if names else "kernels of unknown names"
    return f"kernels {first_few(names, 3)}"


def kernel_names(text: str) -> list[str]:
    """Guess the kernels of a text. That is good for messages, and never decides what runs."""
    text = re.sub(r"__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)", " ", text)
    # Libraries spell it with macros, as in KERNEL REQD_WG_SIZE(64, 1, 1). Their WITHIN_KERNEL
    # marks other functions.
    names = re.findall(r"(?i)(?<!within_)kernel\s+(?:\w+\s*\([^()]*\)\s*)?void\s+(\w+)\s*\(", text)
    aliases = dict(re.findall(r"(?m)^[ \t]*#[ \t]*define[ \t]+(\w+)[ \t]+(\w+)[ \t]*$", text))
    return list(dict.fromkeys(aliases.get(name, name) for name in names))


def kernels_in_words(source: str | bytes) -> str:
    """Name the kernels of a text, for a message."""
    text = source if isinstance(source, str) else source.decode(errors="replace")
    return named_kernels(kernel_names(text))


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a "did you mean" for a word that isn't among `choices`, if one is close."""
    close = get_close_matches(word, list(choices), n=1)
    return f' (did you mean "{close[0]}"?)' if close else ""


def unknown_program(name: str, known: Collection[str], is_editable: bool) -> UsageError:
    listed = ", ".join(sorted(known)) or "recorded programs only"
    message = f'no program is named "{name}"{suggest(name, known)}. The bundle has: {listed}.'
    if is_editable:
        message += " After adding a file, run `clkernels build`."
    return UsageError(message)


def no_pyopencl(error: ImportError) -> Error:
    if isinstance(error, ModuleNotFoundError):
        return Error(f"OpenCL programs need pyopencl ({error}). Run: pip install pyopencl")
    return Error(
        f"pyopencl is installed, but can't be imported ({error}). Releases before 2024.2.7 do not "
        "work with numpy 2. Run: pip install --upgrade pyopencl"
    )
