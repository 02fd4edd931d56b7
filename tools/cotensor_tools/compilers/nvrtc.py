"""CUDA C++ to a cubin, with NVRTC. This needs no GPU."""

import re
from functools import cache
from typing import Any

from cotensor_tools.compilers import Binary, CompileError
from cotensor_world.device import Device, Gpu
from cotensor_world.errors import UnavailableError
from cotensor_world.records import KernelResources


@cache
def _library() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError, OSError) as error:
        remedy = "Install Cotensor with its cuda extra, or use --target cpu"
        raise UnavailableError(f"NVRTC, the CUDA compiler, is not installed ({error})", remedy) from None
    return nvrtc


@cache
def version() -> str:
    _, major, minor = _library().nvrtcVersion()
    return f"NVRTC {major}.{minor}"


def compile_cuda(source: str, device: Device) -> Binary:
    assert isinstance(device, Gpu)
    nvrtc = _library()
    options = [
        f"--gpu-architecture=sm_{device.capability}{'a' * (device.capability == 90)}",  # for wgmma
        "--std=c++17",
        "--ptxas-options=-v",
        "--diag-suppress=177,550",
        "--device-as-default-execution-space",
    ]
    # A compilation served from the driver's cache would report no registers.
    options += ["--minimal", "--no-cache"]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        report = log.decode(errors="replace").rstrip("\0")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise CompileError(report or status.name)
        cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    registers = max(map(int, re.findall(r"Used (\d+) registers", report)), default=0)
    spilled = sum(map(int, re.findall(r"(\d+) bytes spill stores", report)))
    return Binary(bytes(cubin), KernelResources(registers=registers, spill_bytes=spilled))
