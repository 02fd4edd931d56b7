"""What the guard and the planner add to a call on a GPU, in the host's time.

python benchmarks/calls.py

The bare launch is CuPy's, of the same cubin with the same grid. Each call is timed by itself, the contenders in turns.
"""

import time
from pathlib import Path

import cupy
import ml_dtypes
import numpy as np
import torch

import cotensor

CAMPAIGN, TOKENS, ROUNDS, CALLS = Path(__file__).parents[1] / "examples" / "add_rmsnorm.yaml", 64, 400, 50


def bare_launches(kernel, arguments, tensors):
    """Two that allocate their outputs, as a kernel's call does, and one that is given them."""
    plan = kernel.explain(*arguments)
    ((entry, grid, block, shared),) = plan.launches
    module = cupy.cuda.Module()
    module.load(kernel._variants[plan.variant].binary)
    function, (x, residual, weight, eps) = module.get_function(entry), arguments
    eps, tokens, scratch, shape, dtype = np.float32(eps), np.int64(TOKENS), cupy.empty(1), x.shape, x.dtype
    (y, h), (tx, tr, tw) = kernel(*arguments), tensors

    def allocating():
        y, h = cupy.ndarray(shape, dtype), cupy.ndarray(shape, dtype)
        function(grid, block, (x, residual, weight, eps, y, h, scratch, tokens), shared)
        return y, h

    def on_tensors():
        y, h = torch.empty_like(tx), torch.empty_like(tx)
        words = (tx.data_ptr(), tr.data_ptr(), tw.data_ptr(), eps, y.data_ptr(), h.data_ptr(), scratch, tokens)
        function(grid, block, words, shared)
        return y, h

    assert all(ours.get().tobytes() == bare.get().tobytes() for ours, bare in zip((y, h), allocating(), strict=True))
    return (
        allocating,
        on_tensors,
        lambda: function(grid, block, (x, residual, weight, eps, y, h, scratch, tokens), shared),
    )


def microseconds(contenders):
    samples, clock = {name: [] for name in contenders}, time.perf_counter_ns
    for _ in range(ROUNDS):
        for name, call in contenders.items():
            cupy.cuda.runtime.deviceSynchronize()  # so that no launch waits for room in the queue
            for _ in range(CALLS):
                begun = clock()
                call()
                samples[name].append(clock() - begun)
    return {name: np.percentile(taken[CALLS:], [50, 99]) / 1e3 for name, taken in samples.items()}


def main():
    kernel = cotensor.optimize(CAMPAIGN, target="cuda", evaluations=2, dims={"tokens": TOKENS})
    host = [np.random.default_rng(0).standard_normal(shape) for shape in ((TOKENS, 4096), (TOKENS, 4096), 4096)]
    x, residual, weight = (cupy.asarray(array.astype(ml_dtypes.bfloat16)) for array in host)
    tx, tresidual, tweight = (torch.tensor(array, dtype=torch.bfloat16, device="cuda") for array in host)
    allocating, on_tensors, given = bare_launches(kernel, (x, residual, weight, 1e-5), (tx, tresidual, tweight))
    found = microseconds(
        {
            "Bare launch, allocating two outputs": allocating,
            "Bare launch, into given outputs": given,
            "Cotensor, on CuPy arrays": lambda: kernel(x, residual, weight, 1e-5),
            "Bare launch, allocating two PyTorch tensors": on_tensors,
            "Cotensor, on PyTorch tensors": lambda: kernel(tx, tresidual, tweight, 1e-5),
        }
    )
    print("| Call | Median, µs | 99th percentile |\n|---|--:|--:|")
    print(*(f"| {name} | {median:.1f} | {tail:.1f} |" for name, (median, tail) in found.items()), sep="\n")


if __name__ == "__main__":
    main()
