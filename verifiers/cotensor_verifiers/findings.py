"""What a checker hands back. The judge makes a claim of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from cotensor_world.quantities import Quantity
from cotensor_world.records import Result


@dataclass(frozen=True)
class Finding:
    result: Result
    detail: str
    """What was covered, or the counterexample, or why there is no answer."""
    trusted: tuple[str, ...] = ()
    """What this check took on trust, beyond what its obligation always does."""
    metrics: Mapping[str, Quantity] = field(default_factory=dict)
    cycles: int | None = None
    """A bounded check looked at only so many from reset, and is no proof."""
