"""Compiles foreign kernels. Each must be a function of its arguments alone, so that what was tested is all there is."""

import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from cotensor_tools.compilers import Binary, SourceError, cc, nvrtc
from cotensor_tools.compilers.confined import run_confined
from cotensor_tools.compilers.elf import Elf, read_elf
from cotensor_world.device import Device, Gpu

C_HEADERS = (
    *("float.h", "limits.h", "math.h", "stdalign.h", "stdatomic.h", "stdbool.h", "stddef.h", "stdint.h"),
    *("stdlib.h", "string.h", "stdio.h", "inttypes.h", "tgmath.h", "alloca.h", "omp.h", "arm_neon.h", "arm_sve.h"),
    *(f"{name}intrin.h" for name in ("imm", "x86", "xmm", "emm", "smm")),
)
CUDA_HEADERS = ("cuda_bf16.h", "cuda_fp16.h", "cuda_fp8.h", "cuda_pipeline.h", "math_constants.h")
_MATHS = (
    "a?(sin|cos|tan)h?|sincos|atan2|exp(2|10|m1)?|log(2|10|1p|b)?|ilogb|pow|sqrt|cbrt|hypot|erfc?|[lt]gamma|fabs|fma|"
    "fmax|fmin|fdim|fmod|remainder|floor|ceil|trunc|l{0,2}(round|rint)|roundeven|nearbyint|ldexp|frexp|modf|scalbn|"
    "copysign|nextafter|nan"
)
_CALLABLE = re.compile(
    rf"(_ZGV[a-zA-Z0-9]+_)?({_MATHS})[fl]?|l{{0,2}}abs|(__)?mem(cpy|move|set|cmp)(_chk)?|malloc|calloc|realloc|free|aligned_alloc|"
    r"posix_memalign|qsort|__stack_chk_(fail|guard)|omp_get_(thread_num|num_threads|max_threads|num_procs)|"
    # Not those that leave threads at work when the kernel has returned, and its time has been taken.
    r"omp_in_parallel|omp_(init|destroy|set|unset|test)_lock|GOMP_(?!parallel\w*_start|target|offload)\w+|__kmpc_\w+"
)
_LINKERS_OWN = re.compile(r"\.(dynamic|got(\.plt)?|data\.rel\.ro|relro_padding)")
_VARIABLE = re.compile(r"(?:\.comm\s+|\.(?:data|bss)\n(?:\s+\..*\n)*)([A-Za-z_]\w*)")
_MATHS_TABLES = "__cudart_"
# Each of these could read a file, or spell a directive that does.
_ASSEMBLERS_OWN = re.compile(r"\.\s*(inc(bin|lude)|(alt)?macro|ire?pc?|rept?|mri)\b", re.IGNORECASE)


def _require_pure(calls: Sequence[str], state: Sequence[str], constants: str) -> None:
    if calls:
        threads = ". Choose its threads with a num_threads clause" * ("omp_set_num_threads" in calls)
        raise SourceError(f"it calls {', '.join(sorted(calls)[:8])}. A kernel may only compute{threads}")
    if ".init_array" in state:
        raise SourceError(
            "it has code that runs as it is loaded and can keep state, as __builtin_cpu_supports, target_clones and "
            "constructors do. Remove that: it is built for this processor, so ask with #ifdef __AVX2__ and the like"
        )
    if state:
        raise SourceError(
            f"it can keep state between launches, in {', '.join(state[:8])}, so no test of one would say anything "
            f"of the next. Remove its static and global variables: use scratch, or {constants} for fixed values"
        )


def _offering(entry: str, content: bytes, remedy: str) -> Elf:
    if entry not in (elf := read_elf(content)).defined:
        raise SourceError(f"the binary offers no function {entry}. {remedy}")
    return elf


def compile_c(source: str, entry: str, device: Device) -> Binary:
    with tempfile.TemporaryDirectory(prefix="cotensor-") as folder:
        Path(folder, "whole.c").write_text(source)
        strict = ("-Werror=implicit-function-declaration", "-Werror=int-conversion", "-fno-common")
        run_confined([*cc.command(), *strict, "-S", "whole.c", "-o", "kernel.s"], folder)
        assembly = Path(folder, "kernel.s").read_text(errors="replace")
        if found := _ASSEMBLERS_OWN.search(assembly):
            raise SourceError(f"its assembly has {found[0]}, and a foreign kernel can read no other file. Remove it")
        linking = ("-nostartfiles", "-x", "assembler", "kernel.s", "-o", "kernel.so", "-lm")
        run_confined([*cc.command(), *linking], folder)
        content = Path(folder, "kernel.so").read_bytes()
    elf = _offering(entry, content, "Do not make it static")
    state = [
        part.name for part in elf.sections if part.writable and part.size and not _LINKERS_OWN.fullmatch(part.name)
    ]
    named = state and (_VARIABLE.findall(assembly) or state)
    _require_pure([name for name in elf.needed if not _CALLABLE.fullmatch(name)], named, "static const")
    return Binary(content)


def compile_cuda(source: str, entry: str, device: Device) -> Binary:
    assert isinstance(device, Gpu)
    headers = [nvrtc.header_folder()] if "#include <" in source else []
    with tempfile.TemporaryDirectory(prefix="cotensor-") as folder:
        Path(folder, "kernel.cu").write_text(source)
        run_confined([sys.executable, "-P", "-m", nvrtc.__name__, str(device.capability), *headers], folder)
        cubin, assembly = (Path(folder, f"kernel.{suffix}").read_bytes() for suffix in ("cubin", "ptx"))
        binary = nvrtc.with_resources(cubin, Path(folder, "log").read_text(), assembly)
    ptx = re.sub("//.*", "", assembly.decode(errors="replace"))
    elf = _offering(entry, binary.content, 'Declare it extern "C" __global__')
    # A cubin has a global even for a constant that was folded away, and only the PTX shows that nothing uses it.
    state = [
        name
        for name, section in elf.variables.items()
        if elf.sections[section].name.startswith(".nv.global") and not name.startswith(_MATHS_TABLES)
        if len(re.findall(rf"(?<![\w.%$]){re.escape(name)}(?![\w$.])", ptx)) != 1
    ]
    _require_pure([name for name in elf.needed if not name.startswith((".nv.", "__U"))], state, "__constant__")
    return binary
