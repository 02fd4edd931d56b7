"""How the layers of a workload make up one function."""

from cotensor_world.values import Value


class Step(Value):
    """One call of a layer. Values are known by name, and pass between steps whole."""

    layer: str
    arguments: tuple[str, ...]
    """One for each of its inputs."""
    results: tuple[str, ...]
    """One for each of its outputs."""


class Wiring(Value):
    inputs: tuple[str, ...]
    steps: tuple[Step, ...]
    """In the order that they run."""
    outputs: tuple[str, ...]
    origin: str | None = None
    """The digest of the benchmark's definition that it was made from, which is stored with the campaign."""

    @property
    def is_one_call(self) -> bool:
        """It is its only layer, unchanged."""
        return [(step.arguments, step.results) for step in self.steps] == [(self.inputs, self.outputs)]
