"""Makes one real device of a recorded process answer pyopencl's queries as a device profile says.

This replaces functions, methods and properties that pyopencl defines, or attaches to its
classes as it is imported: https://github.com/inducer/pyopencl/blob/59d89515f87e/pyopencl/__init__.py
"""

from __future__ import annotations

import json
import os
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pyopencl as cl

from ...runtime import drivers
from ...runtime.drivers.pocl.archive import MAGIC
from . import events, hooks

_NVIDIA_OR_INTEL_OPTION = rb"-(cl-nv|cl-intel|ze)-\S+( +(\d+|sm_\d+)\b)?"
_AMD_OPTION = (
    rb"-(O[0-5]?|W[fbh],\S+|save-temps\S*|legacy|force-wave-size-32|force-wgp-mode"
    rb"|code-object-version=\d+|f(no-)?(bin-\S+|fast-fmaf?|image-support|alias))(?!\S)"
)
_VENDOR_OPTION = re.compile(rb"(?<!\S)(%s|%s)" % (_NVIDIA_OR_INTEL_OPTION, _AMD_OPTION))

_module: Any = cl  # for the assignments that pyopencl's type hints forbid


def install(path: str, folder: str) -> None:
    """Emulate the GPU that the file at `path` describes, and report to the events in `folder`."""
    profile, attempt = json.loads(Path(path).read_text(encoding="ascii"))
    emulation = _Emulation(profile, attempt, folder)
    make_context = _module.Context.__init__

    def context(
        self: object, devices: Any = None, properties: Any = None, dev_type: Any = None, **more: Any
    ) -> None:
        if devices is None:
            devices = emulation.devices(cl.device_type.DEFAULT if dev_type is None else dev_type)
            if not devices:
                code = cl.status_code.DEVICE_NOT_FOUND
                raise _error("clCreateContextFromType", code, "no device of that type")
        make_context(self, devices, properties, **more)

    def get_platforms() -> list[cl.Platform]:
        return [device.platform for device in emulation.devices()]

    def get_devices(self: object, device_type: int = cl.device_type.ALL) -> list[cl.Device]:
        return emulation.devices(device_type)

    _module.get_platforms = _module._cl.get_platforms = get_platforms
    _module.Platform.get_devices = get_devices
    _module.Context.__init__ = context
    _module.Context = _proxy_for(_module.Context)

    # These variables may name a platform that is no longer shown, and may also be set later.
    for name in ("PYOPENCL_CTX", "PYOPENCL_TEST"):
        if os.environ.get(name):
            os.environ[name] = "0"
    if hasattr(cl, "choose_devices"):  # an old pyopencl lacks it
        choose = _module.choose_devices
        _module.choose_devices = lambda interactive=None, answers=None: choose(
            interactive, answers or ["0"]
        )


class _Host(NamedTuple):
    """Describes a real device that can run the GPU's kernels."""

    device: cl.Device
    is_pocl: bool = False
    method: str = ""  # how PoCL is to compile work-groups, if not in its usual way

    @property
    def name(self) -> str:
        name = "PoCL" if self.is_pocl else self.device.platform.name
        method = f" with POCL_WORK_GROUP_METHOD={self.method}" if self.method else ""
        return f"{name} {self.device.driver_version}{method}"


def _hosts(devices: Sequence[cl.Device]) -> list[_Host]:
    """Return the ways to run a GPU's kernels on `devices`, the most promising first."""
    # PoCL is preferred, as its limits are above any GPU's.
    pocls = [one for one in devices if drivers.identify(one)["driver"] == "PoCL"]
    # PoCL 5 crashes as it compiles silx's reductions for a GPU's work-groups, unless it uses the
    # method "cbs", which PoCL has had since 4.0: https://github.com/pocl/pocl/pull/1169
    pocls.sort(key=lambda device: device.driver_version.startswith("5."))
    with_cbs = [one for one in pocls if not one.driver_version.startswith(("1.", "3."))]
    hosts = [_Host(device, is_pocl=True) for device in pocls]
    hosts += [_Host(device, is_pocl=True, method="cbs") for device in with_cbs]
    hosts += [_Host(device) for device in devices if device not in pocls]
    first_of_each: dict[str, _Host] = {}
    for host in hosts:
        first_of_each.setdefault(host.name, host)
    return list(first_of_each.values())


