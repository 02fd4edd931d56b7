"""The clock's part in a ranked search. Every metric moves one way with it, so its values need not be listed."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cotensor_agents.surrogate import Floats
from cotensor_agents.trials import Trial
from cotensor_world.accelerator.architecture import VARIABLES, effort_of
from cotensor_world.accelerator.clocking import divides
from cotensor_world.space import Config

_BLIND, _UNLIKE, _ALIKE = 0.25, 0.12, 0.03
"""The caution, as a logarithm: with nothing timed, with only unlike netlists timed, and with others of its kind."""
_SLOWER = 4


def _netlist(config: Config) -> tuple[object, ...]:
    """The first is its kind: those of one kind have their critical path in the same logic."""
    return (effort_of(config), divides(int(config["rows"]), int(config["cols"]))), *(config[name] for name in VARIABLES)


def path_errors(configs: Sequence[Config], timed: Sequence[Trial], errors: Floats) -> tuple[Floats, Floats]:
    """For each configuration, what to add to the logarithm of its predicted path, and the caution on top of that."""
    exact = {_netlist(trial.config): error for trial, error in zip(timed, errors, strict=True)}
    by_kind = {kind: [e for (other, *_), e in exact.items() if other == kind] for kind, *_ in exact}
    guesses = {kind: (np.mean(e), _ALIKE + max(e) - np.mean(e)) for kind, e in by_kind.items()}
    otherwise = (errors.mean(), _UNLIKE) if timed else (0, _BLIND)
    found = [
        (exact[key], 0) if (key := _netlist(config)) in exact else guesses.get(key[0], otherwise) for config in configs
    ]
    error, caution = np.array(found, float).T
    return error, caution


def at_every_clock(slowest: Floats, fastest: Floats, clocks: Floats) -> Floats:
    """By point, clock and metric, from the metrics at both ends. Each is linear in the clock or in its period."""
    if len(clocks) == 1:
        return slowest[:, None]
    rising, falling = ((v - v[0]) / (v[-1] - v[0]) for v in (clocks, 1 / clocks))
    along = np.where((fastest < slowest)[:, None], falling[:, None], rising[:, None])
    return np.asarray(slowest[:, None] + along * (fastest - slowest)[:, None])


def worth_trying(excess: Floats, safe: NDArray[np.bool_], slower_pays: bool) -> NDArray[np.intp]:
    """For each point, the fastest of its best safe clocks; or some from there to the slowest of those.

    Both arguments are by point and clock. The slowest clock of all counts as safe.
    """
    cost = np.where(safe | (np.arange(safe.shape[1]) == 0), excess, np.inf)
    best = cost <= cost.min(axis=1, keepdims=True) + 1e-9
    slowest, fastest = best.argmax(axis=1), best.shape[1] - 1 - best[:, ::-1].argmax(axis=1)
    return np.linspace(fastest, slowest, _SLOWER if slower_pays else 1).round().astype(np.intp).T
