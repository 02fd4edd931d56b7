"""What counting, plotting and listing need of the two kinds of record that a campaign has many of.

Decoding a record and hashing its parts costs about twenty times as much as reading its outline.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Generic, NamedTuple, TypeVar

from cotensor_world.contract import Choice, Objective
from cotensor_world.records import Event, Failed, Measured, Observation, Proposal, Synthesised

R = TypeVar("R")
_FAILURE = 200


class Entry(NamedTuple):
    """Of a proposal."""

    sequence: int
    time: float
    candidate: str
    author: str
    parent: str | None
    advisers: tuple[str, ...]
    config: Mapping[str, Choice]
    variants: tuple[str, ...]
    hardware: str | None


class Sighting(NamedTuple):
    """Of an observation."""

    sequence: int
    time: float
    key: str
    tool: str
    subject: str
    failure: str | None
    """The start of the reason. None unless it failed."""
    objectives: Mapping[str, float]
    seconds: float


Outline = Entry | Sighting


def outline(event: Event) -> Outline | None:
    place = event.sequence, event.time
    match event.record:
        case Proposal(candidate=made) as p:
            advisers, variants = tuple(move.author for move in p.moves), tuple(variant.id for variant in made.variants)
            return Entry(*place, made.id, p.author, p.parent, advisers, p.config, variants, made.hardware)
        case Observation(outcome=outcome) as seen:
            metrics = outcome.metrics if isinstance(outcome, Measured | Synthesised) else {}
            values = {name.value: metrics[name].value for name in Objective if name in metrics}
            failure = outcome.reason.strip()[:_FAILURE] if isinstance(outcome, Failed) else None
            return Sighting(*place, seen.key, seen.tool.value, seen.subject, failure, values, seen.seconds)
    return None


class Shelf(Mapping[str, R], Generic[R]):
    """The records behind some outlines. Each is read only when it is asked for."""

    def __init__(self, outlines: Mapping[str, Outline], read: Callable[[int], R]) -> None:
        self._outlines, self._read = outlines, read

    def __getitem__(self, name: str) -> R:
        return self._read(self._outlines[name].sequence)

    def __contains__(self, name: object) -> bool:
        return name in self._outlines

    def __iter__(self) -> Iterator[str]:
        return iter(self._outlines)

    def __len__(self) -> int:
        return len(self._outlines)
