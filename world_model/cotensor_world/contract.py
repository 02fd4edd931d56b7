"""The contract: what a campaign's owner asks for, with every default filled in."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from functools import cached_property, lru_cache

from cotensor_world.device import Technology
from cotensor_world.dtypes import DType
from cotensor_world.errors import InputError, excerpt, suggest
from cotensor_world.foreign import Foreign
from cotensor_world.language.functions import operand
from cotensor_world.language.parser import Scope
from cotensor_world.quantities import Quantity
from cotensor_world.region import Region, Signature, Tensor
from cotensor_world.sizes import Range, Shape, describe, describe_shape
from cotensor_world.values import Value
from cotensor_world.wiring import Wiring

Choice = bool | int | str
"""The value of a design variable."""
EXTERNAL = "external"
"""The search that leaves a campaign to outside proposers."""
Locator = Callable[..., AbstractContextManager[object]]
"""Given a path of keys, a context that puts the line of that key on any error raised inside."""


class Declaration(Value):
    """An input or an output, as written: `bf16[tokens, hidden]`."""

    name: str
    type: str
    min: int | float | None = None
    max: int | float | None = None
    into: str | None = None


class RegionSource(Value):
    """A region in the region language. This text is what is stored; the graph is always read from it."""

    dims: dict[str, Range]
    inputs: tuple[Declaration, ...]
    compute: str
    outputs: tuple[Declaration, ...]
    tf32: bool = False
    """Whether matrix units may round the f32 operands of a product to 11 significant bits."""

    @cached_property
    def id(self) -> str:
        return self.content_hash()

    @cached_property
    def region(self) -> Region:
        return _cached_region(self.model_dump_json())

    def parse(self, at: Locator) -> Region:
        scope, inputs, outputs, results = Scope(self.dims, self.tf32), [], list[Tensor](), []
        for declared in self.inputs:
            with at("inputs", declared.name):
                dtype, shape = scope.tensor_type(declared.type)
                _check_range(declared, dtype)
                inputs.append(Tensor(declared.name, dtype, shape or (), declared.min, declared.max))
                scope.names[declared.name] = scope.builder.input(inputs[-1])
        with at("compute"):
            scope.run(self.compute)
        for declared in self.outputs:
            with at("outputs", declared.name):
                dtype, shape = scope.tensor_type(declared.type)
                if declared.name not in scope.names:
                    known = (name for name in scope.names if name not in self.dims)
                    raise InputError(f"compute never assigns output '{declared.name}'", suggest(declared.name, known))
                node = scope.builder.cast(operand(scope.names[declared.name]), dtype)
                if shape not in (None, node.shape):
                    raise InputError(
                        f"mismatched shapes: '{declared.name}' is computed as {describe(node.shape)}",
                        f"Declare that shape, or only its type: {dtype}",
                    )
                output = Tensor(declared.name, dtype, node.shape, into=declared.into)
                _check_into(output, inputs, outputs)
                outputs.append(output)
                results.append(node)
        # In a fixed order, since a kernel takes them in this order and the id does not depend on the written one.
        variable = {name: known for name, known in sorted(self.dims.items()) if known.min < known.max}
        signature = Signature(variable, tuple(inputs), tuple(outputs))
        least = {name: known.min for name, known in variable.items()}
        revealed = signature.bind((size, size.at(least)) for tensor in inputs for size in tensor.shape)
        for name in sorted(variable.keys() - revealed.keys()):
            with at("dims", name):
                raise InputError(
                    f"no input's shape gives the value of dimension '{name}'",
                    "Use it as an extent of some input, give it one fixed value, or remove it",
                )
        return Region(signature, tuple(results), scope.labels)


def _check_range(declared: Declaration, dtype: DType) -> None:
    low, high = dtype.finite_range
    ends = [end for end in (declared.min, declared.max) if end is not None]
    if ends != sorted(ends) or any(not low <= end <= high or not (dtype.is_float or end == int(end)) for end in ends):
        raise InputError(
            f"the range of '{declared.name}' is empty or does not fit {dtype}",
            "Give min <= max, both values of that type",
        )


def _check_into(output: Tensor, inputs: list[Tensor], earlier: list[Tensor]) -> None:
    if output.into is None:
        return
    by_name = {tensor.name: tensor for tensor in inputs}
    goes = f"output '{output.name}' goes into {excerpt(output.into)}"
    if (given := by_name.get(output.into)) is None:
        raise InputError(f"{goes}, which is not an input", suggest(output.into, by_name))
    if not given.shape:
        raise InputError(f"{goes}, a scalar that is passed by value", f"Declare it as {given.dtype}[1], or drop into")
    if (given.dtype, given.shape) != (output.dtype, output.shape):
        ours, theirs = (f"{tensor.dtype}{describe(tensor.shape)}" for tensor in (output, given))
        raise InputError(f"{goes}, but is {ours} where that is {theirs}", "Give both one type and shape, or drop into")
    if other := next((tensor for tensor in earlier if tensor.into == output.into), None):
        raise InputError(f"{goes}, and so does '{other.name}'", "Keep into on only one of them")


@lru_cache(maxsize=1024)
def _cached_region(source: str) -> Region:
    return RegionSource.model_validate_json(source).parse(lambda *_: nullcontext())


class Layer(Value):
    """One region of a workload, and the shapes to tune it for."""

    name: str
    source: RegionSource
    shapes: tuple[dict[str, int], ...]
    listed: tuple[dict[str, int], ...] = ()
    """Other shapes that matter. Nothing is tuned for them, but the verifier tests the design at each."""


class Unsupported(Value):
    """A part of a workload that no design will run, and so no figure includes."""

    name: str
    reason: str
    macs: int = 0


class Objective(StrEnum):
    LATENCY = auto()
    ENERGY = auto()
    AREA = auto()
    POWER = auto()
    TEMPERATURE = auto()
    COST = auto()


UNITS: dict[str, str] = {"latency": "s", "energy": "J", "area": "mm²", "power": "W", "temperature": "K", "cost": "USD"}
"""Of each objective."""


class Tolerance(Value):
    """Replaces the propagated bound for one output: |actual - exact| <= atol + rtol * |exact|."""

    rtol: float = 0.0
    atol: float = 0.0


class Mode(StrEnum):
    ADAPTIVE = auto()
    CERTIFIED = auto()


class Policy(Value):
    mode: Mode = Mode.ADAPTIVE
    foreign: bool = False


class Budget(Value):
    evaluations: int
    """Timings for each tuning shape. A failed candidate costs one; a reused observation costs none."""
    seconds: float
    """For the search. Verification comes on top."""
    tokens: int = 200_000
    """Of a language model, prompts and replies together."""
    profiles: int = 4
    idle: float = 900.0
    """The seconds after which a campaign that is left to outside proposers expires, if nothing happens in it."""


@dataclass(frozen=True)
class Task:
    """One region at one tuning shape: what a variant is measured on."""

    label: str
    source: RegionSource
    shape: Shape
    count: int = 1
    """How many of the workload's layers are this region at this shape."""
    layers: tuple[str, ...] = ()
    """Their names."""

    @property
    def region(self) -> Region:
        return self.source.region

    @property
    def sizes(self) -> Shape:
        """Its shape, with the fixed dimensions too."""
        return {name: known.min for name, known in self.source.dims.items()} | dict(self.shape)


