"""What `cotensor.optimize` makes of a function or a module."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import replace
from enum import Enum
from numbers import Number
from typing import Any, Self

import torch
from torch.utils._pytree import tree_structure, tree_unflatten

from cotensor.importers.pytorch.capture import device_of
from cotensor.importers.pytorch.draft import Settings, searched
from cotensor.importers.pytorch.gradients import Recomputed
from cotensor.importers.pytorch.importing import Imported, Importer, importer_of
from cotensor.importers.pytorch.premises import Premises
from cotensor.importers.pytorch.signatures import Convention, Dynamic, same
from cotensor.importers.pytorch.symbols import is_tensor
from cotensor_world.errors import GuardError, InputError, excerpt, suggest

_grad_enabled = torch.is_grad_enabled
_ARGUMENTS = (torch.Tensor, Number, str, type(None), Enum, torch.dtype, torch.device)
"""Any other object could change, or be changed by the code, unseen."""
_TRACING = threading.RLock()
_NOT_ITSELF = "Call it once outside that. To replace a module's forward, optimize that method, and not the module"


class Optimized:
    """Called like the original. It reads the parameters that the module has at the time of each call."""

    def __init__(self, convention: Convention, importer: Importer, imported: Imported, wired: Any) -> None:
        self._convention, self._importer, self._wired = convention, importer, wired
        examples = convention.examples
        self._device = _device([*examples, *imported.constants]).type
        self._fixed = [(at, value) for at, value in enumerate(examples) if at not in imported.positions]
        self._adopt(imported)

    def _adopt(self, imported: Imported) -> None:
        self._imported, trace = imported, imported.trace
        self._slots = [(slot.holder, slot.key) for slot in trace.slots]
        nodes = trace.outputs
        self._several = len(nodes) > 1
        written = {node: number for number, node in trace.writes.items()}
        self._aliases = [(at, written[node]) for at, node in enumerate(trace.results) if node in written]
        as_wired = tree_structure((0,) * len(nodes) if self._several else 0)
        whole = len(nodes) == len(trace.results) == len(trace.leaves)
        self._bare = trace.structure == as_wired and whole and not trace.boxed
        """Whether the wired function already returns what the original does."""
        self._premises: Premises | None = Premises(self._importer.function, trace.names, self._device)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        values = self._values(args, kwargs)
        if _grad_enabled():
            for value in values:
                if getattr(value, "requires_grad", False):
                    return self._differentiable(values)
        if self._bare:
            return self._wired(*values)
        return self._nested(self._run(values), values)

    def _values(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        values = self._convention.flat(args, kwargs)
        if self._fixed:
            values = self._without_fixed(values)
        self._follow()
        try:
            for holder, key in self._slots:
                values.append(holder[key])
        except KeyError:  # it is gone, or kept elsewhere, as when a parameter has become a buffer
            self._trace_again()
            return self._values(args, kwargs)
        return values

    def _without_fixed(self, args: Sequence[Any]) -> list[Any]:
        for at, example in self._fixed:
            if args[at] is not example and not same(args[at], example):
                name = self._importer.names[at]
                cause = f"{name} is {excerpt(args[at])}, and the design was made for {excerpt(example)} alone"
                raise GuardError(cause, "Optimize it again for this value")
        return [args[at] for at in self._imported.positions]

    def _follow(self) -> None:
        """After a change such as `train()`, the design still serves if the code traces to the same regions."""
        if not (self._premises and self._premises.hold()):
            self._trace_again()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _trace_again(self) -> None:
        imported, examples = self._imported, self._convention.examples
        numbers = [at for at in imported.positions if not is_tensor(examples[at])]
        with _TRACING, suppress(InputError):
            if torch.compiler.is_exporting():
                raise GuardError("the code has changed, and cannot be traced again within a trace", _NOT_ITSELF)
            subject, trace, _ = self._importer.subject(numbers)
            if subject.network == imported.network:
                return self._adopt(replace(imported, trace=trace))
        cause = (
            "the code computes something else now, after a change between training and evaluation, "
            "or of a submodule, a hook, an attribute, a variable or autocast"
        )
        raise GuardError(cause, "Undo that change, or optimize it again")

    def _original(self, values: Sequence[Any]) -> Sequence[Any]:
        """For the backward pass, before which the code may have changed again."""
        self._follow()
        return self._importer.original(self._imported.positions, self._imported.trace)(values)

    def _boxed(self, values: Sequence[Any]) -> list[Any]:
        boxed = list(values)
        for number in self._imported.trace.boxed:
            value, example = boxed[number], self._imported.trace.inputs[number].meta["val"]
            if not is_tensor(value) or (value.dim(), value.dtype) != (example.dim(), example.dtype):
                cause = f"argument {number + 1} is not a tensor of {example.dtype} with {example.dim()} axes"
                raise GuardError(cause, "Pass one like its example")
            boxed[number] = torch.view_as_real(value.resolve_conj()) if value.is_complex() else value[None]
        return boxed

    def _run(self, values: Sequence[Any]) -> list[Any]:
        results = self._wired(*self._boxed(values))
        return [*results][: len(self._imported.trace.results)] if self._several else [results]

    def _nested(self, results: Sequence[Any], values: Sequence[Any]) -> Any:
        trace, results = self._imported.trace, list(results)
        for at, number in self._aliases:
            results[at] = values[number]
        tensors = iter(results)
        return tree_unflatten([next(tensors) if leaf is ... else leaf for leaf in trace.leaves], trace.structure)

    def _differentiable(self, values: Sequence[Any]) -> Any:
        if self._imported.trace.writes:
            cause = "a tensor needs a gradient, and the function changes its inputs, so it cannot be run again for one"
            raise GuardError(cause, "Call it under torch.no_grad(), or use torch.compile")
        if torch._C._are_functorch_transforms_active():
            raise GuardError("a kernel cannot follow a torch.func transform", "Use torch.autograd, or the original")
        return self._nested(Recomputed.apply(self._run, self._original, self._device, *values), values)

    @property
    def design(self) -> str:
        return str(self._wired.design)

    @property
    def calibration(self) -> str:
        return str(self._wired.calibration)

    @calibration.setter
    def calibration(self, word: str) -> None:
        self._wired.calibration = word

    def explain(self, *args: Any, **kwargs: Any) -> Any:
        """For a call with these arguments, or else with these sizes of the dimensions."""
        if not args and not kwargs.keys() & self._convention.given.keys():
            return self._wired.explain(**kwargs)
        with torch.no_grad():
            return self._wired.explain(*self._boxed(self._values(args, kwargs)))

    def pin(self, choice: Any) -> None:
        self._wired.pin(choice)

    def check(self) -> None:
        self._wired.check()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """It shares the design, and reads the copy of its module. That may be unfinished yet, so it is traced later."""
        memo[id(self)] = twin = copy(self)
        function = deepcopy(self._importer.function.__wrapped__, memo)  # type: ignore[attr-defined]
        twin._importer, twin._premises = replace(self._importer, function=self._convention.flattened(function)), None
        return twin


def _name(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def _device(values: Sequence[Any]) -> Any:
    devices = {device_of(value) for value in values if is_tensor(value) and (value.dim() or not value.is_cpu)}
    if len(devices) > 1:
        raise InputError(f"the tensors are on {' and '.join(sorted(map(str, devices)))}", "Move them to one device")
    return devices.pop() if devices else torch.device("cpu")


def optimized(function: Callable[..., Any], examples: Any, dynamic_shapes: Any, settings: Settings) -> Optimized:
    """`examples` are the positional arguments, or a mapping of those by name."""
    if not isinstance(examples, list | tuple | Mapping) and not is_tensor(examples):
        raise InputError(f"the example inputs are {excerpt(examples)}", "Give a tuple of the function's arguments")
    args, kwargs = (
        ((), examples) if isinstance(examples, Mapping) else ([examples] if is_tensor(examples) else examples, {})
    )
    convention = Convention(function, args, kwargs)
    for name, value in zip(convention.names, convention.examples, strict=True):
        if not isinstance(value, _ARGUMENTS) and not callable(value):
            remedy = "Give PyTorch tensors and plain values, or lists, tuples and dictionaries of them"
            raise InputError(f"the example for {name} is a {type(value).__name__}", remedy)
    dynamic, tuning = Dynamic.read(dynamic_shapes, convention), settings.overrides.dims
    for name, size in tuning.items():
        if name not in dynamic.dims:
            raise InputError(f"dynamic_shapes has no dimension {excerpt(name)}", suggest(name, dynamic.dims))
        if not dynamic.dims[name].holds(size):
            raise InputError(f"{name}={size} is outside its range, {dynamic.dims[name]}", "Widen the range")
    importer = importer_of(
        convention.flattened(function),
        convention.examples,
        name=_name(function),
        dims=dynamic.dims,
        axes=dynamic.axes,
        shapes=[tuning],
        input_names=convention.names,
    )
    imported = importer.run()
    device = _device([*convention.examples, *imported.constants])
    return Optimized(convention, importer, imported, searched(imported.network, imported.check, device, settings))
