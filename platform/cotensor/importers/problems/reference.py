"""A definition's reference, and the inputs that a workload stands for."""

import inspect
import json
import os
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from cotensor.importers.problems.definitions import Definition, TensorSpec, extents
from cotensor.importers.problems.execution import Script, import_torch, redirected
from cotensor.importers.problems.workloads import Source, Workload
from cotensor_world.errors import InputError, excerpt

REFERENCE = "<reference>"
_MAX_HEADER = 16 << 20
_STORED = {"float32": "F32", "float16": "F16", "bfloat16": "BF16", "float8_e4m3fn": "F8_E4M3"}
_STORED |= {"int64": "I64", "int32": "I32", "int8": "I8", "bool": "BOOL"}


class MissingDataError(InputError):
    """A workload's input is in a file that is not to be had."""


class Reference:
    def __init__(self, definition: Definition, root: Path) -> None:
        self.definition, self._root = definition, root
        self.script = Script(definition.reference, REFERENCE)
        self._run = self.script.function("run")
        taken = list(inspect.signature(self._run).parameters)
        if taken != list(definition.inputs) and sorted(taken) == sorted(definition.inputs):
            cause = f"inputs go by position, and run takes them in another order, {excerpt(', '.join(taken), 200)}"
            raise InputError(cause, "List the inputs, and the outputs, in the reference's order", key=("inputs",))

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        """The outputs, in the definition's order."""
        # Only where it is needed, as it would add to the reference's time.
        misplaced = "cuda" in self.definition.reference and not any(getattr(x, "is_cuda", False) for x in inputs)
        with redirected("cpu") if misplaced else nullcontext():
            results, names = self._run(*inputs), list(self.definition.outputs)
        if isinstance(results, Mapping):
            results = [results[name] for name in names if name in results]
        results = tuple(results) if isinstance(results, tuple | list) else (results,)
        if len(results) != len(names):
            cause = f"the reference returns {len(results)} of the {len(names)} outputs that are declared"
            raise InputError(cause, "Make the two agree", key=("outputs",))
        return results

    def inputs(self, workload: Workload, device: str, *, hollow: bool = False) -> list[Any]:
        """With `hollow`, random tensors have no memory, and nor have those whose files are missing."""
        sizes, found = self.definition.sizes(workload.axes), []
        custom = self._custom(workload, sizes, device)
        for name, tensor in self.definition.inputs.items():
            source = workload.inputs.get(name, Source(type="random"))
            value = source.value if source.type == "scalar" else custom.get(name)
            if source.type == "safetensors":
                try:
                    value = _stored(self._root / str(source.path), str(source.tensor_key), tensor, sizes)
                except MissingDataError:
                    if not hollow:
                        raise
            place = "meta" if hollow and value is None and tensor.shape else device
            found.append(_as_declared(_random(tensor, sizes, place) if value is None else value, tensor, place))
        return found

    def _custom(self, workload: Workload, sizes: Mapping[str, int], device: str) -> Mapping[str, Any]:
        wanted = [name for name, source in workload.inputs.items() if source.type == "custom"]
        if not wanted:
            return {}
        entry = str(self.definition.custom_inputs_entrypoint)
        scalars = {name: source.value for name, source in workload.inputs.items() if source.type == "scalar"}
        with self.script.running(f"{entry}()"):
            made = self.script.function(entry)({**sizes, **scalars}, import_torch().device(device))
            return {name: made[name] for name in wanted}


def _as_declared(value: Any, tensor: TensorSpec, device: str) -> Any:
    torch = import_torch()
    if tensor.shape is not None:
        return torch.as_tensor(value, dtype=getattr(torch, tensor.dtype), device=device)
    return (bool if tensor.dtype == "bool" else int if "int" in tensor.dtype else float)(value)


def _random(tensor: TensorSpec, sizes: Mapping[str, int], device: str) -> Any:
    """Distributed as FlashInfer-Bench draws them."""
    torch, shape = import_torch(), extents(tensor, sizes)
    dtype = getattr(torch, tensor.dtype)
    if not dtype.is_floating_point:
        low, high = {"bool": (0, 2), "int8": (-128, 128)}.get(tensor.dtype, (-1024, 1024))
        return torch.randint(low, high, shape, dtype=dtype, device=device)
    if dtype.itemsize == 1:
        return torch.randn(shape, device=device).clamp_(-2, 2).to(dtype)
    return torch.randn(shape, dtype=dtype, device=device)


def _stored(path: Path, key: str, tensor: TensorSpec, sizes: Mapping[str, int]) -> Any:
    """From a safetensors file: the length of a JSON header, the header, and the bytes."""
    torch, shape, shown = import_torch(), extents(tensor, sizes), excerpt(str(path), 300)
    if not os.path.isfile(path):
        raise MissingDataError(f"there is no file {shown}", "Fetch the dataset's blob folder")
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            entry = json.loads(file.read(min(length, _MAX_HEADER)))[key]
            if (entry["dtype"], tuple(entry["shape"])) != (_STORED.get(tensor.dtype), shape):
                raise ValueError
            found = torch.empty(shape, dtype=getattr(torch, tensor.dtype))
            file.seek(8 + length + entry["data_offsets"][0])
            if file.readinto(found.view(-1).view(torch.uint8).numpy()) != found.nbytes:
                raise ValueError
            return found
    except (OSError, ValueError, LookupError, TypeError):
        cause = f"{shown} has no {tensor.dtype} tensor {excerpt(key)} of shape {list(shape)}"
        raise MissingDataError(cause, "Fetch the file again, with 'git lfs pull' if it is a pointer") from None
