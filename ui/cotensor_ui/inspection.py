"""A contract, resolved, as plain values. Their JSON is what `inspect --json` prints."""

from cotensor_world.analysis import compulsory_bytes, multiply_accumulates, warnings_for
from cotensor_world.contract import Choice, Contract, Layer, Unsupported
from cotensor_world.errors import InputError
from cotensor_world.obligations import Obligation
from cotensor_world.region import Tensor
from cotensor_world.space import DesignSpace, Variable, listed
from cotensor_world.targets import TARGETS, require_runnable
from cotensor_world.values import Value


class TensorSummary(Value):
    dtype: str
    shape: tuple[int, ...]


class RegionSummary(Value):
    name: str
    macs: int
    bytes: int
    inputs: dict[str, TensorSummary]
    outputs: dict[str, TensorSummary]


class VariableSummary(Value):
    name: str
    layer: str
    stage: str
    domain: tuple[Choice, ...]
    meaning: str
    exists_when: tuple[str, ...]
    possible: str
    """What it may be pinned to, where that is more than its domain."""


class CouplingSummary(Value):
    variables: tuple[str, ...]
    kind: str
    reason: str


class GroupSummary(Value):
    """A part of the design space that is searched on its own."""

    variables: tuple[VariableSummary, ...]
    constraints: tuple[str, ...]
    rules: dict[str, str]
    """What each constraint demands, in words."""
    couplings: tuple[CouplingSummary, ...]
    cost_relations: tuple[str, ...]


class Inspection(Value):
    contract: Contract
    regions: tuple[RegionSummary, ...]
    unsupported: tuple[Unsupported, ...]
    """Layers that the target cannot run, and operators that are not regions."""
    space: tuple[GroupSummary, ...]
    obligations: tuple[Obligation, ...]
    warnings: tuple[str, ...]


def _region(layer: Layer) -> RegionSummary:
    region, shape = layer.source.region, layer.shapes[0]

    def described(tensors: tuple[Tensor, ...]) -> dict[str, TensorSummary]:
        return {tensor.name: TensorSummary(dtype=tensor.dtype, shape=tensor.extents(shape)) for tensor in tensors}

    return RegionSummary(
        name=layer.name,
        macs=multiply_accumulates(region, shape),
        bytes=compulsory_bytes(region, shape),
        inputs=described(region.signature.inputs),
        outputs=described(region.signature.outputs),
    )


def _variable(variable: Variable) -> VariableSummary:
    return VariableSummary(
        name=variable.name,
        layer=variable.layer,
        stage=variable.stage,
        domain=variable.domain,
        meaning=variable.meaning,
        exists_when=tuple(map(str, variable.under)),
        possible=listed(variable.possible),
    )


def summarise_space(space: DesignSpace) -> tuple[GroupSummary, ...]:
    return tuple(
        GroupSummary(
            variables=tuple(map(_variable, group.variables)),
            constraints=tuple(constraint.name for constraint in group.constraints),
            rules={constraint.name: constraint.rule for constraint in group.constraints},
            couplings=tuple(
                CouplingSummary(variables=c.variables, kind=c.kind, reason=c.reason) for c in group.couplings
            ),
            cost_relations=tuple(
                f"{relation.objective}, valid for {relation.valid_for}" for relation in group.relations
            ),
        )
        for group in space.groups()
    )


def inspection(contract: Contract, space: DesignSpace) -> Inspection:
    warnings = warnings_for(contract)
    try:
        require_runnable(contract)
    except InputError as error:
        warnings.append(f"run will refuse this: {error.cause}")
    return Inspection(
        contract=contract,
        regions=tuple(map(_region, contract.workload)),
        unsupported=contract.unsupported,
        space=summarise_space(space),
        obligations=TARGETS[contract.target].obligations(contract),
        warnings=tuple(warnings),
    )
