"""Switches a bundle on, in every Python that it is installed for.

A wheel carries a copy of this file, which a .pth file runs at every start of Python. So it imports
nothing, and the bundle is opened only when a program is first made.
"""

import _thread
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# In a copy, this is the folder that holds the bundle: absolute, or within an entry of sys.path.
PACKAGE = ""

_ModuleType = type(sys)


def start() -> None:
    """Arrange for the bundle to intercept builds, should this process make a program."""
    this = sys.modules.pop(__name__)  # a process that has no use for OpenCL sees no trace of it
    started = vars(sys).setdefault("_clkernels_started", set())
    if __name__ not in started:  # Python may read a .pth file twice
        started.add(__name__)
        when_imported(lambda pyopencl: _open_at_first_program(pyopencl, this))


def _open_at_first_program(pyopencl: "Any", this: "Any") -> None:
    import functools  # pyopencl has imported it already

    initialise, lock, unopened = pyopencl.Program.__init__, _thread.RLock(), [this]

    @functools.wraps(initialise)
    def __init__(program: object, *args: object, **kwargs: object) -> None:
        if sum(one is not None for one in (*args, *kwargs.values())) == 2:  # a context and a text
            with lock:
                if unopened:
                    _intercept(unopened.pop())
        initialise(program, *args, **kwargs)

    pyopencl.Program.__init__ = __init__


def _intercept(this: "Any") -> None:
    """Import the bundle as a part of this module, as its own package's import might do anything."""
    import importlib
    import os
    import warnings

    try:
        vars(this).setdefault("__path__", [os.path.join(entry, PACKAGE) for entry in sys.path])
        sys.modules.setdefault(__name__, this)
        importlib.import_module(f"{__name__}._clkernels").kernels.intercept()
    except Exception as error:  # shown directly, as a filter could turn a warning into an error
        warnings.showwarning(
            f"OpenCL programs will not use {PACKAGE}: {error}", UserWarning, PACKAGE, 0
        )


def when_imported(then: "Callable[[Any], None]") -> None:
    """Call `then` with pyopencl, after it has been imported and before anyone uses it."""
    # All copies of this file share one watcher, so this name and its interface must never change.
    if not hasattr(sys, "_clkernels_watcher"):
        watcher = vars(sys)["_clkernels_watcher"] = _Watcher()
        # It stays for good, as removing it could make another thread's import skip an entry.
        sys.meta_path.insert(0, watcher)
        sys.path_hooks.insert(0, watcher.path_hook)
    watcher = vars(sys)["_clkernels_watcher"]
    watcher.waiting.append(then)
    watcher.look()


class _Watcher:
    """Notices when pyopencl imports its own parts. It finds nothing, and changes no loader.

    A finder that comes before it hides those imports from `find_spec`, but not from `path_hook`.
    Python asks both: https://docs.python.org/3/reference/import.html#import-hooks
    """

    def __init__(self) -> None:
        self.waiting: list[Callable[[Any], None]] = []
        self._lock, self._is_telling = _thread.RLock(), False
        self._watched: type | None = None

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        self.look()

    def path_hook(self, path: str) -> "Any":
        self.look()
        raise ImportError

    def look(self) -> None:
        module: Any = sys.modules.get("pyopencl")
        if not self.waiting or not issubclass(type(module), _ModuleType):  # as a test's mock isn't
            return
        if _is_whole(module):
            self._tell(module)
        elif type(module) is _ModuleType:
            watcher = self

            class Watched(_ModuleType):  # type: ignore[misc,valid-type]
                """Runs the callbacks at the first use of the module after its import."""

                def __getattribute__(self, name: str) -> object:
                    if _is_whole(self):
                        watcher._tell(self)
                    return _ModuleType.__getattribute__(self, name)

            module.__class__ = self._watched = Watched
        elif type(module) is not self._watched and sys.getprofile() is None:
            self._tell_on_return(module)

    def _tell_on_return(self, module: "Any") -> None:
        """Run the callbacks when a lazy module's code returns, if this thread is running it.

        Since Python 3.12.3, LazyLoader keeps its own class on the module until then:
        https://github.com/python/cpython/blob/3.13/Lib/importlib/util.py
        """
        body = _running_body(module, sys._getframe())

        def profile(frame: object, event: str, argument: object) -> None:
            if frame is body and event == "return":
                sys.setprofile(None)
                if _has_pyopencls_names(module):
                    self._tell(module)

        if body:
            sys.setprofile(profile)

    def _tell(self, module: "Any") -> None:
        with self._lock:  # another thread's first use waits here
            if self._is_telling:  # the callbacks use pyopencl too
                return
            waiting, self.waiting, self._is_telling = self.waiting, [], True
            try:
                for then in waiting:
                    then(module)
            finally:
                self._is_telling = False
                if type(module) is self._watched:
                    module.__class__ = _ModuleType


def _is_whole(module: object) -> bool:
    """Say whether this is the real pyopencl, and its import has ended."""
    # The stacks tell, as a lazy import never marks the module's spec as initialising.
    return _has_pyopencls_names(module) and not any(
        _running_body(module, frame) for frame in sys._current_frames().values()
    )


def _has_pyopencls_names(module: object) -> bool:
    return {"Program", "_cl"}.issubset(_namespace(module))


def _running_body(module: object, frame: "Any") -> "Any":
    """Return the frame of the module's top-level code, if that is `frame` or led to it."""
    namespace = _namespace(module)
    while frame and not (frame.f_globals is namespace and frame.f_code.co_name == "<module>"):
        frame = frame.f_back
    return frame


def _namespace(module: object) -> "Any":
    return _ModuleType.__getattribute__(module, "__dict__")  # `vars` would load a lazy module
