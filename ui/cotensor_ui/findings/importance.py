"""Which variables mattered: a ridge regression of the objective's logarithm on one term for each value."""

from dataclasses import dataclass

import numpy as np

from cotensor_ui.findings.view import Scope, View
from cotensor_world.contract import Choice
from cotensor_world.quantities import Evidence, Quantity
from cotensor_world.space import Variable

FEWEST, _RIDGE, _TRUSTED = 6, 0.5, 0.3


@dataclass(frozen=True)
class Level:
    value: Choice | None
    """None where the variable does not exist."""
    tried: int
    cost: Quantity
    """The share by which it is worse than the variable's best value, other things being equal."""


@dataclass(frozen=True)
class Influence:
    variable: Variable
    share: Quantity
    """Of the variance of all the terms."""
    levels: list[Level]
    """In the domain's order."""


@dataclass(frozen=True)
class Importance:
    results: int
    explained: float
    """The share of the variance that the fit predicts for a result that it was not fitted to."""
    influences: list[Influence]
    """The greatest first."""

    @property
    def weak(self) -> bool:
        return self.explained < _TRUSTED


def _estimate(share: float) -> Quantity:
    return Quantity(value=share, unit="", evidence=Evidence.PREDICTED)


def importance(view: View, scope: Scope, objective: str) -> Importance | None:
    """None with too few results, or with nothing that varies among them."""
    points = [point for point in view.points(scope) if point.values.get(objective, 0) > 0]
    if len(points) < FEWEST:
        return None
    configs, varied = [point.row.entry.config for point in points], []
    for variable in scope.variables:
        places: dict[Choice | None, int] = {value: place for place, value in enumerate(variable.domain)}
        name, absent = variable.name, len(places)
        tried, codes = np.unique([places.get(config.get(name), absent) for config in configs], return_inverse=True)
        if len(tried) > 1:
            varied.append((variable, [(*variable.domain, None)[place] for place in tried], np.eye(len(tried))[codes]))
    logs = np.log([point.values[objective] for point in points])
    if not varied or not np.ptp(logs):
        return None
    terms, logs = np.hstack([block - block.mean(axis=0) for _, _, block in varied]), logs - logs.mean()
    inverse = np.linalg.inv(terms.T @ terms + _RIDGE * np.eye(terms.shape[1]))
    weights, leverage = inverse @ (terms.T @ logs), ((terms @ inverse) * terms).sum(axis=1) + 1 / len(points)
    left_out = (logs - terms @ weights) / (1 - leverage)
    effects = np.split(weights, np.cumsum([len(values) for _, values, _ in varied])[:-1])
    variances = [float(np.var(block @ effect)) for (_, _, block), effect in zip(varied, effects, strict=True)]
    influences = []
    for (variable, values, block), effect, variance in zip(varied, effects, variances, strict=True):
        costs = map(_estimate, np.expm1(effect - effect.min()))
        levels = [Level(*level) for level in zip(values, map(int, block.sum(axis=0)), costs, strict=True)]
        influences.append(Influence(variable, _estimate(variance / (sum(variances) or 1)), levels))
    explained = max(1 - float(np.mean(left_out**2) / np.var(logs)), 0)
    return Importance(len(points), explained, sorted(influences, key=lambda influence: -influence.share.value))
