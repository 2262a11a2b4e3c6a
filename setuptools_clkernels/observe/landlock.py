"""Limits where a command may write, with Linux's Landlock, which binds C code and children too.

https://docs.kernel.org/userspace-api/landlock.html
"""

import ctypes
import os
import struct
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

# These system calls have the same numbers on every architecture that pyopencl runs on.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_FOR_VERSION, _PATH_BENEATH, _SET_NO_NEW_PRIVS = 1, 1, 38
_OLDEST_VERSION = 3  # that of Linux 6.2. Before it, any file could be truncated.
_CHANGE_FILE = 1 << 1 | 1 << 14  # to write, and to truncate
_CHANGE_FOLDER = _CHANGE_FILE | 0x3FF0  # and to make, move and remove each kind of entry


def is_available() -> bool:
    """Say whether this system can enforce `restrict_this_thread`."""
    if sys.platform != "linux":
        return False
    try:
        return _call(_CREATE_RULESET, None, 0, _ASK_FOR_VERSION) >= _OLDEST_VERSION
    except OSError:  # the kernel lacks it, or a container forbids it
        return False


def restrict_this_thread(writable: Iterable[Path], protected: Collection[Path]) -> None:
    """Let this thread, and the processes that it starts, write only in the folders `writable`.

    What is `protected` is left out of any such folder that holds it. All paths must be real ones.
    """
    if sys.platform != "linux":
        raise NotImplementedError
    handled = struct.pack("=Q", _CHANGE_FOLDER)
    ruleset = _call(_CREATE_RULESET, handled, len(handled), 0)
    try:
        for path in _without(writable, protected):
            with suppress(FileNotFoundError, PermissionError):
                descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
                rights = _CHANGE_FOLDER if path.is_dir() else _CHANGE_FILE
                # A rule can't be made for some special files, which then stay as they are.
                with suppress(OSError):
                    rule = struct.pack("=Qi", rights, descriptor)
                    _call(_ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
                os.close(descriptor)
        ctypes.CDLL(None).prctl(_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        _call(_RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def _without(writable: Iterable[Path], protected: Collection[Path]) -> Iterator[Path]:
    """Yield the paths that cover `writable` but nothing protected, as a rule can only allow."""
    ancestors = {parent for path in protected for parent in path.parents}
    pending = list(writable)
    while pending:
        path = pending.pop()
        if path in protected or os.path.islink(path):
            continue
        if path in ancestors:
            with suppress(OSError):
                pending += path.iterdir()
        else:
            yield path


def _call(number: int, *arguments: int | bytes | None) -> int:
    words = [ctypes.c_long(one) if isinstance(one, int) else one for one in (number, *arguments)]
    result: int = ctypes.CDLL(None, use_errno=True).syscall(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"Landlock: {os.strerror(ctypes.get_errno())}")
    return result
