"""Hands a driver the binary that was made for it, and builds from source in every other case."""

from __future__ import annotations

import logging
import os
import sys
import warnings
import weakref
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from .api import ORIGIN, Origin
from .errors import BundleError, DamagedBinaryWarning, Error, MissError, SourceError, UsageError
from .identity import abilities, identify
from .manifest import Bundle, Variant

if TYPE_CHECKING:
    import pyopencl as cl

    from .api import Options
    from .manifest import Binary

log = logging.getLogger("clkernels")
T = TypeVar("T")

# Drivers add these to a build's options out of pyopencl's sight, so no key can account for them.
DRIVER_OPTIONS = (
    "POCL_EXTRA_BUILD_FLAGS",
    "OCLGRIND_BUILD_OPTIONS",
    "AMD_OCL_BUILD_OPTIONS",
    "AMD_OCL_BUILD_OPTIONS_APPEND",
)
_TIERS = {"cubin": "cubin", "ptx": "PTX"}


class Miss(Exception):
    """No binary can be used. The text says why."""


def mode() -> str:
    value = os.environ.get("CLKERNELS_LOAD", "").strip().lower() or "auto"
    if value not in ("auto", "source", "binary"):
        raise UsageError(f'CLKERNELS_LOAD is "{value}"; it must be auto, source or binary')
    return value


def check_environment() -> None:
    """Raise Miss if a variable rules out every binary."""
    if mode() == "source":
        raise Miss("CLKERNELS_LOAD is source")
    for variable in DRIVER_OPTIONS:
        if os.environ.get(variable):
            raise Miss(f"{variable} adds options that its binaries were not built with")


def shared(name: str) -> list[Any]:
    """A list that all copies of the runtime in this process share, whatever their version."""
    found: list[Any] = vars(sys.modules["pyopencl"]).setdefault(f"_clkernels_{name}", [])
    return found


def default_context() -> cl.Context:
    try:
        import pyopencl as cl
    except ImportError as error:
        raise Error(f"OpenCL programs need pyopencl ({error}). Run: pip install pyopencl") from error
    try:
        if not os.environ.get("PYOPENCL_CTX"):
            for platform in cl.get_platforms():
                try:
                    return cl.Context([platform.get_devices()[0]])
                except (cl.Error, IndexError):
                    continue  # pyopencl's own choice would stop at a platform that is broken or empty
        return cl.create_some_context(interactive=False)
    except (cl.Error, RuntimeError) as error:
        raise Error(
            f"no OpenCL device is available ({error}). Install a driver (for a CPU: pip install "
            "pocl-binary-distribution) and check PYOPENCL_CTX. PoCL also hides its devices when it can't write "
            "its cache folder: then set XDG_CACHE_HOME or POCL_CACHE_DIR to a writable one."
        ) from error


