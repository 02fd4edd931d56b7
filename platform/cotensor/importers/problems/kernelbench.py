"""A KernelBench problem: `Model(*get_init_inputs())(*get_inputs())`, with its parameters as further inputs."""

import inspect
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from cotensor.importers.problems.execution import Script, import_torch, redirected
from cotensor.importers.problems.importing import Made
from cotensor.importers.problems.tracing import trace
from cotensor_world.contract import Layer, RegionSource
from cotensor_world.errors import InputError
from cotensor_world.imports import ImportCheck
from cotensor_world.network import Network, printable
from cotensor_world.sizes import Range

_SEED, _FEW_ELEMENTS = 42, 1 << 18
_MEMORY_SHARE = 1 / 64
"""Larger tensors are not made: a comparison in float64 would not fit beside them."""
_NO_DROPOUT = "dropout is left out, as in eval mode, since no kernel could match its random mask"


@contextmanager
def _made_on(device: str) -> Iterator[None]:
    """The caller's random state is kept."""
    torch = import_torch()
    with torch.random.fork_rng([]), torch.device(device), redirected(device):
        torch.default_generator.manual_seed(_SEED)
        yield


def _built(script: Script, device: str) -> tuple[Any, list[Any]]:
    make, settings, inputs = map(script.function, ("Model", "get_init_inputs", "get_inputs"))
    with _made_on(device):
        with script.running("making the model"):
            model = make(*(settings() or ()))
        with script.running("get_inputs()"):
            given = inputs()
    if not isinstance(model, import_torch().nn.Module) or not isinstance(given, list | tuple):
        raise InputError(
            "Model is no torch.nn.Module, or get_inputs() returns no list", "Write them as KernelBench does"
        )
    return model, list(given)


def _problem(script: Script) -> tuple[Any, list[Any]]:
    """Without memory if it is large. One that reads values as it is made cannot be made so."""
    torch = import_torch()
    with suppress(InputError):
        model, inputs = _built(script, "meta")
        held = sum(value.nbytes for value in (*inputs, *model.parameters(), *model.buffers()) if torch.is_tensor(value))
        if held > _MEMORY_SHARE * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
            return model, inputs
    return _built(script, "cpu")


def _settle(model: Any) -> list[str]:
    """KernelBench leaves a model in training mode, so that is what its results are of. Returns notes."""
    nn, notes = import_torch().nn, []
    for module in (module for module in model.modules() if module.training):
        if isinstance(module, nn.modules.batchnorm._NormBase) and module.track_running_stats:
            module.track_running_stats, module.running_mean, module.running_var = False, None, None
            notes.append("norms use the batch's own statistics, as in KernelBench, and keep no running ones")
        elif isinstance(module, nn.modules.dropout._DropoutNd) and module.p:
            module.eval()
            notes.append(_NO_DROPOUT)
        elif isinstance(module, nn.MultiheadAttention | nn.RNNBase) and module.dropout:
            module.dropout = 0.0
            notes.append(_NO_DROPOUT)
    return list(dict.fromkeys(notes))


def _names(model: Any, inputs: Sequence[Any]) -> list[str]:
    parameters = inspect.signature(model.forward).parameters.values()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)][: len(inputs)]


def _at_one_batch(layer: Layer, size: int) -> Layer:
    dims = {name: {"min": size, "max": size} for name in layer.source.dims}
    source = RegionSource.model_validate(layer.source.model_dump() | {"dims": dims})
    return Layer(name=layer.name, source=source, shapes=({},))


def _traced(script: Script, model: Any, inputs: Sequence[Any], name: str) -> tuple[Network, ImportCheck]:
    """A large problem is traced with its batch left open if it can be, so that a small batch serves to compare."""
    traced = partial(trace, script, model, inputs, name=name, input_names=_names(model, inputs))
    firsts = [value.shape[0] if import_torch().is_tensor(value) and value.dim() else 0 for value in inputs]
    if firsts and (size := firsts[0]) > 1 and inputs[0].numel() > _FEW_ELEMENTS:
        batched = [{0: "batch"} if first == size else {} for first in firsts]
        for axes in (batched, batched[:1])[: 1 + any(batched[1:])]:
            with suppress(InputError):
                imported = traced(dims={"batch": Range(min=1, max=size)}, axes=axes)
                layers = tuple(_at_one_batch(layer, size) for layer in imported.network.layers)
                return imported.network.model_copy(update={"layers": layers}), imported.check
    imported = traced()
    return imported.network, imported.check


def import_model(path: Path, text: str, dims: Mapping[str, int]) -> Made:
    """`dims` replace the sizes that the file sets at its top level."""
    script = Script(text, str(path), dims)
    model, inputs = _problem(script)
    name, notes = printable(path.stem) or "model", _settle(model)
    with redirected("cpu"):
        return Made.of(name, *_traced(script, model, inputs, name), notes)
