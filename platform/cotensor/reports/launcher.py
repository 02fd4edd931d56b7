"""Runs a design that Cotensor admitted. It needs PyTorch and a C compiler, and for a GPU NVRTC, but not Cotensor.

The first call builds the kernels in this folder, and `design.h`, which guards each call, picks a variant for its shape
and launches it. Nothing is searched or tuned.
"""

import base64
import ctypes
import os
import shlex
import subprocess
import tempfile
import threading
import zlib
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

_ALIGNMENT = 16
_BUILDING = threading.Lock()


class Parameter(NamedTuple):
    position: int
    """Among the definition's inputs, then its outputs, and then the constants."""
    dtype: Any
    copied_to: int | None = None
    """The argument that is to hold what the design leaves in this one."""


def constant(text: str, dtype: Any, shape: list[int]) -> Any:
    return torch.frombuffer(bytearray(base64.b64decode(text)), dtype=dtype).view(shape)


def _cc(*arguments: str) -> None:
    done = subprocess.run([*shlex.split(os.environ.get("CC") or "cc"), *arguments], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"the C compiler failed:\n{done.stderr}")


def _compile_c(source: Path, options: Sequence[str], binary: Path) -> None:
    _cc(*options, str(source), "-o", str(binary), "-lm")


def _compile_cuda(source: Path, options: Sequence[str], binary: Path) -> None:
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(source.read_bytes(), b"kernel.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            nvrtc.nvrtcGetProgramLog(program, log := bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1]))
            raise RuntimeError(f"NVRTC failed:\n{log.decode(errors='replace')}")
        nvrtc.nvrtcGetCUBIN(program, cubin := bytearray(nvrtc.nvrtcGetCUBINSize(program)[1]))
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    binary.write_bytes(cubin)


def _cuda_headers() -> str:
    from cuda.pathfinder import find_nvidia_header_directory

    return str(
        find_nvidia_header_directory("cudart") or Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include")
    )


@dataclass
class Design:
    folder: Path
    on_gpu: bool
    kernels: Sequence[str]
    options: Sequence[str]
    parameters: Sequence[Parameter]
    """The inputs and outputs of the C function, in its order."""
    constants: Sequence[Any]
    sizes: Callable[..., tuple[Sequence[int], Sequence[list[int] | None]]]
    """From a call's arguments, the dimensions, and the shape that each parameter must have; None for a scalar."""

    def __post_init__(self) -> None:
        self._opened: dict[Any, tuple[Any, ctypes.c_void_p, list[Any]]] = {}

    def build(self, into: Path) -> Path:
        """The binaries, and the library that launches them. The header refuses a binary that it was not built for."""
        flags = ["-O2", "-fPIC", "-shared", *([f"-I{_cuda_headers()}"] if self.on_gpu else [])]
        for number, name in enumerate(self.kernels):
            binary = into / f"{Path(name).stem}.bin"
            (_compile_cuda if self.on_gpu else _compile_c)(self.folder / name, self.options, binary)
            flags += [f"-DBYTES_{number}={binary.stat().st_size}", f"-DCRC_{number}={zlib.crc32(binary.read_bytes())}u"]
        _cc(*flags, str(self.folder / "calls.c"), "-o", str(library := into / "calls.so"), "-ldl", "-lm")
        return library

    def _open(self, device: Any) -> tuple[Any, ctypes.c_void_p, list[Any]]:
        with _BUILDING, tempfile.TemporaryDirectory() as folder:
            if device not in self._opened:
                if self.on_gpu:
                    torch.cuda.synchronize(device)  # which makes its context current
                    ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
                library, design = ctypes.CDLL(str(self.build(Path(folder)))), ctypes.c_void_p()
                library.solution_error.restype, library.solution_scratch.restype = ctypes.c_char_p, ctypes.c_longlong
                if status := library.solution_open(ctypes.byref(design), os.fsencode(folder)):
                    raise RuntimeError(f"{library.solution_error(status).decode()} ({status})")
                self._opened[device] = library, design, [value.to(device) for value in self.constants]
        return self._opened[device]

    def __call__(self, *arguments: Any) -> None:
        device = arguments[-1].device
        if device.type != ("cuda" if self.on_gpu else "cpu"):
            raise ValueError(
                f"the tensors are on {device}, and this design is for {'a GPU' if self.on_gpu else 'the cpu'}"
            )
        with torch.cuda.device(device) if self.on_gpu else nullcontext():
            library, design, constants = self._opened.get(device) or self._open(device)
            arguments = (*arguments, *constants)
            dims, shapes = self.sizes(*arguments)
            held = [
                _held(arguments[p.position], p, shape, device) for p, shape in zip(self.parameters, shapes, strict=True)
            ]
            sizes = list(map(ctypes.c_longlong, dims))
            scratch = torch.empty(max(library.solution_scratch(*sizes), 0), dtype=torch.int8, device=device)
            passed = [ctypes.c_void_p(v.data_ptr()) if torch.is_tensor(v) else v for v in (*held, scratch)]
            stream = [ctypes.c_void_p(torch.cuda.current_stream(device).cuda_stream)] if self.on_gpu else []
            if status := library.solution_run(design, *passed, ctypes.c_longlong(scratch.numel()), *sizes, *stream):
                raise (ValueError if status < 0 else RuntimeError)(
                    f"{library.solution_error(status).decode()} ({status})"
                )
            for parameter, value in zip(self.parameters, held, strict=True):
                if parameter.copied_to is not None and value is not arguments[parameter.copied_to]:
                    arguments[parameter.copied_to].copy_(value)


def _held(value: Any, parameter: Parameter, shape: list[int] | None, device: Any) -> Any:
    """A number in C's type, or a dense and aligned tensor."""
    if shape is None:
        return ctypes.c_float(float(value)) if parameter.dtype.is_floating_point else ctypes.c_longlong(int(value))
    if not torch.is_tensor(value) or (value.dtype, list(value.shape), value.device) != (parameter.dtype, shape, device):
        raise ValueError(f"argument {parameter.position + 1} must be {parameter.dtype} of shape {shape} on {device}")
    usable = value.is_contiguous() and value.data_ptr() % _ALIGNMENT == 0
    return value if usable else value.clone(memory_format=torch.contiguous_format)
