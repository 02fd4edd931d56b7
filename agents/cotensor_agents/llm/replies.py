"""Reads a role's reply. Not every server enforces a schema, so all of it is checked here."""

import json
import re
from dataclasses import dataclass, field

from cotensor_agents.llm.briefing import MOVES, TEXT, Briefing
from cotensor_agents.llm.merging import Offer, applied
from cotensor_world.contract import Choice
from cotensor_world.errors import excerpt
from cotensor_world.reasoning import Fault, Move, ProfileRequest, Refusal, Remark
from cotensor_world.space import Config, listed, spelled

_FIELDS, _MOVE_FIELDS = ("moves", "profile", "missing_variable"), ("reason", "parent", "changes")
_STARTS = 50


@dataclass
class Reading:
    offers: list[Offer] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    asides: list[ProfileRequest | Remark] = field(default_factory=list)


class RefusedError(Exception):
    def __init__(self, fault: Fault, reason: str, config: Config | None = None) -> None:
        self.fault, self.reason, self.config = fault, reason, config or {}


def one_line(text: object) -> str:
    """One short line that cannot steer a terminal."""
    printable = (c if c.isprintable() else " " for c in (text[: 4 * TEXT] if isinstance(text, str) else ""))
    return " ".join("".join(printable).split())[:TEXT]


def document_with(key: str, text: str) -> dict[str, object]:
    """Models wrap JSON in thinking, prose and code fences."""
    text = text.rpartition("</think>")[2]
    for start in [found.start() for found in re.finditer(r'\{\s*"', text)][:_STARTS]:
        try:
            document = json.JSONDecoder(strict=False).raw_decode(text, start)[0]
        except (ValueError, RecursionError):
            continue
        if key in document:
            return dict(document)
    raise RefusedError(Fault.MALFORMED, f'the reply is not a whole JSON object with "{key}"')


def _fields(value: object, known: tuple[str, ...], what: str) -> dict[str, object]:
    if not isinstance(value, dict):
        raise RefusedError(Fault.MALFORMED, f"{what} is not an object")
    if unknown := [key for key in value if key not in known]:
        raise RefusedError(Fault.MALFORMED, f"{what} has no field {excerpt(unknown[0])}, only {', '.join(known)}")
    return value


def _changes(briefing: Briefing, wanted: object, base: Config) -> dict[str, Choice]:
    if not isinstance(wanted, dict):
        raise RefusedError(Fault.MALFORMED, "changes is not an object")
    changes, present = {}, briefing.short(base)
    for name, value in wanted.items():
        written = _whole(value).removesuffix(".0" * isinstance(value, float))
        if value is None or (name in present and written == _whole(present[name])):
            continue
        if (variable := briefing.variables.get(name)) is None:
            own = ", ".join(briefing.variables)
            raise RefusedError(Fault.ILLEGAL, f"{excerpt(name)} is not yours to change; yours are {own}")
        if not (matches := [choice for choice in variable.domain if _whole(choice) == written]):
            values = listed(briefing.offered(variable))
            raise RefusedError(Fault.ILLEGAL, f"{name} cannot be {excerpt(value)}; choose from {values}")
        changes[variable.name] = matches[0]
    return changes


def _whole(value: object) -> str:
    return spelled(value) if isinstance(value, bool) else str(value)


def _offer(briefing: Briefing, model: str, written: object) -> Offer:
    fields, space = _fields(written, _MOVE_FIELDS, "a move"), briefing.problem.space
    if not isinstance(parent := fields.get("parent"), str) or parent not in briefing.parents:
        fault = Fault.STALE if isinstance(parent, str) else Fault.MALFORMED
        raise RefusedError(fault, f"parent is {excerpt(parent)}, not one of {', '.join(briefing.parents)}")
    base, candidate = briefing.parents[parent]
    changes = _changes(briefing, fields.get("changes"), base)
    config = applied(space, base, changes)
    if reason := space.violation(config):
        raise RefusedError(Fault.ILLEGAL, space.shortened(reason), config)
    if config == base:
        raise RefusedError(Fault.REPEATED, f"it changes nothing that exists in {parent}", config)
    if any(config == trial.config for trial in briefing.progress.tried):
        raise RefusedError(Fault.REPEATED, "it has been measured already", config)
    if any(config == shown for shown, _ in briefing.parents.values()):
        raise RefusedError(Fault.REPEATED, "it will be measured anyway", config)
    move = Move(
        author=briefing.role.name,
        model=model,
        tasks=space.tasks,
        changes={name: value for name, value in changes.items() if name in config},
        reason=one_line(fields.get("reason")),
    )
    return Offer((move,), base, candidate, config)


def read(briefing: Briefing, model: str, text: str) -> Reading:
    """One bad move does not cost the others."""
    reading, author, tasks = Reading(), briefing.role.name, briefing.problem.space.tasks

    def refuse(error: RefusedError) -> None:
        config = dict(error.config)
        reading.refusals.append(
            Refusal(author=author, tasks=tasks, fault=error.fault, config=config, reason=error.reason)
        )

    try:
        fields = _fields(document_with("moves", text), _FIELDS, "the reply")
        if not isinstance(moves := fields["moves"], list):
            raise RefusedError(Fault.MALFORMED, "moves is not a list")
    except RefusedError as error:
        refuse(error)
        return reading
    for written in moves[:MOVES]:
        try:
            reading.offers.append(_offer(briefing, model, written))
        except RefusedError as error:
            refuse(error)
    if isinstance(name := fields.get("profile"), str) and name in briefing.unprofiled:
        reading.asides.append(ProfileRequest(author=author, tasks=tasks, candidate=briefing.measured[name].candidate))
    if (missing := one_line(fields.get("missing_variable"))).lower() not in ("", "null", "none"):
        reading.asides.append(Remark(author=author, text=f"the space lacks a variable: {missing}"))
    return reading
