"""Yield and the cost of a good die, by the model of Chiplet Actuary."""

import math
from dataclasses import dataclass

import numpy as np

from cotensor_world.quantities import Quantity, predicted

COST_TABLE = "chiplet-actuary"
_PROCESSES = {5: (0.11, 16_988), 7: (0.09, 9_346), 14: (0.08, 3_984), 28: (0.07, 2_891), 55: (0.07, 1_937)}
"""By node: the defects in a cm², and the dollars of a 300 mm wafer."""
_USABLE_MM, _SCRIBE_MM, _CLUSTERING = 290, 0.2, 10


@dataclass(frozen=True)
class Die:
    area: float
    """In mm²."""
    node_nm: float

    def _process(self, column: int) -> float:
        """Between two nodes of the table it is interpolated, on logarithms. Beyond its ends it is the nearer end's."""
        known = np.log([row[column] for row in _PROCESSES.values()])
        return math.exp(np.interp(math.log(self.node_nm), np.log(list(_PROCESSES)), known))

    @property
    def good_share(self) -> float:
        return (1 + self._process(0) * self.area / 100 / _CLUSTERING) ** -_CLUSTERING

    @property
    def on_a_wafer(self) -> float:
        plot = (math.sqrt(self.area) + _SCRIBE_MM) ** 2
        return math.pi * (_USABLE_MM / 2) ** 2 / plot - math.pi * _USABLE_MM / math.sqrt(2 * plot)

    @property
    def cost(self) -> float:
        return self._process(1) / max(self.on_a_wafer, 1) / self.good_share

    @property
    def metrics(self) -> dict[str, Quantity]:
        return predicted("USD", cost=self.cost) | predicted("", **{"yield": self.good_share})

    def __str__(self) -> str:
        below, above = [n for n in _PROCESSES if n <= self.node_nm], [n for n in _PROCESSES if n >= self.node_nm]
        nodes = " and ".join(map(str, dict.fromkeys(below[-1:] + above[:1])))
        how = f"interpolated between {nodes} nm" if below and above else f"at {nodes} nm, the nearest that it has"
        return (
            f"{self.metrics['cost']} for a good die of {self.area:.3g} mm², before layout: "
            f"{self.good_share:.2%} of {max(self.on_a_wafer, 0):,.0f} on a wafer of ${self._process(1):,.0f}; "
            f"from the table {COST_TABLE} {f'at {nodes} nm' if self.node_nm in _PROCESSES else how}"
        )
