"""Gradients for a function whose kernels have none: the backward pass runs the original code again."""

from collections.abc import Sequence
from typing import Any

import torch

from cotensor.importers.pytorch.comparison import Run
from cotensor.importers.pytorch.premises import autocast_type
from cotensor_world.errors import GuardError
from cotensor_world.region import ordered


def _require_closed(outputs: Sequence[Any], values: Sequence[Any]) -> None:
    """An `autograd.Function` is handed a parameter itself, not what stands for it, and that gradient would be lost."""
    ends = {getattr(value, "grad_fn", None) for value in values} | {None}
    nodes = ordered(
        (output.grad_fn for output in outputs),
        lambda node: () if node in ends else [earlier for earlier, _ in node.next_functions],
    )
    if any(hasattr(node, "variable") for node in nodes):
        cause = "the code gives a parameter straight to a torch.autograd.Function, so its gradient cannot be followed"
        raise GuardError(cause, "Pass it parameter.view_as(parameter), or use torch.compile")


class Recomputed(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, fast: Run, original: Run, device: str, *values: Any) -> tuple[Any, ...]:
        context.original, context.device, context.autocast = original, device, autocast_type(device)
        context.numbers = [None if isinstance(value, torch.Tensor) else value for value in values]
        context.save_for_backward(*(value if isinstance(value, torch.Tensor) else None for value in values))
        context.set_materialize_grads(False)
        return tuple(fast(values))

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        again = torch.is_grad_enabled()
        with torch.enable_grad(), torch.autocast(context.device, context.autocast, context.autocast is not None):
            # A view of each, so that an input that was computed from another does not count twice.
            values = [
                number if tensor is None else tensor.view_as(tensor)
                for tensor, number in zip(context.saved_tensors, context.numbers, strict=True)
            ]
            outputs = context.original(values)
        _require_closed(outputs, values)
        needed = [value for value, needs in zip(values, context.needs_input_grad[3:], strict=True) if needs]
        pairs = [pair for pair in zip(outputs, gradients, strict=True) if pair[0].requires_grad and pair[1] is not None]
        if not pairs:
            return (None,) * len(context.needs_input_grad)
        outputs, seeds = zip(*pairs, strict=True)
        found = iter(torch.autograd.grad(outputs, needed, seeds, allow_unused=True, create_graph=again))
        return tuple(next(found) if needs else None for needs in context.needs_input_grad)
