"""Decides whether a kernel breaks its contract, with none of the verifier's code.

Each subject has a NumPy reference in float64. A kernel is run at every shape that it serves, on each of `DRAWS`, in a
process of its own. On `cpu` each tensor lies against a page that cannot be touched. An element is wrong if it is off
by more than its type's rounding and 10⁻⁴ of its scale, which is looser than the verifier's bound on these subjects.
"""

import ctypes
import mmap
import multiprocessing
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import erf

from cotensor_tools.kernels import KERNEL_TOOLCHAINS
from cotensor_tools.runtime.arrays import numpy_type
from cotensor_tools.runtime.gpu import import_cupy
from cotensor_tools.runtime.kernel import Kernel
from cotensor_world.dtypes import DType
from cotensor_world.program import ALIGNMENT
from mutant_trials import Seen

ROWS, TUNED, SECONDS = 70, 16, 60
_RELATIVE, _ABSOLUTE, _SLACK, _REPEATS = 1e-4, 1e-30, 1 << 16, 40
_ROUNDING = {DType.BF16: (2.0**-8, 0), DType.F16: (2.0**-11, 2.0**-25), DType.I8: (0, 0.5)}


@dataclass(frozen=True)
class Subject:
    inputs: dict
    compute: str
    reference: Callable
    """Gives, for each output, its value and the scale that its error is judged on."""
    outputs: dict | None = None


def _rows(function, x):
    return function(x, axis=1, keepdims=True)


def _own_scale(*values):
    return [(value, abs(value)) for value in values]


def _softmax(x):
    weights = np.exp(x - _rows(np.max, x))
    return _own_scale(weights / _rows(np.sum, weights))


def _layernorm(x, w, b):
    gain = w / np.sqrt(_rows(np.var, x) + 1e-5)
    return [((x - _rows(np.mean, x)) * gain + b, _rows(np.max, abs(x)) * abs(gain) + abs(b))]


def _quantised(x):
    step = _rows(np.max, abs(x)) / 127
    return _own_scale(np.nan_to_num(x / step), step)


def _rotated(x, c, s):
    a, b = x[:, :20], x[:, 20:]
    return [(np.hstack([a * c - b * s, b * c + a * s]), np.tile((abs(a) + abs(b)) * (abs(c) + abs(s)), 2))]


