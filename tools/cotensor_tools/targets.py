"""Each target's tools."""

from cotensor_tools.hardware.toolchain import HardwareToolchain
from cotensor_tools.kernels import KERNEL_TOOLCHAINS
from cotensor_tools.worker import Toolchain

TOOLCHAINS: dict[str, Toolchain] = {**KERNEL_TOOLCHAINS, "accelerator": HardwareToolchain()}
"""In order of preference: the default target is the first whose hardware is present."""
