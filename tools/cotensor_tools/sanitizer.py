"""Runs kernels once under compute-sanitizer. As `python -m`, this is the process that it watches."""

import pickle
import re
import shutil
import signal
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from cotensor_tools.profiling.nsight import NsightError, run_tool
from cotensor_tools.runtime.gpu import import_cupy
from cotensor_tools.runtime.kernel import Kernel
from cotensor_world.errors import UnavailableError
from cotensor_world.program import Executable
from cotensor_world.sizes import Shape

SECONDS = 30
_DONE = "every launch ended"
_FAULT = re.compile(r"(?m)^=+ ((?:Invalid |Error: Race|Out-of-range|Misaligned|Illegal ).*(?:\n=+ +\S.*){0,3})")
Run = tuple[Executable, Shape]


def find() -> str:
    if path := shutil.which("compute-sanitizer"):
        return path
    raise UnavailableError("compute-sanitizer is not installed", "Put the CUDA toolkit's on PATH")


def _watch(program: str, job: Path, tool: str) -> str | None:
    options = ["--tool", tool, "--print-limit", "4", "--show-backtrace", "no"]
    try:
        _, printed = run_tool([program, *options, sys.executable, "-P", "-m", __name__, str(job)], SECONDS, bool)
    except NsightError as error:
        raise UnavailableError(f"compute-sanitizer gave no answer: {error}", "Run cotensor doctor") from None
    if fault := _FAULT.search(printed):
        return f"{tool}: {' '.join(re.sub('(?m)^=+', '', fault[1]).split())}"
    if _DONE not in printed or not re.search(r"SUMMARY: .*\b0 errors", printed):
        lines = [line.strip("= ") for line in printed.splitlines() if "rror" in line] or ["it printed no summary"]
        raise UnavailableError(f"compute-sanitizer does not work here: {lines[0][:200]}", "Run cotensor doctor")
    return None


def sanitize(runs: Sequence[Run], tools: Sequence[str]) -> str | None:
    """The first fault, if there is one. The caller holds the device."""
    program = find()
    with tempfile.TemporaryDirectory(prefix="cotensor-") as folder, ThreadPoolExecutor(len(tools)) as pool:
        (job := Path(folder, "job")).write_bytes(pickle.dumps(list(runs)))
        answers = [pool.submit(partial(_watch, program, job, tool)) for tool in tools]
    found = next(filter(None, (answer.result() for answer in answers if not answer.exception())), None)
    return found or next(filter(None, (answer.result() for answer in answers)), None)


def _main(job: Path) -> None:
    from cotensor_tools.timing.gpu import GpuRig

    signal.alarm(SECONDS + 1)  # so that it ends even if whoever would kill it is killed first
    cupy = import_cupy()
    cupy.cuda.set_allocator(None)
    (rig := GpuRig()).rotation_bytes = lambda: 1  # type: ignore[method-assign]

    def alone(array: object) -> object:
        """In an allocation of exactly its size, so that one byte beyond is seen."""
        if not isinstance(array, cupy.ndarray):
            return array
        (copy := cupy.empty(array.shape, array.dtype)).data.copy_from_device(array.data, array.nbytes)
        return copy

    for executable, shape in pickle.loads(job.read_bytes()):
        program = executable.program
        operands = rig.operands(program.signature, shape, program.takes)[0]
        rig.finish()
        inputs, outputs = ([*map(alone, some)] for some in (operands.inputs, operands.outputs))
        named = dict(zip((tensor.name for tensor in program.signature.inputs), inputs, strict=True))
        outputs = [named[t.into] if t.into else own for t, own in zip(program.signature.outputs, outputs, strict=True)]
        scratch = rig.allocate(program.scratch_bytes.at(shape))
        Kernel(rig.backend, [executable]).bind(inputs, outputs, scratch)()
        rig.finish()
    print(_DONE, flush=True)


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