class _Emulation:
    """Starts when a device is first asked for, since a started driver doesn't survive a fork."""

    def __init__(self, profile: Mapping[str, Any], attempt: int, folder: str) -> None:
        self._profile, self._attempt, self._folder = profile, attempt, folder
        self._lock = threading.Lock()
        self._real_platforms, self._real_devices = cl.get_platforms, cl.Platform.get_devices
        self._devices: list[cl.Device] | None = None

    def devices(self, device_type: int = cl.device_type.ALL) -> list[cl.Device]:
        with self._lock:
            if self._devices is None:
                self._devices = self._start()
        is_of_type = device_type & (self._profile["device"]["TYPE"] | cl.device_type.DEFAULT)
        return list(self._devices) if is_of_type else []

    def _start(self) -> list[cl.Device]:
        """Choose the real device, make it look like the GPU, and return it in a list."""
        found = []
        for platform in self._real_platforms():
            with suppress(cl.Error):  # it is broken or empty
                found += self._real_devices(platform)
        hosts = _hosts(found)
        if not hosts:
            return []
        host = hosts[min(self._attempt, len(hosts) - 1)]
        events.write(self._folder, host=host.name, has_fallback=host is not hosts[-1])
        if host.method:
            os.environ["POCL_WORK_GROUP_METHOD"] = host.method
        drivers.prepare(host.device)  # while it can still be recognised

        _answer_as(cl.Platform, cl.platform_info, self._profile["platform"])
        _answer_as(cl.Device, cl.device_info, self._profile["device"])
        _answer_for_kernels(self._profile["kernel"])
        _protect_the_driver(host.is_pocl)
        if host.is_pocl:
            # Every GPU has this format, and libraries try it to learn whether images work. PoCL
            # has only R, which gives the same in the first channel.
            _module.channel_order.INTENSITY = cl.channel_order.R
        return [host.device]


def _proxy_for(real: Any) -> Any:
    """Return a class that acts as `real`, but calls its replaced `__init__`.

    nanobind calls the original one: https://github.com/wjakob/nanobind/issues/750
    """

    class Forwarding(type):
        def __new__(
            cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any], **more: Any
        ) -> Any:
            if not bases:
                return super().__new__(cls, name, bases, namespace)
            # A subclass of the proxy derives from the real class.
            bases = tuple(real if isinstance(one, cls) else one for one in bases)
            return type(real)(name, bases, namespace, **more)

        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            made = real.__new__(real)
            made.__init__(*args, **kwargs)
            return made

        def __getattr__(cls, name: str) -> Any:
            return getattr(real, name)

        def __setattr__(cls, name: str, value: object) -> None:
            setattr(real, name, value)

        def __instancecheck__(cls, thing: object) -> bool:
            return isinstance(thing, real)

        def __subclasscheck__(cls, kind: type) -> bool:
            return kind is cls or issubclass(kind, real)

    return Forwarding(real.__name__, (), {"__init__": real.__init__, "__module__": real.__module__})


def _answer_as(kind: Any, queries: type, described: Mapping[str, Any]) -> None:
    """Replace `get_info`, and the properties, which are bound to the old one."""
    known = [name for name in described if hasattr(queries, name)]
    answers = {getattr(queries, name): described[name] for name in known}
    ask = kind.get_info

    def get_info(self: object, param: int) -> object:
        if param not in answers:
            return ask(self, param)
        answer = answers[param]
        if isinstance(answer, list):
            return [cl._cl.NameVersion(**one) if isinstance(one, dict) else one for one in answer]
        return answer

    def as_property(param: int) -> Callable[[object], object]:
        return lambda self: get_info(self, param)

    kind.get_info = get_info
    for name in known:
        setattr(kind, name.lower(), property(as_property(getattr(queries, name))))


def _answer_for_kernels(described: Mapping[str, int]) -> None:
    kind: Any = cl.Kernel
    answers = {getattr(cl.kernel_work_group_info, name): one for name, one in described.items()}
    ask = kind.get_work_group_info
    kind.get_work_group_info = lambda self, param, device: (
        answers.get(param) or ask(self, param, device)
    )


def _protect_the_driver(is_pocl: bool) -> None:
    """Keep the GPU's options and binaries from the real driver, which would refuse or crash."""

    def check(binaries: Sequence[bytes]) -> None:
        if is_pocl and not all(bytes(binary).startswith(MAGIC) for binary in binaries):
            code = cl.status_code.INVALID_BINARY
            raise _error("clCreateProgramWithBinary", code, "the GPU is only emulated")

    hooks.before_loading_binaries(check)
    kind: Any = cl.Program
    process = kind._process_build_options

    def without_vendor_options(*args: Any, **kwargs: Any) -> tuple[bytes, Any]:
        options, folders = process(*args, **kwargs)
        return _VENDOR_OPTION.sub(b"", options), folders

    kind._process_build_options = staticmethod(without_vendor_options)


def _error(routine: str, code: int, message: str) -> Exception:
    record = _module._cl._ErrorRecord(msg=message, code=code, routine=routine)
    error: Exception = _module.RuntimeError(record)
    return error
