"""Each target's tools."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from cotensor_tools.hardware.toolchain import HardwareToolchain
from cotensor_tools.kernels import KERNEL_TOOLCHAINS
from cotensor_tools.runner.client import Turn
from cotensor_tools.worker import Toolchain
from cotensor_world.errors import UnavailableError

TOOLCHAINS: dict[str, Toolchain] = {**KERNEL_TOOLCHAINS, "accelerator": HardwareToolchain()}
"""In order of preference: the default target is the first whose hardware is present."""


def local_target() -> str:
    for name, toolchain in TOOLCHAINS.items():
        with suppress(UnavailableError):
            toolchain.require_hardware()
            return name
    raise AssertionError("the cpu target needs no hardware")


def turn_on(target: str, hold: Callable[[str], AbstractContextManager[object]]) -> Turn:
    """On the unit that this process uses. `hold` takes a lock by name."""
    return lambda: hold(TOOLCHAINS[target].require_hardware()[0].name)