class Loader:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self._warned: set[str] = set()
        self._stems: set[str] | None = None

    def program(self, variant: Variant, context: cl.Context) -> cl.Program:
        return self._obtain(
            variant.label,
            context,
            lambda: self.variant_key(variant, map(abilities, context.devices)),
            lambda: self.bundle.source(variant),
            variant.options,
        )

    def build(self, context: cl.Context, source: str | bytes, options: Options) -> cl.Program:
        return self._obtain("a program", context, lambda: self.text_key(source, options), lambda: source, options)

    def _obtain(
        self,
        label: str,
        context: cl.Context,
        key: Callable[[], str],
        source: Callable[[], str | bytes],
        options: Options,
    ) -> cl.Program:
        import pyopencl as cl

        def from_binaries(binaries: list[bytes]) -> cl.Program:
            # PoCL keeps argument info only if it is given the options again.
            return _built(cl.Program(context, context.devices, binaries), options)

        try:
            program, origin = self.load(key, context, from_binaries)
        except Miss as miss:
            if mode() == "binary":
                raise MissError(f"no binary for {label}, and CLKERNELS_LOAD is binary: {miss}") from None
            log.info("building %s from source: %s", label, miss)
            program, origin = _built(cl.Program(context, source()), options), Origin(str(miss))
            if (intercepted := vars(program).get(ORIGIN)) and intercepted.tier:
                return program  # another package's bundle had it
        else:
            _rebuild_from_source(program, context, source)
            for observer in shared("observers"):
                observer(program, source(), options)
        vars(program)[ORIGIN] = origin
        return program

    def variant_key(self, variant: Variant, able: Iterable[Collection[str]]) -> str:
        """The key of a declared program. `able` has the abilities of each device."""
        if variant.key is None:
            raise Miss(f"the bundle has no variant {variant.label}")
        for present in able if variant.entry["requires"] else ():
            if lacking := [need for need in variant.entry["requires"] if need not in present]:
                raise Miss(f"it requires {', '.join(lacking)}, which the device lacks")
        if os.environ.get("PYOPENCL_BUILD_OPTIONS", "").strip():
            raise Miss("PYOPENCL_BUILD_OPTIONS adds options that its binaries were not built with")
        if getattr(sys.modules.get("pyopencl"), "_DEFAULT_BUILD_OPTIONS", None):
            raise Miss("pyopencl's default options were changed")
        if self.bundle.live_root():
            from .text.keys import text_key

            if text_key(self.bundle.source(variant), variant.options) != variant.key:
                raise Miss("its files have changed since the bundle was built; `clkernels build` renews it")
        return variant.key

    def text_key(self, source: str | bytes, options: Options) -> str:
        """The key under which the bundle knows this text."""
        from .text.directives import as_text
        from .text.keys import STEM_DIGITS, TEXT_DIGITS, text_key, tree_key
        from .text.options import options_in_force
        from .text.tree import TEXT, DiskTree

        bundle = self.bundle
        if self._stems is None:
            known = (*bundle.binaries, *bundle.aliases)
            self._stems = {key[:digits] for key in known for digits in (TEXT_DIGITS, STEM_DIGITS)}
        try:
            text, (flags, folders) = as_text(source, TEXT), options_in_force(options)
            key = text_key(text, flags)
            if key[:TEXT_DIGITS] not in self._stems:
                raise Miss("the bundle has no program with this text")
            if key[:STEM_DIGITS] not in self._stems:
                raise Miss("the bundle has this text, but with other options (PYOPENCL_BUILD_OPTIONS counts too)")
            key = tree_key(DiskTree.of_text(text, folders), flags)
        except SourceError as error:
            raise Miss(str(error)) from None
        key = bundle.aliases.get(key, key)
        if key not in bundle.binaries:
            raise Miss("the bundle has this text, but a header that it includes differs")
        return key

    def load(
        self, find_key: Callable[[], str], context: cl.Context, make: Callable[[list[bytes]], T]
    ) -> tuple[T, Origin]:
        """Call `make` with a binary for each device, trying the best first. Raises Miss if none will do."""
        import pyopencl as cl

        check_environment()
        key = find_key()
        choices = []
        for device in context.devices:
            fitting, reason = self.bundle.match(key, identify(device))
            if not fitting:
                raise Miss(f"no binary fits {device.name}: {reason}")
            choices.append(fitting)
        setbacks: list[str] = []
        for attempt in range(max(map(len, choices))):
            chosen = [fitting[min(attempt, len(fitting) - 1)] for fitting in choices]
            try:
                made = make([self.bundle.content(binary, quick=True) for binary in chosen])
            except BundleError as error:
                self._warn_once(str(error))
                setbacks.append(str(error))
            except cl.Error as error:
                setbacks.append(f"the driver refused the {_kind(chosen[0])} ({str(error).splitlines()[0]})")
            else:
                return made, self._origin(chosen, setbacks)
        raise Miss("; ".join(setbacks))

    def _origin(self, chosen: Sequence[Binary], setbacks: Sequence[str]) -> Origin:
        used = (f"the {_kind(one)} built for {self.bundle.devices[one['device']].get('name')}" for one in chosen)
        reason = "; ".join([f"loaded {' and '.join(dict.fromkeys(used))}", *setbacks])
        log.debug("%s", reason)
        return Origin(reason, chosen[0]["tier"])

    def _warn_once(self, damage: str) -> None:
        if damage not in self._warned:
            self._warned.add(damage)
            warnings.warn(f"{damage} Until then its program starts more slowly.", DamagedBinaryWarning, 5)


def _built(program: cl.Program, options: Options) -> cl.Program:
    program.build(options or [])
    return program


def _rebuild_from_source(program: cl.Program, context: cl.Context, source: Callable[[], str | bytes]) -> None:
    """A driver ignores new options for a binary. So, should the caller build `program` again, start from its text."""
    kind, reference = type(program), weakref.ref(program)  # a cycle would keep the context alive

    def build(*args: Any, **kwargs: Any) -> Any:
        again = reference() or kind.__new__(kind)
        vars(again).clear()
        kind.__init__(again, context, source())
        return again.build(*args, **kwargs)

    vars(program)["build"] = build


def _kind(binary: Binary) -> str:
    return _TIERS.get(binary["tier"], "binary")
