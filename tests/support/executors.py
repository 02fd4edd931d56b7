"""Three ways to run a plan on NumPy arrays: as C, as CUDA on a GPU, and as CUDA emulated on the host."""

import ctypes
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np

from cotensor_tools.printing.source import header, parameters
from cotensor_tools.runtime.arrays import HOST, NUMPY
from cotensor_tools.runtime.backend import Planes
from cotensor_tools.runtime.host import HostBackend
from cotensor_tools.runtime.kernel import Kernel
from cotensor_tools.targets import TOOLCHAINS
from cotensor_tools.timing.cpu import describe_cpu
from cotensor_world.dtypes import DType
from cotensor_world.program import Executable
from cotensor_world.targets import TARGETS
from support.builds import compiled, precompiled
from support.regions import plans, read


class Compiled:
    def __init__(self, target):
        self.target, self.toolchain = target, TOOLCHAINS[target]

    @property
    def device(self):
        return real_device(self.target)

    def function(self, plan):
        kernel = Kernel(self.toolchain.backend, [self.toolchain.build(plan, self.device).executable])
        return lambda *arguments: as_tuple(kernel(*arguments))


@cache
def real_device(target):
    if target == "cpu":
        return describe_cpu()
    from cotensor_tools.timing.gpu import GpuRig

    return GpuRig().describe()


@cache
def executables(text, target):
    """A campaign's first variant, and its fallback."""
    executor = Compiled(target)
    planned = plans(read(text, target=target), executor, pins=[{}], fallback=True)
    return [executor.toolchain.build(plan, executor.device).executable for _, plan in planned]


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


_OPTIONS = ["-std=c++17", "-w", "-fPIC", "-fno-strict-aliasing", "-fno-exceptions"]


@cache
def _emulator():
    """The options that give a kernel the emulator's header and its scheduler."""
    here = Path(__file__).parent
    declared, defined = (
        "".join((here / f"{part}_on_host.{suffix}").read_text() for part in ("cuda", "matrix"))
        for suffix in ("h", "cpp")
    )
    declared = declared.replace('#include "cuda_on_host.h"', "").replace("#pragma once", "")
    # A fortified longjmp refuses to change stacks.
    scheduler = compiled(
        defined, [*_OPTIONS, "-O2", "-U_FORTIFY_SOURCE", "-shared", f"-I{here}", "-x", "c++"], declared
    )
    return ["-include", precompiled(declared, _OPTIONS), "-x", "none", scheduler, "-nodefaultlibs", "-lm", "-lgcc"]


class Emulated:
    target, toolchain = "cuda", TOOLCHAINS["cuda"]
    device = TARGETS["cuda"].assumed_device.model_copy(update={"multiprocessors": 2})

    def function(self, plan, edit=lambda source: source):
        source = edit(self.toolchain.print(plan))
        source = source.replace(header("intrinsics.cuh"), "").replace(header("matrix/intrinsics.cuh"), "")
        for launch in plan.program.launches:
            declared = parameters(plan.region.signature, "") + [
                ("const ct::Map &", f"map{n}") for n in range(len(launch.maps))
            ]
            source += (
                f'extern "C" int run_{launch.entry}(long long blocks, const long long *spans, '
                f"{', '.join(' '.join(pair) for pair in declared)}) {{ host::spans = spans; return host::launch("
                f"blocks, {launch.threads}, {launch.cluster}, {launch.shared_bytes}, "
                f"[=] {{ {launch.entry}({', '.join(name for _, name in declared)}); }}); }}\n"
            )
        with tempfile.TemporaryDirectory() as folder:
            command = ["c++", *_OPTIONS, "-shared", "-pipe", "-x", "c++", "-", *_emulator(), "-o", f"{folder}/k.so"]
            subprocess.run(command, input=source, text=True, check=True)
            backend = _EmulatedBackend(ctypes.CDLL(f"{folder}/k.so"))
        kernel, signature = Kernel(backend, [Executable(plan.program, b"")]), plan.region.signature

        def run(*arguments):
            tensors = [(t, a) for t, a in zip(signature.inputs, arguments, strict=True) if t.shape]
            shape = signature.bind(pair for t, a in tensors for pair in zip(t.shape, a.shape, strict=True))
            outputs = [NUMPY.empty(tensor.extents(shape), tensor.dtype, HOST) for tensor in signature.outputs]
            scratch = NUMPY.empty((plan.program.scratch_bytes.at(shape),), DType.I8, HOST)
            for array in (*outputs, scratch):
                array.reshape(-1).view(np.int8).fill(-1)
            given = {tensor.name: array for tensor, array in tensors}
            outputs = [given.get(t.into, array) for t, array in zip(signature.outputs, outputs, strict=True)]
            backend.arrays = [array for _, array in tensors] + [*outputs, scratch]
            launch = kernel.bind(arguments, outputs, scratch)
            launch()
            launch.check()
            return tuple(outputs)

        return run


class _EmulatedBackend(HostBackend):
    def __init__(self, library):
        self._library, self.arrays = library, []

    def load(self, executable):
        return lambda shape: partial(self._launch, executable.program, shape)

    def _launch(self, program, shape, words, stream):
        ends = [end for array in self.arrays for end in (array.ctypes.data, array.ctypes.data + array.nbytes)]
        spans = (ctypes.c_longlong * (len(ends) + 1))(*ends)
        kinds = {"P": ctypes.c_void_p, "f": ctypes.c_float, "q": ctypes.c_longlong}
        given = [*words, *(shape[name] for name in program.signature.dims)]
        values = [kinds[kind](word) for kind, word in zip(program.parameters, given, strict=True)]
        for launch in program.launches:
            planes = [(Planes.of(mapped, shape), words[mapped.argument]) for mapped in launch.maps]
            maps = [(ctypes.c_longlong * 10)(at + p.start, *np.hstack(p[1:]).tolist()) for p, at in planes]
            faults = self._library[f"run_{launch.entry}"](ctypes.c_longlong(*launch.grid(shape)), spans, *values, *maps)
            assert faults == 0, f"{faults} accesses were unaligned, out of bounds or not coherent, or it was stuck"


EXECUTORS = {"cpu": Compiled("cpu"), "emulated": Emulated(), "gpu": Compiled("cuda")}
