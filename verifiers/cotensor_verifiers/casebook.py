"""Answers a judge's questions: from an earlier check of the very same artefacts if there is one, else by asking."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from cotensor_verifiers.findings import Finding
from cotensor_verifiers.stopwatch import Stopwatch
from cotensor_world.obligations import Obligation
from cotensor_world.quantities import plural
from cotensor_world.records import Artefact, Check, Judgement, Kind, Origin, Result
from cotensor_world.sizes import describe_shape
from cotensor_world.values import digest

MAX_DETAIL = 2000
NOT_RUN = "not run: "


def artefact(kind: Kind, name: str, *content: object) -> Artefact:
    """One that is no file. Its content must have a JSON form."""
    return Artefact(kind=kind, name=name, digest=digest(json.dumps(content, sort_keys=True)))


@dataclass(frozen=True)
class Question:
    """One run of a checker, which may speak to several obligations."""

    obligations: tuple[Obligation, ...]
    scope: str
    inputs: tuple[Artefact, ...]
    """Everything that the answer depends on. Whatever is left out could change unnoticed."""
    ask: Callable[[], Mapping[str, Finding] | Finding]
    """By obligation, if there are several. One that it did not get to is left out."""
    variant: str | None = None
    """The one to blame."""
    wording: Mapping[str, str] = field(default_factory=dict)
    """By obligation, how to word passes from their counts."""
    also: tuple[Obligation, ...] = ()
    """Others that it may stumble on a fault in, and can never pass."""

    def key(self, obligation: Obligation) -> str:
        return digest(" ".join([obligation.content_hash(), *(given.id for given in self.inputs)]))[:32]

    def check(self, obligation: Obligation, finding: Finding, **times: float) -> Check:
        about = {"key": self.key(obligation), "scope": self.scope, "inputs": [given.id for given in self.inputs]}
        made = Check.model_validate(vars(finding) | about | times | {"detail": finding.detail[:MAX_DETAIL]})
        if made.result is Result.PASS and (wording := self.wording.get(obligation.name)):
            return made.model_copy(update={"detail": worded(wording, [made])})
        return made


def distinct_shapes(checks: Iterable[Check]) -> tuple[dict[str, int], ...]:
    return tuple({describe_shape(shape): shape for check in checks for shape in check.shapes}.values())


def worded(wording: str, checks: Sequence[Check]) -> str:
    counts = sum((Counter(check.counts) for check in checks), Counter[str]())
    words = {name: plural(counts[name], name) for name in ("layer", "variant", "mapping")}
    shapes = plural(len(distinct_shapes(checks)), "shape")
    return wording.format_map({**dict.fromkeys(checks[0].counts, 0), **counts, **words, "shapes": shapes})


@dataclass(frozen=True)
class Archive:
    """What the ledger holds that a judge may rely on. Each verdict in it is signed by a trusted key."""

    verdicts: Callable[[], Iterable[tuple[Judgement, Origin]]] = tuple
    """Of this campaign."""
    verdict_with: Callable[[str], tuple[Judgement, Origin] | None] = lambda _: None
    """Of any campaign, given the key of a lasting check."""
    blob: Callable[[str], bytes] = dict[str, bytes]().__getitem__


class Casebook:
    """It serves one round of judging. A failure is kept like a pass, so that asking again cannot wear it away."""

    def __init__(self, archive: Archive) -> None:
        self._archive, self._known, self._stopwatch = archive, dict[str, Check](), Stopwatch()
        self._asked: dict[tuple[str, ...], dict[str, Check]] = {}
        for judgement, origin in archive.verdicts():
            self._learn(judgement.checks, origin)

    def _learn(self, checks: Iterable[Check], origin: Origin) -> None:
        for check in checks:
            if check.result is not Result.INCONCLUSIVE:
                self._known.setdefault(check.key, check.model_copy(update={"origin": check.origin or origin}))

    def _earlier(self, question: Question, obligation: Obligation) -> Check | None:
        key = question.key(obligation)
        if key not in self._known and obligation.lasting and (found := self._archive.verdict_with(key)):
            judgement, origin = found
            self._learn((c for claim in judgement.claims if claim.obligation.lasting for c in claim.checks), origin)
        return self._known[key].model_copy(update={"scope": question.scope}) if key in self._known else None

    def answer(self, question: Question) -> dict[str, Check]:
        """By obligation."""
        if (keys := tuple(map(question.key, question.obligations))) not in self._asked:
            checks = {item.name: check for item in question.obligations if (check := self._earlier(question, item))}
            whole = len(checks) == len(keys)
            others = ((item.name, self._earlier(question, item)) for item in question.also if not whole)
            checks |= {name: check for name, check in others if check and check.result is Result.FAIL}
            settled = whole or any(check.result is Result.FAIL for check in checks.values())
            self._asked[keys] = checks if settled else self._ask(question)
        return self._asked[keys]

    def _ask(self, question: Question) -> dict[str, Check]:
        with self._stopwatch.lap() as lap:
            answer = question.ask()
        findings = {question.obligations[0].name: answer} if isinstance(answer, Finding) else answer
        reached = [item for item in question.obligations + question.also if item.name in findings]
        return {item.name: question.check(item, findings[item.name], **lap.share(len(reached))) for item in reached}
