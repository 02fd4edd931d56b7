"""A campaign's events, gathered under the candidates that they are about."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from cotensor_ui.findings.view import View
from cotensor_world import reasoning, records
from cotensor_world.deployment import Deployment
from cotensor_world.imports import ImportCheck
from cotensor_world.outlines import Entry, Sighting
from cotensor_world.quantities import Quantity, plural
from cotensor_world.records import Event, Judgement, Tool
from cotensor_world.review import Review

Item = Entry | Sighting | Event
_DONE = {
    Tool.COMPILE: "compiled",
    Tool.SYNTHESISE: "synthesised",
    Tool.PROFILE: "profiled",
    Tool.BASELINE: "baseline",
}


@dataclass(slots=True)
class Thread:
    candidate: str | None
    """None for one event of the campaign itself."""
    items: list[Item]


@dataclass(frozen=True)
class Line:
    event: int
    time: float
    what: str
    detail: str = ""
    values: dict[str, Quantity] = field(default_factory=dict)
    failed: bool = False


class Words(NamedTuple):
    what: str
    detail: str = ""


def _verdicts(view: View) -> dict[int, Judgement]:
    return dict(zip(view.history.judged_at, view.history.judgements, strict=True))


def threads(view: View) -> list[Thread]:
    """The one with the latest event first. An observation belongs to the first candidate that needed it."""
    history, found = view.history, []
    about: dict[str | None, Thread] = {}
    for entry in history.all_entries.values():
        found.append(thread := Thread(entry.candidate, [entry]))
        about[entry.candidate] = thread
        for subject in (*entry.variants, entry.hardware) if entry.hardware else entry.variants:
            about.setdefault(subject, thread)
    verdicts = _verdicts(view)
    designs = {judgement.design: judgement.candidate for judgement in history.judgements}

    def place(subject: str | None, item: Item) -> None:
        if thread := about.get(subject):
            thread.items.append(item)
        else:
            found.append(Thread(None, [item]))

    for seen in history.sightings.values():
        place(seen.subject, seen)
    for event in history.journal:
        if judgement := verdicts.get(event.sequence):
            place(judgement.candidate, event)
        elif isinstance(event.record, Review | Deployment | records.Release):
            place(designs.get(event.record.design), event)
        else:
            place(getattr(event.record, "candidate", None), event)
    found.reverse()  # events of one moment keep their order
    return sorted(found, key=lambda thread: max([item.time for item in thread.items]), reverse=True)


def describe(record: records.Record) -> Words:
    match record:
        case records.Opened():
            return Words("opened", f"by {record.owner}" * bool(record.owner))
        case records.Started():
            return Words("started", f"on {record.device.name}" + f"; {record.unavailable}" * bool(record.unavailable))
        case records.Waiting(reason=""):
            return Words("stopped waiting")
        case records.Waiting():
            return Words("waiting", record.reason)
        case records.Stopped():
            return Words("stopped", ": ".join(filter(None, [record.status, record.reason])))
        case records.Resumed() if record.recheck:
            return Words("recheck", "under another library or corner" * bool(record.technology))
        case records.Widening():
            return Words(
                "widened", ": ".join(filter(None, [f"{record.kernel.name}, by {record.author}", record.rationale]))
            )
        case records.Verdict():
            return Words("verdict", "it does not count here: no trusted key signed it for this campaign")
        case Review():
            return Words("review", f"{record.decision} by {record.reviewer}: {record.reason}")
        case Deployment():
            return Words(record.action, record.description)
        case records.Release():
            return Words("exported", f"a verifier signed the bundle of design {record.design}")
        case ImportCheck():
            return Words("imported", record.description)
        case reasoning.Exchange():
            how = record.detail or plural(record.tokens.total, "token")
            return Words("asked a model", f"{record.author} role, {record.model}: {record.ending}; {how}")
        case reasoning.Refusal():
            return Words("refused", f"{record.fault}, from {record.author}: {record.reason}")
        case reasoning.Remark():
            return Words("remark", f"{record.author}: {record.text}")
        case reasoning.Hypothesis():
            return Words("hypothesis" if record.held else "doubted", f"{record.author}: {record.conjecture}")
        case reasoning.Retrieval():
            return Words("prior", f"{plural(record.observations, 'result')} of {record.source}")
        case reasoning.Answer():
            return Words("answered", record.detail or plural(len(record.candidates), "candidate"))
    author = getattr(record, "author", "")
    return Words(record.kind.replace("_", " "), f"by {author}" * bool(author))


def _observed(view: View, seen: Sighting, labels: dict[str, str]) -> Line:
    whole = view.history.observations[seen.key]
    metrics = getattr(whole.outcome, "metrics", {})
    values = {name: metrics[name] for name in seen.objectives}
    what = _DONE.get(whole.tool) or next((value.evidence for value in values.values()), "measured")
    details = [
        seen.subject if whole.tool is Tool.BASELINE else "",
        labels.get(seen.subject, ""),
        seen.failure or "",
        f"limited by {whole.outcome.limited_by}" if isinstance(whole.outcome, records.Profiled) else "",
        "reused from another campaign" * (seen.key in view.history.reused),
    ]
    failed = seen.failure is not None
    what = f"{whole.tool} failed" if failed else what
    return Line(seen.sequence, seen.time, what, "; ".join(filter(None, details)), values, failed)


def lines(view: View, thread: Thread) -> Iterator[Line]:
    """The oldest first."""
    verdicts, tasks, labels = _verdicts(view), view.contract.tasks, {}
    for item in sorted(thread.items, key=lambda item: item.time):
        if isinstance(item, Entry):
            labels = {name: task.label for name, task in zip(item.variants, tasks, strict=True) if len(tasks) > 1}
            rationale = view.history.all_proposals[item.candidate].rationale
            yield Line(item.sequence, item.time, "proposed", ": ".join(filter(None, [f"by {item.author}", rationale])))
        elif isinstance(item, Sighting):
            yield _observed(view, item, labels)
        elif judgement := verdicts.get(item.sequence):
            values = {name.value: found for name in view.contract.objectives if (found := judgement.metrics.get(name))}
            unmet = judgement.shortfall
            yield Line(item.sequence, item.time, judgement.status, unmet, values, bool(unmet))
        else:
            yield Line(item.sequence, item.time, *describe(item.record))
