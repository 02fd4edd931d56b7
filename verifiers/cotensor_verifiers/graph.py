"""Gathers one candidate's checks into the claims of its verdict."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from cotensor_verifiers.casebook import NOT_RUN, Casebook, Question, artefact, distinct_shapes, worded
from cotensor_verifiers.findings import Finding
from cotensor_world.assurance import tool
from cotensor_world.contract import Contract
from cotensor_world.obligations import Obligation
from cotensor_world.quantities import Quantity
from cotensor_world.records import Artefact, Check, Claim, Kind, Result

Mapper = Callable[[Callable[[Question], dict[str, Check]], Sequence[Question]], Iterable[dict[str, Check]]]


class Graph:
    """A judge that puts one question of an obligation must put them all, or the claim would cover less than it says."""

    def __init__(self, casebook: Casebook, contract: Contract, required: Sequence[Obligation]) -> None:
        self._casebook, self._contract = casebook, contract
        self._required = {obligation.name: obligation for obligation in required}
        self._answers: dict[str, list[tuple[Question, Check | None]]] = {name: [] for name in self._required}

    def _fitted(self, question: Question) -> Question:
        """With only the obligations that are required, in the very form that they are."""
        own, also = (
            tuple(self._required[item.name] for item in some if item.name in self._required)
            for some in (question.obligations, question.also)
        )
        return replace(question, obligations=own, also=also)

    @property
    def sound(self) -> bool:
        """Nothing so far stands in the way of admission."""
        return all(
            check is None or check.result is Result.PASS or self._required[name].moves_to
            for name, answers in self._answers.items()
            for _, check in answers
        )

    def ask(self, questions: Iterable[Question], mapper: Mapper = map) -> None:
        """All of them, whatever was found before."""
        wanted = [question for question in map(self._fitted, questions) if question.obligations]
        for question, checks in zip(wanted, list(mapper(self._casebook.answer, wanted)), strict=True):
            self._record(question, checks)

    def ask_while_sound(self, questions: Iterable[Question]) -> None:
        for question in map(self._fitted, questions):
            self._record(question, self._casebook.answer(question) if self.sound and question.obligations else {})

    def _record(self, question: Question, checks: Mapping[str, Check]) -> None:
        for obligation in (*question.obligations, *(item for item in question.also if item.name in checks)):
            self._answers[obligation.name].append((question, checks.get(obligation.name)))

    def checks(self, name: str | None = None) -> list[Check]:
        names = self._answers if name is None else self._answers.keys() & {name}
        return [check for name in names for _, check in self._answers[name] if check]

    def hold_to_limits(self, metrics: Mapping[str, Quantity], sources: Callable[[str], Iterable[Check]]) -> None:
        """`sources` gives the checks that a metric came from."""

        def compare(found: Quantity, limit: Quantity) -> Finding:
            result, side = (Result.PASS, "within") if found.value <= limit.value else (Result.FAIL, "over")
            return Finding(result, f"{found} is {side} the limit of {limit}")

        for name, limit in self._contract.limits.items():
            if found := metrics.get(name):
                terms = artefact(Kind.TERMS, f"{name} limit", limit.value, found.value)
                inputs = (terms, *(made for check in sources(name) for made in check.makes))
                self.ask([Question((self._required[f"{name}_limit"],), name, inputs, partial(compare, found, limit))])

    def _claim(self, obligation: Obligation, why_not_run: str) -> Claim | None:
        answers = self._answers[obligation.name]
        checks = tuple(check for _, check in answers if check)
        claim = partial(Claim, obligation=obligation, checks=checks)
        for result in (Result.FAIL, Result.INCONCLUSIVE):
            for question, check in answers:
                if check and check.result is result:
                    return claim(result=result, detail=check.detail, variant=question.variant)
        if not checks or len(checks) < len(answers):
            return None if obligation.optional else claim(result=Result.INCONCLUSIVE, detail=NOT_RUN + why_not_run)
        if wording := answers[-1][0].wording.get(obligation.name):
            return claim(result=Result.PASS, detail=worded(wording, checks))
        scope, detail = f"{checks[0].scope}: ", checks[0].detail
        several = f"{len(checks)} checks; of {scope}{detail.removeprefix(scope)}"
        return claim(result=Result.PASS, detail=several if len(checks) > 1 else detail)

    def claims(self, why_not_run: str) -> tuple[Claim, ...]:
        return tuple(filter(None, (self._claim(obligation, why_not_run) for obligation in self._required.values())))

    def artefacts(self) -> tuple[Artefact, ...]:
        def named() -> Iterator[Artefact]:
            for question, check in (answer for answers in self._answers.values() for answer in answers):
                yield from (*question.inputs, *check.makes) if check else ()

        found: dict[str, Artefact] = {}
        for node in named():
            found.setdefault(node.id, node)
        return tuple(found.values())

    def used(self, versions: Mapping[str, str]) -> dict[str, str]:
        """Those of the tools that some check rests on."""
        inputs = {name for check in self.checks() for name in check.inputs}
        return {name: version for name, version in versions.items() if tool(name, version).id in inputs}

    def tested_shapes(self) -> tuple[dict[str, int], ...]:
        return distinct_shapes(self.checks())

    def not_checked(self) -> list[str]:
        return list(dict.fromkeys(line for check in self.checks() for line in check.not_checked))
