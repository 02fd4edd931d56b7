"""The C functions of a wired whole. Values that pass between its layers live in the scratch, after the layers' own."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from cotensor_tools.packing.calls import Calls, spans
from cotensor_tools.packing.spelling import Interface
from cotensor_world.region import Signature, Tensor
from cotensor_world.sizes import ZERO, Size
from cotensor_world.wiring import Step, Wiring

_BOUNDARY = 256


def _padded(size: Size) -> Size:
    return size.ceil_div(_BOUNDARY) * _BOUNDARY


@dataclass(frozen=True)
class Chain:
    interface: Interface
    steps: tuple[tuple[Step, Calls], ...]
    places: Mapping[str, str]
    """For each value, an expression."""
    passing: Size
    """The bytes of those that are in the scratch."""

    @staticmethod
    def of(wiring: Wiring, layers: Mapping[str, Calls]) -> "Chain | None":
        """None unless each value has one type and shape wherever it is used, and each output a buffer of its own."""
        if any(step.layer not in layers for step in wiring.steps):
            return None
        steps = tuple((step, layers[step.layer]) for step in wiring.steps)
        values, homes = dict[str, Tensor](), {name: name for name in wiring.inputs}
        for step, calls in steps:
            signature = calls.interface.signature
            given = dict(zip((tensor.name for tensor in signature.inputs), step.arguments, strict=True))
            for name, tensor in zip(step.arguments, signature.inputs, strict=True):
                known = values.setdefault(name, replace(tensor, name=name))
                if (known.dtype, known.shape) != (tensor.dtype, tensor.shape) or not (
                    tensor.shape or name in wiring.inputs
                ):
                    return None
            for name, tensor in zip(step.results, signature.outputs, strict=True):
                if name in homes:
                    return None
                values[name] = replace(tensor, name=name, into=None)
                homes[name] = homes[given[tensor.into]] if tensor.into else name
        ends = {homes[name]: name for name in wiring.outputs}
        if len(ends) < len(wiring.outputs) or any(name not in values for name in wiring.outputs):
            return None
        overwritten = {home: name for name, home in homes.items() if home != name and home in wiring.inputs}
        outputs = [values[name] for home, name in ends.items() if home not in wiring.inputs]
        outputs += [replace(values[name], into=home) for home, name in overwritten.items()]
        dims = {name: known for _, calls in steps for name, known in calls.interface.signature.dims.items()}
        inputs = tuple(values[name] for name in wiring.inputs if name in values)
        interface = Interface(Signature(dict(sorted(dims.items())), inputs, tuple(outputs)))
        places, passing = dict[str, str](), ZERO
        homes = {name: home for name, home in homes.items() if name in values}
        for home in dict.fromkeys(homes.values()):
            if home in wiring.inputs:
                places[home] = interface.input(home)
            elif home in ends:
                places[home] = interface.output(values[ends[home]])
            else:
                places[home] = f"passing + ({interface.size(passing)})"
                passing += _padded(values[home].bytes)
        return Chain(interface, steps, {name: places[home] for name, home in homes.items()}, passing)

    def _dims(self, calls: Calls) -> list[str]:
        return [self.interface.dim(name) for name in calls.interface.signature.dims]

    def _arguments(self, step: Step, calls: Calls) -> list[str]:
        outputs = zip(step.results, calls.interface.signature.outputs, strict=True)
        named = [*step.arguments, *(name for name, tensor in outputs if not tensor.into)]
        return [*(self.places[name] for name in named), "scratch", "own", *self._dims(calls)]

    def _own(self, refusal: str) -> Iterator[str]:
        """Leaves in `own` the most scratch that a layer needs."""
        yield "long long own = 0, needed;"
        for call in dict.fromkeys(f"ct_needs{calls.number}({', '.join(self._dims(calls))})" for _, calls in self.steps):
            yield f"if ((needed = {call}) < 0) return {refusal};"
            yield "if (needed > own) own = needed;"
        yield f"own = (own + {_BOUNDARY - 1}) / {_BOUNDARY} * {_BOUNDARY};"
        yield f"needed = own + {self.interface.size(self.passing)};"

    def bodies(self) -> tuple[list[str], list[str]]:
        """As a layer's. Every step is guarded before the first is launched."""
        running = [
            *self._own("COTENSOR_SHAPE"),
            *spans(self.interface),
            "if (status) return status;",
            *["char *passing = (char *)scratch + own;"] * bool(self.passing.terms),
            *(calls.guarded(self._arguments(step, calls)) for step, calls in self.steps),
            *(calls.started(self._arguments(step, calls)) for step, calls in self.steps),
        ]
        return [*self._own("-1"), "return needed;"], running
