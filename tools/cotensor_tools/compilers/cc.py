"""C to a shared library for this processor, with the system's compiler."""

import subprocess
import tempfile
from functools import cache
from pathlib import Path

from cotensor_tools.compilers import Binary, CompileError, find_compiler
from cotensor_world.device import Device

TIMEOUT_SECONDS = 120
# Nothing here lets the compiler reorder arithmetic or assume that there is no NaN.
_FLAGS = (
    "-x",
    "c",
    "-std=gnu11",
    "-O2",
    "-fPIC",
    "-shared",
    "-s",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-ffp-contract=fast",
)
_WANTED = (
    ("-march=native", "-mcpu=native"),
    ("-fopenmp", "-fopenmp-simd"),
    ("-mprefer-vector-width=512",),
    ("-fpeel-loops",),
)


def _run(compiler: list[str], source: str) -> bytes:
    with tempfile.TemporaryDirectory(prefix="cotensor-") as folder:
        library = Path(folder, "kernel.so")
        arguments = [*compiler, "-", "-o", str(library), "-lm"]
        try:
            done = subprocess.run(
                arguments, input=source, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, process_group=0
            )
        except subprocess.TimeoutExpired:
            raise CompileError(f"the compiler did not finish in {TIMEOUT_SECONDS} s") from None
        if done.returncode:
            raise CompileError(done.stderr)
        return library.read_bytes()


@cache
def _compiler() -> list[str]:
    return find_compiler("C", "CC", ("cc", "gcc", "clang", "c++"), "gcc or clang")


@cache
def command() -> list[str]:
    """The compiler, with the first flag that it accepts from each group of `_WANTED`."""

    def accepts(flags: list[str]) -> bool:
        try:
            _run([*_compiler(), *_FLAGS, "-Werror", *flags], "void probe(void) {\n#pragma omp parallel\n;}")
        except CompileError:
            return False
        return True

    if not accepts(flags := [group[0] for group in _WANTED]):
        flags = [flag for group in _WANTED for flag in [flag for flag in group if accepts([flag])][:1]]
    return [*_compiler(), *_FLAGS, *flags]


def options() -> list[str]:
    return command()[len(_compiler()) :]


@cache
def version() -> str:
    """With any flags that `CC` carries, since they change what it builds."""
    program, *flags = _compiler()
    printed = subprocess.run([program, *flags, "--version"], capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    return " ".join([printed.stdout.partition("\n")[0] or program, *flags])


def compile_c(source: str, device: Device) -> Binary:
    return Binary(_run(command(), source))