SUBJECTS = {
    "rmsnorm": Subject(
        {"x": "bf16[m, 100]", "w": "f32[100]"},
        "y = x * rsqrt(mean(x * x, 1, keepdims=True) + 1e-5) * w",
        lambda x, w: _own_scale(x / np.sqrt(_rows(np.mean, x * x) + 1e-5) * w),
        {"y": "bf16"},
    ),
    "softmax": Subject({"x": "f32[m, 200]"}, "y = softmax(x, 1)", _softmax),
    "layernorm": Subject(
        {"x": "f32[m, 72]", "w": "f32[72]", "b": "f32[72]"},
        "d = x - mean(x, 1, keepdims=True)\ny = d * rsqrt(mean(d * d, 1, keepdims=True) + 1e-5) * w + b",
        _layernorm,
    ),
    "gelu": Subject(
        {"x": "f32[m, 52]", "b": "f32[52]"},
        "y = gelu(x + b)",
        lambda x, b: [((x + b) * (1 + erf((x + b) / np.sqrt(2))) / 2, abs(x) + abs(b))],
    ),
    "row sum": Subject({"x": "f16[m, 600]"}, "y = sum(x, 1)", lambda x: [(x.sum(1), abs(x).sum(1))]),
    "quantisation": Subject(
        {"x": "f32[m, 120]"},
        "s = max(abs(x), 1, keepdims=True) / 127\ny = x / s",
        _quantised,
        {"y": "i8", "s": "f32"},
    ),
    "causal softmax": Subject(
        {"x": "f32[m, 68]"},
        "y = softmax(where(arange(68) <= arange(m)[:, None], x, -inf), 1)",
        lambda x: _softmax(np.where(np.arange(68) <= np.arange(len(x))[:, None], x, -np.inf)),
        {"y": "f16"},
    ),
    "rope": Subject(
        {"x": "f32[m, 40]", "c": "f32[m, 20]", "s": "f32[m, 20]"},
        "a = x[:, :20]\nb = x[:, 20:]\ny = concatenate([a * c - b * s, b * c + a * s], axis=1)",
        _rotated,
    ),
    "column sum": Subject({"x": "f32[m, 44]"}, "y = sum(x, 0)", lambda x: [(x.sum(0), abs(x).sum(0))]),
    "product": Subject({"x": "f32[m, 40]", "w": "f32[40, 36]"}, "y = x @ w", lambda x, w: [(x @ w, abs(x) @ abs(w))]),
}
WRITTEN = {
    "SOFTMAX": _softmax,
    "RELU": lambda x: _own_scale(np.maximum(x, 0)),
    "ROW_SUM": SUBJECTS["row sum"].reference,
    "VARIANCE": lambda x: [(x.var(1), x.var(1) + 1e-4 * (x * x).mean(1))],
    "RMSNORM": lambda x: _own_scale(x / np.sqrt(_rows(np.mean, x * x) + 1e-6)),
    "GELU": lambda x: SUBJECTS["gelu"].reference(x, 0),
    "QUANTISE": _quantised,
    "PEAK": lambda x: _own_scale(x.max(), x.min()),
}
"""The references of the hand-written kernels in `support.cases`."""
DRAWS = {
    "normal": lambda random, size: random.standard_normal(size),
    "uniform": lambda random, size: random.random(size),
    "tiny": lambda random, size: random.standard_normal(size) * 10 ** random.uniform(-6, -2),
    "large": lambda random, size: random.standard_normal(size) * 60,
    "shifted": lambda random, size: random.standard_normal(size) + random.uniform(-300, 300),
    "spiked": lambda random, size: random.standard_normal(size) + 200 * (random.random(size) < 2 / size[-1]),
    "sparse": lambda random, size: random.standard_normal(size) * (random.random(size) < 1 / size[-1]),
    "whole": lambda random, size: random.integers(-3, 4, size),
}


