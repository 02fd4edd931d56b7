"""Compilers, each a function from source to a binary: `nvrtc` for CUDA C++ and `cc` for C."""

from dataclasses import dataclass

from cotensor_world.records import KernelResources


class CompileError(Exception):
    """The compiler refused the source. The message is what it printed."""


@dataclass(frozen=True)
class Binary:
    content: bytes
    resources: KernelResources | None = None
