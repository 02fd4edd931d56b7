"""A workload of many layers, as a file describes it."""

from cotensor_world.contract import Layer, Unsupported
from cotensor_world.values import Value


class Network(Value):
    layers: tuple[Layer, ...]
    unsupported: tuple[Unsupported, ...] = ()
    """The operators that are not regions. No two of these and of the layers share a name."""
    notes: tuple[str, ...] = ()
