"""Projections are indexes over the events. They hold nothing that the events do not."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from types import GenericAlias
from typing import Any, NamedTuple, get_type_hints

from pydantic import ConfigDict, TypeAdapter

from cotensor_store.tables import CampaignRow, storable
from cotensor_world.comparisons import Comparison
from cotensor_world.deployment import Deployment
from cotensor_world.errors import CotensorError
from cotensor_world.outlines import Entry, Outline, Sighting, outline
from cotensor_world.records import (
    Event,
    Failed,
    Judgement,
    Observation,
    Opened,
    Result,
    Resumed,
    Started,
    Status,
    Stopped,
    Verdict,
)
from cotensor_world.review import Review
from cotensor_world.values import digest

_OUTLINES = {b'["proposal"': Entry, b'["observation"': Sighting}
"""By how their bodies start."""


class Lookup(NamedTuple):
    """A `LookupRow`, at a small part of the cost."""

    subject: str
    sequence: int


class Outlined(NamedTuple):
    """An `OutlineRow`, likewise."""

    sequence: int
    body: bytes


@cache
def _parser(kind: type) -> Callable[[bytes], tuple[Any, ...]]:
    """Of plain tuples, which pydantic makes far faster than named ones."""
    fields: Any = GenericAlias(tuple, (str, *get_type_hints(kind).values()))
    return TypeAdapter(fields, config=ConfigDict(strict=True)).validator.validate_json


def read_outline(sequence: int, body: bytes) -> Outline:
    """It must name its own event, or a follower could be made to pass over others."""
    try:
        kind: type = _OUTLINES[body.partition(b",")[0]]
        if (fields := _parser(kind)(body))[1] == sequence:
            return tuple.__new__(kind, fields[1:])
    except (ValueError, KeyError, TypeError, AttributeError):  # SQLite may hold text or a number there
        pass
    raise CotensorError(f"the outline of event {sequence} cannot be read", "Run cotensor audit --rebuild")


def search_subjects(structures: Iterable[str], versions: Mapping[str, str]) -> list[str]:
    """Shared by searches of a region of the same structure, with the same tools."""
    tools = digest(json.dumps(versions, sort_keys=True))[:32]
    return [f"search:{structure}:{tools}" for structure in dict.fromkeys(structures)]


def project(event: Event, campaign: Callable[[str], CampaignRow | None]) -> Iterator[CampaignRow | Lookup | Outlined]:
    """The rows that `event` adds or changes, given a way to find a campaign's present row."""
    if outlined := outline(event):
        yield Outlined(event.sequence, json.dumps([event.record.kind, *outlined], separators=(",", ":")).encode())
    match event.record:
        case Opened(contract=contract, owner=owner, served=served):
            name, target = contract.name, contract.target
            yield CampaignRow(
                id=event.campaign,
                sequence=event.sequence,
                name=storable(name),
                target=target,
                opened=event.time,
                status=Status.RUNNING.value,
                owner=storable(owner),
                served=served,
                basis="",
                undecided="",
            )
        case Resumed(served=served) if row := campaign(event.campaign):
            row.status, row.served, row.basis, row.undecided = Status.RUNNING.value, served, "", ""
            yield row
        case Stopped(status=status, basis=basis, designs=designs) if row := campaign(event.campaign):
            row.status, row.basis = status.value, basis.model_dump_json() if basis else ""
            row.undecided = " ".join(designs)
            yield row
        case Review(design=design) if row := campaign(event.campaign):
            row.undecided = " ".join(name for name in row.undecided.split() if name != design)
            yield row
        case Deployment(purpose=purpose):
            yield Lookup(subject=f"deployment:{purpose}", sequence=event.sequence)
        case Comparison():
            yield Lookup(subject=f"comparison:{event.campaign}", sequence=event.sequence)
        case Started(unavailable=None, structures=structures, versions=versions):
            yield from (Lookup(subject=name, sequence=event.sequence) for name in search_subjects(structures, versions))
        case Observation(outcome=outcome) as record if not (isinstance(outcome, Failed) and outcome.transient):
            yield Lookup(subject=f"observation:{record.key}", sequence=event.sequence)
        case Verdict(signed=signed):
            # An index only: whoever follows it checks the signature.
            judgement = Judgement.model_validate_json(signed.payload)
            lasting = (check for claim in judgement.claims if claim.obligation.lasting for check in claim.checks)
            keys = dict.fromkeys(c.key for c in lasting if c.origin is None and c.result is not Result.INCONCLUSIVE)
            subjects = [f"design:{judgement.design}", *(f"check:{key}" for key in keys)]
            yield from (Lookup(subject=subject, sequence=event.sequence) for subject in subjects)