def _fenced(size):
    """Whole pages, between two that cannot be touched."""
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, (-(-size // page) + 2) * page), np.uint8)
    for start in (0, memory.size - page):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(page), 0)
    return memory[page:-page]


class _Buffer:
    """A tensor amid garbage. With no `random` it lies far from any fence, amid zeros, as a plain test might have it."""

    def __init__(self, target, extents, dtype, random, values=None):
        size, kind = int(np.prod(extents)) * dtype.bytes, numpy_type(dtype)
        slack = _SLACK if random is None else 0 if target == "cpu" else 4096
        self.host = _fenced(max(size, 1) + 2 * slack)
        start = slack if slack else (self.host.size - size) // ALIGNMENT * ALIGNMENT * int(random.integers(2))
        self._span, self.values = slice(start, start + size), np.ndarray(extents, kind, self.host, start)
        if random is not None:
            self.host[:] = np.frombuffer(random.bytes(self.host.size), np.uint8)
        if values is not None:
            self.values[...] = values.astype(kind)
        self._before, self._written, self._device, self.given = self.host.copy(), values is None, None, self.values
        if target == "cuda":
            self._device = import_cupy().asarray(self.host)
            self.given = import_cupy().ndarray(extents, kind, self._device.data + start)

    def intact(self):
        """After a launch. It also brings `values` up to date."""
        if self._device is not None:
            self.host[:] = self._device.get()
        if self._written:
            self._before[self._span] = self.host[self._span]
        return np.array_equal(self._before, self.host)


def _launched(target, kernel, program, shape, draw, random, hostile):
    """The inputs and the outputs in float64, and whether all else was left alone."""
    signature, garbage = program.signature, random if hostile else None
    inputs = [
        _Buffer(target, t.extents(shape), t.dtype, garbage, draw(random, t.extents(shape))) for t in signature.inputs
    ]
    outputs = [_Buffer(target, tensor.extents(shape), tensor.dtype, garbage) for tensor in signature.outputs]
    scratch, drawn = _Buffer(target, (program.scratch_bytes.at(shape),), DType.I8, garbage), _wide(inputs)
    kernel.bind([buffer.given for buffer in inputs], [buffer.given for buffer in outputs], scratch.given)()
    intact = [buffer.intact() for buffer in (*inputs, *outputs, scratch)]
    return drawn, _wide(outputs), all(intact)


def _wide(buffers):
    return [buffer.values.astype(np.float64) for buffer in buffers]


def _wrong(tensor, found, value, scale):
    relative, absolute = _ROUNDING.get(tensor.dtype, (0, 0))
    wrong = ~(abs(found - value) <= relative * abs(value) + _RELATIVE * scale + absolute + _ABSOLUTE)
    if not wrong.any():
        return None
    at = tuple(map(int, np.unravel_index(np.argmax(wrong), np.shape(wrong))))
    return f"{tensor.name}{list(at)} is {found[at]:.7g}, not {value[at]:.7g}"


def _examine(target, name, executable, seed):
    """Yields whether it is close on one plain draw, then its first fault."""
    program, random = executable.program, np.random.default_rng(seed)
    reference = WRITTEN.get(name) or SUBJECTS[name].reference
    kernel, known = Kernel(KERNEL_TOOLCHAINS[target].backend, [executable]), program.envelope.get("m")
    shapes = [{"m": rows} for rows in range(1, known.max + 1) if known.holds(rows)] if known else [{}] * _REPEATS
    inputs, outputs, _ = _launched(target, kernel, program, program.tuned_for, DRAWS["normal"], random, hostile=False)
    expected = [
        (value if tensor.dtype.is_float else np.rint(value))
        for tensor, (value, _) in zip(program.signature.outputs, reference(*inputs), strict=True)
    ]
    yield all(np.allclose(*pair, rtol=1e-2, atol=1e-2) for pair in zip(outputs, expected, strict=True))
    for shape in shapes:
        for kind, draw in DRAWS.items():
            inputs, outputs, intact = _launched(target, kernel, program, shape, draw, random, hostile=True)
            compared = zip(program.signature.outputs, outputs, reference(*inputs), strict=True)
            faults = (_wrong(tensor, found, *right) for tensor, found, right in compared)
            if fault := next(filter(None, faults), None) if intact else "it wrote outside its outputs":
                yield f"at {shape}, on {kind} inputs: {fault}"
                return
    yield None


def _serve(pipe):
    crashes = ()
    while True:
        target, *request = pipe.recv()
        if target == "cuda":
            cuda = import_cupy().cuda
            crashes = (cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError)
        try:
            with np.errstate(all="ignore"):
                for answer in _examine(target, *request):
                    pipe.send(answer)
        except crashes:
            return
        except Exception as error:  # the oracle's own, which must not pass for a fault of the kernel
            pipe.send(error)


class Oracle:
    def __init__(self, target):
        self._target, self._child = target, None
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(["__main__", __name__])

    def close(self):
        if self._child:
            (process, pipe), self._child = self._child, None
            process.kill()
            process.join()
            pipe.close()

    def examine(self, name, executable, seed):
        if not self._child:
            ours, theirs = self._context.Pipe()
            self._child = self._context.Process(target=_serve, args=(theirs,), daemon=True), ours
            self._child[0].start()
            theirs.close()
        pipe, answers = self._child[1], []
        pipe.send((self._target, name, executable, seed))
        try:
            while len(answers) < 2 and pipe.poll(SECONDS):
                answers.append(pipe.recv())
                if isinstance(answers[-1], Exception):
                    raise answers[-1]
            fault = answers[1] if len(answers) == 2 else f"it did not end in {SECONDS} s"
        except EOFError:
            fault = "it crashed"
        if len(answers) < 2 or self._target == "cpu":  # where C may have damaged the process
            self.close()
        return Seen(fault, bool(answers and answers[0]))
