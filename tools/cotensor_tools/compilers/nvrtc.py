"""CUDA C++ to a cubin, with NVRTC. This needs no GPU.

As `python -m`, given a capability and folders of headers, it compiles the folder's kernel.cu.
"""

import re
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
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


def header_folder() -> str:
    from cuda.pathfinder import find_nvidia_header_directory

    if folder := find_nvidia_header_directory("cudart"):
        return str(folder)
    raise CompileError("CUDA's headers are not installed. Install Cotensor with its cuda extra")


def options_for(capability: int, headers: Sequence[str] = ()) -> list[str]:
    options = [
        f"--gpu-architecture=sm_{capability}{'a' * (capability == 90)}",  # for wgmma
        "--std=c++17",
        "--ptxas-options=-v",
        "--diag-suppress=177,550",
        "--device-as-default-execution-space",
    ]
    # A compilation served from the driver's cache would report no registers.
    return [*options, "--no-cache", *([f"--include-path={folder}" for folder in headers] or ["--minimal"])]


def compile_cuda(source: str, device: Device) -> Binary:
    assert isinstance(device, Gpu)
    return with_resources(*_compile(source, device.capability))


def _compile(source: str, capability: int, headers: Sequence[str] = ()) -> tuple[bytes, str, bytes]:
    """The cubin, the compiler's report, and the PTX."""
    nvrtc = _library()
    options = options_for(capability, headers)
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
        ptx = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
        nvrtc.nvrtcGetPTX(program, ptx)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    return bytes(cubin), report, bytes(ptx)


def with_resources(cubin: bytes, report: str, ptx: bytes) -> Binary:
    registers = max(map(int, re.findall(r"Used (\d+) registers", report)), default=0)
    spilled = sum(map(int, re.findall(r"(\d+) bytes spill stores", report)))
    return Binary(cubin, KernelResources(registers=registers, spill_bytes=spilled), ptx)


if __name__ == "__main__":
    try:
        made, printed, assembly = _compile(Path("kernel.cu").read_text(), int(sys.argv[1]), sys.argv[2:])
    except CompileError as refusal:
        sys.exit(str(refusal))
    Path("kernel.cubin").write_bytes(made)
    Path("kernel.ptx").write_bytes(assembly)
    print(printed)
