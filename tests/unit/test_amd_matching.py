"""Tests which of AMD's devices a binary is given to, and which profiles AMD's targets have."""

import pytest

from setuptools_clkernels.compiler.drivers.amd.targets import Runtime
from setuptools_clkernels.observe import profiles
from setuptools_clkernels.runtime.drivers.amd import AmdGpu
from setuptools_clkernels.runtime.explain import differences
from setuptools_clkernels.settings.targets import PROCESSORS, driver_of_target

OFFLINE = Runtime([], "3581.0 (HSA,LC) [Offline]", [], "", variables={}, python=[])
MI210 = "gfx90a:sramecc+:xnack-"
WINDOWS = {"driver version": "3617.0 (PAL,LC)", "system": "win32"}


def before_0_4(device, **changes):
    """Return the identity that earlier releases stored for a card."""
    return {
        "driver": "AMD Accelerated Parallel Processing",
        "driver version": "3590.0 (HSA1.1,LC)",
        "platform version": "OpenCL 2.1 AMD-APP (3590.0)",
        "device": device,
        "device version": "OpenCL 2.0 ",
        **changes,
    }


def card(device, **changes):
    return before_0_4(device, **{"images": "yes", "system": "linux", **changes})


def target(device):
    return OFFLINE.target(device).identity


def with_driver(version):
    return {"driver version": version, "platform version": f"OpenCL 2.1 AMD-APP ({version})"}


@pytest.mark.parametrize("built", [target, card, before_0_4])
@pytest.mark.parametrize(
    ("built_for", "here", "differing"),
    [
        ("gfx1100", card("gfx1100"), None),
        ("gfx1100", card("gfx1100", **with_driver("3513.0 (HSA1.1,LC)")), "driver version"),
        ("gfx1100", card("gfx1100", **with_driver("3558.0 (HSA1.1,LC)")), None),
        ("gfx1100", card("gfx1100", **with_driver("3662.0 (HSA1.1,LC)")), None),
        ("gfx1100", card("gfx1101"), "device"),
        ("gfx1100", card("gfx1100", **WINDOWS), "driver version"),
        ("gfx1100", card("gfx1100", **with_driver("3188.4 (PAL,HSAIL)")), "driver version"),
        ("gfx1100", card("gfx1100", driver="rusticl"), "driver"),
        ("gfx90a", card("gfx90a:sramecc-:xnack+"), None),
        (MI210, card(MI210), None),
        (MI210, card("gfx90a:sramecc+:xnack+"), "device"),
        (MI210, card("gfx908:sramecc+:xnack-"), "device"),
    ],
)
def test_a_binary_fits_its_processor_under_any_rocm(built, built_for, here, differing):
    reasons = differences(built(built_for), here, "native")
    assert (reasons[0].partition(" is ")[0] if reasons else None) == differing


@pytest.mark.parametrize("built", [target, card])
@pytest.mark.parametrize(("field", "value"), [("images", "no"), ("system", "win32")])
def test_another_system_or_a_runtime_without_images_is_a_miss(built, field, value):
    reasons = differences(built("gfx1100"), card("gfx1100", **{field: value}), "native")
    assert any(reason.startswith(f'{field} is "{value}" here') for reason in reasons)


def test_on_windows_a_binary_fits_only_the_driver_that_made_it():
    here = card("gfx1100", **WINDOWS)
    old = before_0_4("gfx1100", **{"driver version": here["driver version"]})
    assert not differences(here, here, "native")
    assert not differences(old, here, "native")
    assert differences(here, here | with_driver("3640.0 (PAL,LC)"), "native")


def test_code_from_a_card_comes_first_and_code_for_any_mode_last():
    ranks = [
        AmdGpu().preference(built, "native")
        for built in (target("gfx90a"), target(MI210), card(MI210))
    ]
    assert ranks[0] < ranks[1] < ranks[2]


def test_processors_are_targets_and_other_device_names_are_not():
    assert all(map(driver_of_target, ["amd", *PROCESSORS, "gfx906", "gfx90c", "gfx1010"]))
    assert not any(map(driver_of_target, ["gfx803", "gfx11", "gfx11-generic", MI210, "gfx11000"]))


@pytest.mark.parametrize("processor", PROCESSORS)
def test_each_processor_has_one_profile_which_agrees_with_its_target(processor):
    (profile,) = [one for one in profiles.find_all("amd") if processor in one.recorded_as]
    assert profiles.find_all(processor) == [profile]
    wavefront = profile.answers["kernel"]["PREFERRED_WORK_GROUP_SIZE_MULTIPLE"]
    assert wavefront == (64 if processor.startswith("gfx9") else 32)
    assert profile.answers["device"]["IMAGE_SUPPORT"] == (target(processor)["images"] == "yes")


# These are copied from real cards' output. Each profile's "source" says where it is published.
WORK_GROUPS = {"MAX_WORK_GROUP_SIZE": 256, "MAX_WORK_ITEM_SIZES": [1024, 1024, 1024]}
PUBLISHED = {
    "gfx1100": {
        **WORK_GROUPS,
        "VERSION": "OpenCL 2.0 ",
        "MAX_COMPUTE_UNITS": 48,
        "GLOBAL_MEM_SIZE": 25753026560,
        "MAX_MEM_ALLOC_SIZE": 21890072576,
        "MAX_CONSTANT_BUFFER_SIZE": 21890072576,
        "LOCAL_MEM_SIZE": 65536,
        "MAX_PARAMETER_SIZE": 1024,
        "IMAGE_SUPPORT": 1,
        "IMAGE2D_MAX_WIDTH": 16384,
        "IMAGE3D_MAX_DEPTH": 8192,
        "PREFERRED_VECTOR_WIDTH_CHAR": 4,
        "PREFERRED_VECTOR_WIDTH_FLOAT": 1,
    },
    "gfx908": {**WORK_GROUPS, "PREFERRED_VECTOR_WIDTH_CHAR": 4, "PREFERRED_VECTOR_WIDTH_FLOAT": 1},
    "gfx90a": {
        "MAX_COMPUTE_UNITS": 104,
        "GLOBAL_MEM_SIZE": 65520 << 20,
        "LOCAL_MEM_SIZE": 64 << 10,
    },
    "gfx942": {"MAX_COMPUTE_UNITS": 304, "LOCAL_MEM_SIZE": 64 << 10, "IMAGE_SUPPORT": 0},
    "gfx950": {"MAX_COMPUTE_UNITS": 256, "LOCAL_MEM_SIZE": 160 << 10},
}


@pytest.mark.parametrize("processor", PUBLISHED)
def test_a_profile_has_the_published_values_of_a_real_card(processor):
    shipped = profiles.find(processor).answers["device"]
    assert {query: shipped[query] for query in PUBLISHED[processor]} == PUBLISHED[processor]
