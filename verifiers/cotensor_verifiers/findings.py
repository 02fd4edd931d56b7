"""What a checker hands back. The judge makes a `Check` of it, which describes the fields."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from cotensor_world.quantities import Quantity
from cotensor_world.records import Artefact, Built, Result, Synthesised, TaskResult


@dataclass(frozen=True)
class Finding:
    result: Result
    detail: str = ""
    """What was covered, or the counterexample, or why there is no answer. A pass may be worded from its counts."""
    trusted: tuple[str, ...] = ()
    metrics: Mapping[str, Quantity] = field(default_factory=dict)
    cycles: int | None = None
    makes: tuple[Artefact, ...] = ()
    counts: Mapping[str, int] = field(default_factory=dict)
    shapes: tuple[Mapping[str, int], ...] = ()
    not_checked: tuple[str, ...] = ()
    built: Built | Synthesised | None = None
    timed: TaskResult | None = None
