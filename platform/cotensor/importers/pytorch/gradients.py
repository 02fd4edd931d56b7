"""Gradients for a function whose kernels have none: the backward pass runs the original code again."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

Run = Callable[[Sequence[Any]], Sequence[Any]]


class Recomputed(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, fast: Run, original: Run, *values: Any) -> tuple[Any, ...]:
        context.original = original
        context.numbers = [None if isinstance(value, torch.Tensor) else value for value in values]
        context.save_for_backward(*(value if isinstance(value, torch.Tensor) else None for value in values))
        context.set_materialize_grads(False)
        return tuple(fast(values))

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        again = torch.is_grad_enabled()
        with torch.enable_grad():
            # A view of each, so that an input that was computed from another does not count twice.
            values = [
                number if tensor is None else tensor.view_as(tensor)
                for tensor, number in zip(context.saved_tensors, context.numbers, strict=True)
            ]
            outputs = context.original(values)
        needed = [value for value, needs in zip(values, context.needs_input_grad[2:], strict=True) if needs]
        pairs = [pair for pair in zip(outputs, gradients, strict=True) if pair[0].requires_grad and pair[1] is not None]
        if not pairs:
            return (None,) * len(context.needs_input_grad)
        outputs, seeds = zip(*pairs, strict=True)
        found = iter(torch.autograd.grad(outputs, needed, seeds, allow_unused=True, create_graph=again))
        return tuple(next(found) if needs else None for needs in context.needs_input_grad)
