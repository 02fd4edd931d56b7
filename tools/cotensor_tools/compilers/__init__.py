"""Compilers, each a function from source to a binary: `nvrtc` for CUDA C++ and `cc` for C.

`foreign` builds source that others wrote, after `screening` it, in `confined` processes.
"""

import os
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass

from cotensor_world.errors import UnavailableError
from cotensor_world.records import KernelResources


class CompileError(Exception):
    """The compiler refused the source. The message is what it printed."""


class SourceError(CompileError):
    """The fault is surely in the source, and not in the machine."""


@dataclass(frozen=True)
class Binary:
    content: bytes
    resources: KernelResources | None = None
    assembly: bytes = b""
    """A cubin's PTX."""


def find_compiler(language: str, variable: str, usual: Sequence[str], packages: str) -> list[str]:
    """The command in the environment's `variable` if it is set, else the first of the `usual` that is installed."""
    named = os.environ.get(variable, "").strip()
    for command in [shlex.split(named)] if named else [[name] for name in usual]:
        if shutil.which(command[0]):
            return command
    raise UnavailableError(
        f"there is no {language} compiler", f"Install {packages}, or name one in the {variable} variable"
    )
