"""The physical devices of this machine, under names that every process on it agrees on."""

import ctypes
import os
import socket
from dataclasses import dataclass, field
from pathlib import Path

from cotensor_world.errors import UnavailableError
from cotensor_world.values import digest

_VISIBLE = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Unit:
    name: str
    environment: dict[str, str] = field(default_factory=dict)
    """Makes it the only one of its kind that a new process sees."""


def processors() -> list[Unit]:
    """One, as cores share their memory. Containers on one machine share its boot id."""
    try:
        machine = Path("/proc/sys/kernel/random/boot_id").read_text()
    except OSError:
        machine = socket.gethostname()
    return [Unit(f"cpu-{digest(machine)[:16]}")]


def gpus() -> list[Unit]:
    """The visible ones, of which there is at least one. This starts no context."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise UnavailableError(
            "there is no NVIDIA driver, so no GPU", "Run this on a machine with a GPU, or use --target cpu"
        ) from None
    count = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) or not count.value:
        raise UnavailableError(
            "the NVIDIA driver shows no GPU", f"Check nvidia-smi and {_VISIBLE}, or use --target cpu"
        )
    listed = os.environ[_VISIBLE].split(",") if _VISIBLE in os.environ else map(str, range(count.value))
    found = []
    for ordinal, selector in zip(range(count.value), listed, strict=False):
        device, uuid = ctypes.c_int(), ctypes.create_string_buffer(16)
        driver.cuDeviceGet(ctypes.byref(device), ordinal)
        driver.cuDeviceGetUuid_v2(uuid, device)
        found.append(Unit(f"gpu-{uuid.raw.hex()}", {_VISIBLE: selector.strip()}))
    return found
