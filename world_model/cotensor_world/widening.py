"""A kernel target's design space, widened by foreign kernels: each task's `source` says whose kernel it gets."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Protocol

from cotensor_world.contract import Choice, Contract
from cotensor_world.device import Device
from cotensor_world.errors import InputError
from cotensor_world.foreign import GENERATED, SOURCE, Foreign, unlaunchable
from cotensor_world.program import Program
from cotensor_world.quantities import format_amount
from cotensor_world.records import Candidate, Variant
from cotensor_world.space import Condition, Config, Constraint, DesignLayer, DesignSpace, Variable

_MEANING = "whose kernel it is; a foreign one has only tests for evidence"


class _Generated(Protocol):
    def candidate(self, config: Config) -> Candidate: ...


def parameter_values(variant: Variant) -> dict[str, int]:
    assert variant.foreign
    return {name: int(variant.config[name]) for name in variant.foreign.parameters}


def _values(kernel: Foreign, prefix: str, config: Config) -> dict[str, int]:
    return {name: int(config[f"{prefix}{kernel.name}.{name}"]) for name in kernel.parameters}


def _program(contract: Contract, task: int, kernel: Foreign, config: Config) -> Program:
    source, values = contract.tasks[task].source, _values(kernel, contract.prefix(task), config)
    return kernel.program(source.region, source.dims, values, None)


def _violation(contract: Contract, device: Device, task: int, kernel: Foreign, config: Config) -> str | None:
    if config.get(contract.prefix(task) + SOURCE) != kernel.name:
        return None
    try:
        program = _program(contract, task, kernel, config)
    except InputError as error:
        return error.cause
    most, limit = program.scratch_bytes.bounds(program.envelope)[1], contract.limits.get("scratch")
    if limit and most > limit.value:
        return f"it takes {format_amount(most, 'B')} of scratch, over the limit of {limit}"
    return unlaunchable(program, device)


def own_spaces(contract: Contract, device: Device, kernel: Foreign) -> Iterator[DesignSpace]:
    """Its parameters, for each task that it serves."""
    for number, task in enumerate(contract.tasks):
        if kernel.serves(task.region, task.shape):
            prefix = contract.prefix(number)
            variable = partial(Variable, layer=DesignLayer.KERNEL, tasks=(number,))
            chosen = (Condition(prefix + SOURCE, (kernel.name,)),)
            variables = [variable(prefix + SOURCE, domain=(kernel.name,), meaning=_MEANING)] + [
                variable(f"{prefix}{kernel.name}.{name}", domain=values, meaning="a macro in its source", under=chosen)
                for name, values in kernel.parameters.items()
            ]
            names, violation = tuple(v.name for v in variables), partial(_violation, contract, device, number, kernel)
            launch = Constraint("launch", names, violation, "the grid, the block and the memory suit the device")
            yield DesignSpace(tuple(variables), (launch,), (), (), {v.name: v.domain[0] for v in variables})


def _joined(generated: DesignSpace, source: str, foreign: Sequence[DesignSpace], only: Sequence[Choice]) -> DesignSpace:
    """Of one task. Where a campaign has pinned the source to a kernel that serves it, that is the one choice."""
    names = tuple(space.start[source] for space in foreign)
    domain = tuple(name for name in names if name in only) or (GENERATED, *names)
    ours = Condition(source, (None, GENERATED))

    def applies(config: Config) -> bool:
        return config.get(source) in ours.values

    def within(constraint: Constraint, config: Config) -> str | None:
        return constraint.violation(config) if applies(config) else None

    choice = Variable(source, DesignLayer.KERNEL, domain, _MEANING, tasks=generated.tasks)
    own = DesignSpace(
        (choice, *(replace(variable, under=(ours, *variable.under)) for variable in generated.variables)),
        tuple(replace(constraint, violation=partial(within, constraint)) for constraint in generated.constraints),
        generated.couplings,
        tuple(replace(relation, applies=applies) for relation in generated.relations),
        generated.start,
    )
    whole = DesignSpace.join([own, *(replace(space, variables=space.variables[1:]) for space in foreign)])
    return replace(whole, start={**whole.start, source: domain[0]})


class Widened:
    def __init__(self, contract: Contract, device: Device, generated: _Generated, space: DesignSpace) -> None:
        """`space` is that of the `generated` designs, with the contract's pins."""
        self._contract, self._device, self._generated, self._narrow = contract, device, generated, space

    @cached_property
    def space(self) -> DesignSpace:
        contract, only = self._contract, self._contract.space.get(SOURCE, ())
        foreign = [space for kernel in contract.kernels for space in own_spaces(contract, self._device, kernel)]
        return DesignSpace.join(
            [
                _joined(
                    group,
                    contract.prefix(group.tasks[0]) + SOURCE,
                    [space for space in foreign if space.tasks == group.tasks],
                    only,
                )
                for group in self._narrow.groups()
            ]
        )

    def _variant(self, task: int, config: Config, ours: Variant) -> Variant:
        prefix = self._contract.prefix(task)
        for kernel in self._contract.kernels:
            if config.get(prefix + SOURCE) == kernel.name:
                return Variant(
                    region=ours.region,
                    target=ours.target,
                    config={SOURCE: kernel.name, **_values(kernel, prefix, config)},
                    envelope=kernel.envelope(self._contract.tasks[task].region),
                    tuned_for=ours.tuned_for,
                    foreign=kernel,
                )
        return ours

    def candidate(self, config: Config) -> Candidate:
        ours = self._generated.candidate(self._narrow.resolve(config))
        variants = tuple(self._variant(task, config, variant) for task, variant in enumerate(ours.variants))
        return Candidate(shared=ours.shared, variants=variants, fallbacks=ours.fallbacks)
