"""Which variables mattered: a ridge regression of the objective's logarithm on one term for each value."""

from dataclasses import dataclass
from random import Random

import numpy as np
from numpy.typing import NDArray

from cotensor_ui.findings.view import Scope, View
from cotensor_world.contract import Choice
from cotensor_world.quantities import Evidence, Quantity
from cotensor_world.space import Variable

Matrix = NDArray[np.float64]
FEWEST, MOST, NEAR, _RIDGES, _TRUSTED = 6, 2000, 10, (0.25, 1, 4), 0.3


@dataclass(frozen=True)
class Level:
    value: Choice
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
    """That it was fitted to: all, or a sample."""
    far: int
    """How many were left out, as they are over `NEAR` times the best and would drown what tells the others apart."""
    explained: float
    """The share of the variance that the fit predicts for a result that it was not fitted to."""
    influences: list[Influence]
    """The greatest first."""

    @property
    def weak(self) -> bool:
        return self.explained < _TRUSTED


def _estimate(share: float) -> Quantity:
    return Quantity(value=share, unit="", evidence=Evidence.PREDICTED)


def _fit(terms: Matrix, logs: Matrix) -> tuple[Matrix, float]:
    """The weights under the ridge that best predicts each result from the others, and the variance that it explains."""
    spectrum, basis = np.linalg.eigh(terms.T @ terms)
    turned, fits = terms @ basis, []
    for ridge in _RIDGES:
        weights = (turned.T @ logs) / (spectrum + ridge)
        leverage = turned**2 @ (1 / (spectrum + ridge)) + 1 / len(logs)
        fits.append(
            (basis @ weights, 1 - float(np.mean(((logs - turned @ weights) / (1 - leverage)) ** 2) / logs.var()))
        )
    return max(fits, key=lambda fit: fit[1])


def importance(view: View, scope: Scope, objective: str) -> Importance | None:
    """None with too few results, or with nothing that varies among them."""
    points = [point for point in view.points(scope) if point.values.get(objective, 0) > 0]
    bar = NEAR * min((point.values[objective] for point in points), default=0)
    near = [point for point in points if point.values[objective] <= bar]
    points, far = (near, len(points) - len(near)) if len(near) >= 2 * FEWEST else (points, 0)
    points = Random(0).sample(points, MOST) if len(points) > MOST else points
    configs, varied = [point.row.entry.config for point in points], []
    for variable in scope.variables if len(points) >= FEWEST else ():
        places: dict[Choice | None, int] = {value: place for place, value in enumerate(variable.domain)}
        name = variable.name
        codes = np.array([places.get(config.get(name), -1) for config in configs])
        if len(tried := np.unique(codes[codes >= 0])) > 1:
            # Where it does not exist its terms are 0, so that goes to the credit of the variable that it depends on.
            taken, exists = codes[:, None] == tried, codes[:, None] >= 0
            counts = taken.sum(axis=0)
            varied.append((variable, dict(zip(tried, counts, strict=True)), taken - exists * counts / counts.sum()))
    logs = np.log([point.values[objective] for point in points])
    if not varied or not np.ptp(logs):
        return None
    weights, explained = _fit(np.hstack([block for _, _, block in varied]), logs - logs.mean())
    effects = np.split(weights, np.cumsum([len(tries) for _, tries, _ in varied])[:-1])
    variances = [float(np.var(block @ effect)) for (_, _, block), effect in zip(varied, effects, strict=True)]
    influences = []
    for (variable, tries, _), effect, variance in zip(varied, effects, variances, strict=True):
        costs = zip(tries.items(), np.expm1(effect - effect.min()), strict=True)
        levels = [Level(variable.domain[place], int(count), _estimate(cost)) for (place, count), cost in costs]
        influences.append(Influence(variable, _estimate(variance / (sum(variances) or 1)), levels))
    influences.sort(key=lambda influence: -influence.share.value)
    return Importance(len(points), far, max(explained, 0), influences)
