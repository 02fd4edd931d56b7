"""A Gaussian process on what the cost model gets wrong.

It models throughput, as a share of the best seen, so that very slow points do not drown the differences between
good ones. Its mean is the cost model's throughput, trusted as far as the observations bear it out.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cotensor_agents.moves import is_ordered
from cotensor_world.space import Config, DesignSpace

Floats = NDArray[np.float64]
_NOISE, _PRIOR_SPREAD, _LENGTHS = 0.02, 0.08, (2.0, 4.0, 8.0)
_erf = np.vectorize(math.erf, otypes=[float])


def features(space: DesignSpace, configs: Sequence[Config]) -> Floats:
    """Ranks for ordered variables, and one column a value for the others. Distances between rows are L1."""
    columns = []
    for variable in space.variables:
        ranks = {value: rank for rank, value in enumerate(variable.domain)}
        absent = ranks[space.start[variable.name]]
        column = np.array([ranks.get(config.get(variable.name, ""), absent) for config in configs], float)
        if is_ordered(variable) or len(ranks) == 2:
            columns.append(column * 0.6)
        else:
            columns += [(column == rank) * 0.75 for rank in ranks.values()]
    return np.stack(columns, axis=1)


def _distances(a: Floats, b: Floats) -> Floats:
    return np.abs(a[:, None, :] - b[None, :, :]).sum(axis=2)  # type: ignore[no-any-return]


def choose(
    seen: Floats, seen_prior: Floats, throughput: Floats, pool: Floats, pool_prior: Floats, count: int
) -> list[tuple[int, float]]:
    """Rows of `pool` by expected improvement, each with its expected throughput.

    After each choice its surroundings are treated as known, which spreads a batch out. With nothing seen, the first
    choice is the cost model's best.
    """
    mean, variance, length, spread = pool_prior.copy(), np.ones(len(pool)), _LENGTHS[1], _PRIOR_SPREAD
    explained = np.zeros((0, len(pool)))
    if len(seen):
        centred = seen_prior - seen_prior.mean()
        trust = max((centred @ throughput + 0.1) / (centred @ centred + 0.1), 0.25)  # shrunk towards 1
        residual = throughput - throughput.mean() - trust * centred
        apart = _distances(seen, seen)

        def fit(length: float) -> tuple[float, float, float, Floats]:
            factor = np.linalg.cholesky(np.exp(-apart / length) + _NOISE * np.eye(len(seen)))
            whitener = np.linalg.inv(factor)
            scale = (np.square(whitener @ residual).sum() + 2 * _PRIOR_SPREAD**2) / (len(seen) + 2)
            return len(seen) * math.log(scale) + 2 * np.log(factor.diagonal()).sum(), length, math.sqrt(scale), whitener

        _, length, spread, whitener = min(map(fit, _LENGTHS), key=lambda result: result[0])
        explained = whitener @ np.exp(-_distances(seen, pool) / length)
        mean = throughput.mean() + trust * (pool_prior - seen_prior.mean()) + explained.T @ (whitener @ residual)
        variance -= np.square(explained).sum(axis=0)
    chosen: list[tuple[int, float]] = []
    for _ in range(min(count, len(pool))):
        deviation = spread * np.sqrt(np.maximum(variance, 1e-9))
        z = (mean - 1) / deviation
        improvement = deviation * (z * (1 + _erf(z / math.sqrt(2))) / 2 + np.exp(-z * z / 2) / math.sqrt(2 * math.pi))
        improvement += 1e-9 * mean
        improvement[[row for row, _ in chosen]] = -math.inf
        best = int(improvement.argmax())
        chosen.append((best, float(mean[best])))
        covariance = np.exp(-_distances(pool[best : best + 1], pool)[0] / length) - explained[:, best] @ explained
        explained = np.vstack([explained, covariance / math.sqrt(max(variance[best], 0) + _NOISE)])
        variance -= np.square(explained[-1])
    return chosen