class Contract(Value):
    name: str
    workload: tuple[Layer, ...]
    target: str
    objectives: tuple[Objective, ...]
    limits: dict[str, Quantity]
    """Upper bounds, by the name of a metric."""
    deterministic: bool
    policy: Policy
    budget: Budget
    search: str
    seed: int
    space: dict[str, tuple[Choice, ...]]
    tolerance: dict[str, Tolerance]
    technology: Technology | None = None
    """Present exactly when the target takes one."""
    unsupported: tuple[Unsupported, ...] = ()
    """Operators that are not regions, and the layers of `workload` that the target cannot run."""
    notes: tuple[str, ...] = ()
    """What was assumed or ignored in reading the campaign. Every report repeats them."""
    kernels: tuple[Foreign, ...] = ()
    """Those that have widened its design space so far."""
    wiring: Wiring | None = None
    """Present if its layers make up one function."""

    @cached_property
    def tasks(self) -> tuple[Task, ...]:
        """Equal layers make one task, under the first one's label. Unsupported layers make none."""
        named, skipped = len(self.workload) > 1, {item.name for item in self.unsupported}
        found: dict[object, Task] = {}
        for layer in self.workload:
            for shape in () if layer.name in skipped else layer.shapes:
                label = ":".join(filter(None, [layer.name * named, describe_shape(shape)])) or layer.name
                key = (layer.source.id, frozenset(shape.items()))
                task = found.get(key, Task(label, layer.source, shape, count=0))
                found[key] = replace(task, count=task.count + 1, layers=(*task.layers, layer.name))
        return tuple(found.values())

    @cached_property
    def sources(self) -> dict[str, RegionSource]:
        """The regions of its tasks, by id."""
        return {task.source.id: task.source for task in self.tasks}

    def prefix(self, task: int) -> str:
        """What the names of a task's own variables start with."""
        return f"{self.tasks[task].label}/" if len(self.tasks) > 1 else ""

    @property
    def terms(self) -> str:
        """A hash of all that cannot change: not its cell library and its corner, nor its foreign kernels."""
        return self.model_copy(
            update={"technology": self.technology and self.technology.bare, "kernels": ()}
        ).content_hash()

    @property
    def frozen(self) -> bool:
        """Equal calls must give equal bits, so nothing but the shape and the device may choose a variant."""
        return self.policy.mode is Mode.CERTIFIED or self.deterministic

    def widened(self, kernel: Foreign) -> "Contract":
        return self if kernel in self.kernels else self.model_copy(update={"kernels": (*self.kernels, kernel)})

    @property
    def attachments(self) -> tuple[str, ...]:
        """The digests of the files that were stored with it."""
        return (self.technology.liberty.digest,) if self.technology and self.technology.liberty else ()

    @property
    def measured(self) -> tuple[Objective, ...]:
        """What each evaluation must find out: the objectives, and whatever else has a limit."""
        return tuple(item for item in Objective if item in (Objective.LATENCY, *self.objectives, *self.limits))

    @property
    def bounds(self) -> dict[Objective, float]:
        """The limits that search can see broken, as it measures their metrics."""
        return {name: self.limits[name].value for name in self.measured if name in self.limits}
