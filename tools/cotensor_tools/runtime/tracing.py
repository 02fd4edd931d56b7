"""Lets PyTorch's tracers pass over a kernel, which they see as one operator. It does not import PyTorch."""

import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakValueDictionary

from cotensor_world.region import Signature
from cotensor_world.values import digest

Handle = tuple[str, tuple[bool, ...], tuple[int | None, ...], tuple[str, ...]]
"""Plain values, which a tracer can read: a kernel's key, which inputs are tensors, `in_place`, and input names."""
KERNELS: "WeakValueDictionary[str, Any]" = WeakValueDictionary()
_NUMBERS = itertools.count()


def register(kernel: Callable[..., Any], signature: Signature) -> Handle:
    """Compiled graphs are cached on disk under the key, so it names all that they assume of the kernel."""
    KERNELS[key := f"{digest(repr(signature))[:16]}-{next(_NUMBERS)}"] = kernel
    inputs = signature.inputs
    return key, tuple(bool(tensor.shape) for tensor in inputs), signature.in_place, tuple(t.name for t in inputs)


def is_compiling() -> bool:
    """Whether torch.compile is reading the calling code, and not running it."""
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def is_traced(arguments: Sequence[object]) -> bool:
    """Whether a dispatch mode, such as a tracer's, must see what is done to them."""
    torch = sys.modules.get("torch")
    if torch is None or not torch._C._len_torch_dispatch_stack():
        return False
    return any(isinstance(argument, torch.Tensor) for argument in arguments)


def traced_call(handle: Handle, arguments: Sequence[Any]) -> Any:
    from cotensor_tools.runtime.torch_operator import call

    return call(handle, arguments)
