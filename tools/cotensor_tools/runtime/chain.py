"""The kernels of several layers, called in turn as one function."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from cotensor_tools.runtime import tracing
from cotensor_tools.runtime.arrays import CUPY
from cotensor_tools.runtime.backend import Backend, LaunchError
from cotensor_tools.runtime.calls import Prepared
from cotensor_tools.runtime.guard import Call, Extents, Guard, require_count
from cotensor_tools.runtime.kernel import Kernel
from cotensor_tools.runtime.planner import Plan
from cotensor_tools.runtime.route import Route
from cotensor_world.errors import GuardError, InputError, excerpt, suggest
from cotensor_world.sizes import Shape
from cotensor_world.wiring import Step, Wiring

_MOST_ROUTES = 256


class _Own(threading.local):
    def __init__(self) -> None:
        self.routes: dict[Call, Route | None] = {}
        """None for a call that must go through each kernel."""


class _Routes:
    def __init__(self) -> None:
        self.own = _Own()

    def forget(self) -> None:
        self.own = _Own()


class Chain:
    def __init__(self, backend: Backend, kernels: Mapping[str, Kernel], wiring: Wiring) -> None:
        self._backend, self._kernels, self._wiring = backend, kernels, wiring
        self.design, self._captured = next(iter(kernels.values())).design, list[object]()
        last_use = {name: n for n, step in enumerate(wiring.steps) for name in (*step.results, *step.arguments)}
        spent = {name: number for name, number in last_use.items() if name not in wiring.outputs}
        self._steps = [
            (kernels[step.layer], step.arguments, step.results, [name for name in spent if spent[name] == number])
            for number, step in enumerate(wiring.steps)
        ]
        # The position of the argument in whose memory each value lies.
        positions, uses, written = {name: at for at, name in enumerate(wiring.inputs)}, [], []
        for kernel, arguments, results, _ in self._steps:
            signature = kernel.signature
            uses += [
                (positions[name], t) for name, t in zip(arguments, signature.inputs, strict=True) if name in positions
            ]
            for result, into in zip(results, signature.in_place, strict=True):
                if into is not None and arguments[into] in positions:
                    written.append(positions.setdefault(result, positions[arguments[into]]))
        self._guard, self._routes = Guard(wiring.inputs, uses, written, self._check).accept, _Routes()
        for kernel in dict.fromkeys(kernels.values()):
            kernel.followers.append(self._routes.forget)
        # On a route every step gets the same word for a scalar, and none can wait to read one from an array.
        scalars = {
            (name, tensor.dtype)
            for kernel, arguments, _, _ in self._steps
            for name, tensor in zip(arguments, kernel.signature.inputs, strict=True)
            if not tensor.shape
        }
        self._routable = len(scalars) == len(dict(scalars).keys() & wiring.inputs)

    def __call__(self, *arguments: Any) -> Any:
        require_count(self._wiring.inputs, arguments)
        if tracing.is_compiling():
            return self._step_by_step(arguments)
        try:
            call, words, usable = self._guard(arguments)  # no step may write before a later one has accepted them
        except GuardError:
            if tracing.is_traced(arguments):
                return self._step_by_step(arguments)
            raise
        routes, direct = self._routes.own.routes, usable and self._routable
        if direct and (route := routes.get(call)) and not (route.locate and route.locate() != call.device):
            try:
                if (results := route(arguments, words)) is not None:
                    return results
            except LaunchError:
                del routes[call]  # only a step's own kernel can give up on a variant
                raise
            del routes[call]
        served: list[Prepared | None] | None = [] if direct and call not in routes else None
        results = self._step_by_step(arguments, served, call.library is CUPY and self._capturing(call))
        if served is not None:
            if len(routes) >= _MOST_ROUTES:
                routes.clear()
            plain = [step for step in served if step and not step.program.takes]
            routes[call] = Route(self._backend, self._wiring, call, plain, self._captured) if plain == served else None
        return results

    def _capturing(self, call: Call) -> bool:
        return self._backend.capturing(call.library.stream_finder(call.device)())

    def _step_by_step(
        self, arguments: Sequence[Any], served: list[Prepared | None] | None = None, keep: bool = False
    ) -> Any:
        """It adds to `served` what made each step's call. CuPy would reuse a graph's memory, unless that is kept."""
        wiring = self._wiring
        values = dict(zip(wiring.inputs, arguments, strict=True))
        for kernel, taken, given, spent in self._steps:
            results = kernel(*[values[name] for name in taken])
            if served is not None:
                served.append(kernel.prepared_for([values[name] for name in taken]))
            values.update(zip(given, results if len(given) > 1 else (results,), strict=True))
            if keep:
                self._captured.append(results)
            for name in spent:
                del values[name]
        return tuple(values[name] for name in wiring.outputs) if wiring.outputs[1:] else values[wiring.outputs[0]]

    def _shapes(self, extents: Extents) -> Iterator[tuple[Step, Shape]]:
        known = {self._wiring.inputs[position]: seen for position, seen in extents.items()}
        for step in self._wiring.steps:
            kernel = self._kernels[step.layer]
            named = enumerate(zip(step.arguments, kernel.signature.inputs, strict=True))
            yield step, (shape := kernel.shape_of({at: known[name] for at, (name, tensor) in named if tensor.shape}))
            known.update(zip(step.results, (tensor.extents(shape) for tensor in kernel.signature.outputs), strict=True))

    def _check(self, extents: Extents) -> Shape:
        return {name: size for _, shape in self._shapes(extents) for name, size in shape.items()}

    def explain(self, *arguments: Any, **sizes: int) -> dict[str, Plan]:
        """By layer, the plan for a call with these arguments, or else with these sizes."""
        if arguments and sizes:
            raise InputError("both arguments and sizes were given", "Give one or the other")
        if arguments:
            call = self._guard(arguments)[0]
            shapes = self._shapes({position: view.shape for position, view in call.views.items()})
            return {s.layer: self._kernels[s.layer].plan(call.library, call.device, shape) for s, shape in shapes}
        dims = {name for kernel in self._kernels.values() for name in kernel.signature.dims}
        for name in sizes.keys() - dims:
            raise InputError(f"there is no ranged dimension {excerpt(name)}", suggest(name, dims))
        return {
            layer: kernel.explain(**{name: sizes[name] for name in sizes.keys() & kernel.signature.dims.keys()})
            for layer, kernel in self._kernels.items()
        }

    def pin(self, choice: Mapping[str, Plan | str | None] | str | None) -> None:
        """By layer, or the same for all. Equal layers share their pins."""
        chosen = choice if isinstance(choice, Mapping) else dict.fromkeys(self._kernels, choice)
        for layer in chosen.keys() - self._kernels.keys():
            raise InputError(f"there is no layer {excerpt(layer)}", suggest(str(layer), self._kernels))
        for layer, one in chosen.items():
            self._kernels[layer].pin(one)

    @property
    def calibration(self) -> str:
        return next(iter(self._kernels.values())).calibration

    @calibration.setter
    def calibration(self, word: str) -> None:
        for kernel in self._kernels.values():
            kernel.calibration = word

    def check(self) -> None:
        for kernel in self._kernels.values():
            kernel.check()

    def __deepcopy__(self, memo: object) -> Self:
        return self
