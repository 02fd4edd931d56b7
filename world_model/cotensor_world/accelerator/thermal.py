"""Steady-state temperature, from a network of thermal resistances in the manner of HotSpot's block model.

The die is a square, cut into one strip for each block in the order that data flows. Heat goes down through silicon,
interface, spreader and sink to the air, and sideways between neighbours.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cotensor_world.accelerator.architecture import Architecture
from cotensor_world.accelerator.physical import logic_transistors, sram_area
from cotensor_world.accelerator.power import Power
from cotensor_world.device import Technology


class _Layer(NamedTuple):
    metres: float
    conductivity: float
    """Watts a metre a kelvin."""

    def down(self, area: float) -> float:
        return self.conductivity * area / self.metres

    def sideways(self, edge: float, distance: float) -> float:
        return self.conductivity * self.metres * edge / distance


_SILICON, _INTERFACE, _SPREADER, _SINK = (
    _Layer(0.15e-3, 130),
    _Layer(0.02e-3, 4),
    _Layer(1e-3, 400),
    _Layer(6.9e-3, 400),
)
_SPREADER_SIDE = 30e-3


class Block(NamedTuple):
    name: str
    area: float
    """In mm²."""
    watts: float


def floorplan(hardware: Architecture, technology: Technology, logic_area: float, power: Power) -> list[Block]:
    """The logic's area goes to its blocks by their transistors. So does its power, unless that is the array's alone."""
    counts, memories = logic_transistors(hardware), hardware.memories
    shares = {name: count / sum(counts.values()) for name, count in counts.items()}

    def logic(name: str, sram: float = 0.0) -> Block:
        heat = shares[name] if technology.liberty else name == "array"
        return Block(name, logic_area * shares[name] + sram, power.logic * heat)

    return [
        logic("control", sram_area(memories[4:], technology)),
        Block("scratchpad", sram_area(memories[:2], technology), power.scratchpad),
        logic("array"),
        Block("accumulator", sram_area(memories[2:3], technology), power.accumulator),
        logic("requantisers", sram_area(memories[3:4], technology)),
    ]


def rises(blocks: Sequence[Block], cooling: float) -> list[float]:
    """How many kelvin each block is above the air. It solves G·ΔT = P."""
    areas, layers = [block.area * 1e-6 for block in blocks], (_SILICON, _INTERFACE, _SPREADER)
    side, count = math.sqrt(die := sum(areas)), len(blocks)
    plate = max(_SPREADER_SIDE, 2 * side)
    # Each layer has a node for each block. Then come the spreader beyond the die, and the sink.
    rim, sink = len(layers) * count, len(layers) * count + 1
    outwards = _SPREADER.sideways(2 * math.pi, math.log(plate / side))
    links = [(rim, sink, _SPREADER.down(plate**2 - die))]
    for depth, layer in enumerate(layers):
        for at, area in enumerate(areas):
            node = depth * count + at
            if at:
                links.append((node - 1, node, layer.sideways(side, (areas[at - 1] + area) / side / 2)))
            if layer is _SPREADER:
                links.append((node, rim, outwards * area / die))
            links.append((node, sink if layer is _SPREADER else node + count, layer.down(area)))
    conductance, heat = np.zeros((sink + 1, sink + 1)), np.zeros(sink + 1)
    for first, second, value in links:
        conductance[first, second] = conductance[second, first] = -value
    conductance -= np.diag(conductance.sum(axis=1))
    conductance[sink, sink] += 1 / (1 / _SINK.down(plate**2) + cooling)
    heat[:count] = [block.watts for block in blocks]
    return [float(rise) for rise in np.linalg.solve(conductance, heat)[:count]]


def hottest(hardware: Architecture, technology: Technology, logic_area: float, power: Power) -> tuple[float, str]:
    """Its temperature in kelvin, and its name."""
    blocks = floorplan(hardware, technology, logic_area, power)
    rise, name = max(zip(rises(blocks, technology.corner.cooling), (block.name for block in blocks), strict=True))
    return technology.ambient + rise, name
