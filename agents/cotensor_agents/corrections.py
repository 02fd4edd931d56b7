"""Learns how the cost model errs, from regions of any structure, and puts that on its predictions."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from cotensor_agents.catalogue import predict
from cotensor_world.contract import Objective
from cotensor_world.policies import Correction
from cotensor_world.recorded import RecordedSpace
from cotensor_world.space import Config, CostRelation, DesignSpace, Prediction, spelled

_SHRINKAGE, _LEAST_EFFECT = 2.0, 0.002
"""The first is worth so many observations of no error."""


def correctable(space: DesignSpace) -> bool:
    """It is one task's, and predicts nothing but its time."""
    return len(space.tasks) == 1 and [relation.objective for relation in space.relations] == [Objective.LATENCY]


def _traits(space: DesignSpace, config: Config, prediction: Prediction) -> list[str]:
    settings = [f"{space.shortened(name)}={spelled(value)}" for name, value in config.items()]
    return [*settings, f"limited by {prediction.limited_by}"]


def _corrected(space: DesignSpace, relation: CostRelation, correction: Correction, config: Config) -> Prediction:
    prediction = relation.predict(config)
    factor = math.exp(sum(correction.effects.get(trait, 0) for trait in _traits(space, config, prediction)))
    time = prediction.quantity
    return replace(prediction, quantity=time.model_copy(update={"value": time.value * factor}))


def corrected(space: DesignSpace, correction: Correction | None) -> DesignSpace:
    if correction is None or not correctable(space):
        return space
    (relation,) = space.relations
    return replace(space, relations=(replace(relation, predict=partial(_corrected, space, relation, correction)),))


def _fitted(recorded: Sequence[RecordedSpace]) -> Correction:
    """Ridge regression of the errors' logarithms.

    An error that all of a space shares ranks nothing, so each has its own mean. A point weighs as its throughput does,
    since only the order of the quick ones matters.
    """
    samples = [
        [
            (_traits(some.space, config, guess), math.log(found.seconds / guess.quantity.value), found.seconds)
            for config, found in zip(some.space.listing, some.recordings.values(), strict=True)
            if found.seconds and (guess := predict(some.space, config))
        ]
        for some in recorded
    ]
    names = sorted({trait for rows in samples for traits, _, _ in rows for trait in traits})
    normal, moments = _SHRINKAGE * np.eye(len(names)), np.zeros(len(names))
    for traits, errors, times in (zip(*rows, strict=True) for rows in samples):
        weights = min(times) / np.array(times)
        columns = np.array([np.isin(names, some) for some in traits], float)
        columns -= weights @ columns / weights.sum()
        normal += columns.T @ (weights[:, None] * columns)
        moments += columns.T @ (weights * errors)
    where, effects = recorded[0].provenance, np.linalg.solve(normal, moments).round(4).tolist()
    assert where
    return Correction(
        target=where.contract.target,
        device=where.device,
        versions=where.versions,
        effects={name: effect for name, effect in zip(names, effects, strict=True) if abs(effect) >= _LEAST_EFFECT},
        observations=sum(map(len, samples)),
        workloads=tuple(sorted({some.workload for some in recorded if some.workload})),
    )


def learn(recorded: Sequence[RecordedSpace]) -> tuple[Correction, ...]:
    """One for each target, device and set of tools among them."""
    places: dict[object, list[RecordedSpace]] = {}
    for some in recorded:
        if (where := some.provenance) and correctable(some.space):
            device = where.device.model_copy(update={"name": ""})
            places.setdefault((where.contract.target, device, frozenset(where.versions.items())), []).append(some)
    return tuple(map(_fitted, places.values()))


def without(workload: str, correction: Correction, lessons: Iterable[RecordedSpace]) -> Correction | None:
    """As it would be had it never seen that workload. `lessons` are read only if it has."""
    if workload not in correction.workloads:
        return correction
    others = set(correction.workloads) - {workload}
    kept = [
        some for some in lessons if some.workload in others and some.provenance and correction.applies(some.provenance)
    ]
    return next(iter(learn(kept)), None)
