"""Makes a candidate of an outsider's proposal, or says why not."""

from dataclasses import dataclass, field

from cotensor.service.histories import Histories
from cotensor.service.messages import Check, NewProposal
from cotensor_ui.candidates import find_proposal
from cotensor_world.contract import Choice
from cotensor_world.errors import CotensorError, InputError, excerpt, suggest
from cotensor_world.history import History
from cotensor_world.quantities import Quantity, total
from cotensor_world.reasoning import Fault, Refusal
from cotensor_world.records import Proposal
from cotensor_world.space import Config, DesignSpace, listed

_FAULTS = {"illegal": Fault.ILLEGAL, "repeated": Fault.REPEATED}


@dataclass
class Vetting:
    tasks: tuple[int, ...]
    author: str
    config: dict[str, Choice] = field(default_factory=dict)
    predicted: dict[str, list[Quantity]] = field(default_factory=dict)
    ignored: tuple[str, ...] = ()
    proposal: Proposal | None = None
    """Present if it is legal."""
    error: CotensorError | None = None

    def hold_to(self, history: History) -> None:
        """A legal proposal must also be new, in time and within the budget."""
        if self.proposal is None:
            return
        try:
            if self.proposal.candidate.id in history.proposals:
                cause = f"this is candidate {self.proposal.candidate.id[:12]}, which has been proposed already"
                raise CotensorError(cause, "Read its results, or change a variable", code="repeated", key=("config",))
            require_open(history)
            if history.out_of_time or not history.affordable([self.proposal]):
                raise _spent(history)
        except CotensorError as error:
            self.error = error

    def check(self) -> Check:
        return Check(
            acceptable=self.error is None,
            code=self.error.code if self.error else None,
            reason=str(self.error or ""),
            candidate=self.proposal.candidate.id if self.proposal else None,
            config=self.config,
            ignored=self.ignored,
            predicted={name: total(parts) for name, parts in self.predicted.items()},
        )

    def refusal(self) -> Refusal | None:
        """For the record, if the fault is the proposal's own."""
        if self.error is None or (fault := _FAULTS.get(self.error.code)) is None:
            return None
        reason = self.error.cause
        return Refusal(author=self.author, tasks=self.tasks, fault=fault, config=self.config, reason=reason)


def require_open(history: History) -> None:
    """For anything that the loop would have to act on."""
    if history.stopped:
        cause = f"campaign {history.campaign} has ended, as {history.stopped.status}"
        raise CotensorError(
            cause,
            "Read its verdicts; to search further, create another, or resume one that was cut short",
            code="ended",
        )
    if history.cancel_requested or history.concluding:
        raise CotensorError(f"campaign {history.campaign} is ending", "Wait for its verdicts", code="ended")


def require_budget(history: History) -> None:
    if history.out_of_time or min(map(len, history.committed())) >= history.contract.budget.evaluations:
        raise _spent(history)


def _spent(history: History) -> CotensorError:
    what = "time" if history.out_of_time else f"{history.contract.budget.evaluations} evaluations a shape"
    remedy = "Wait for the verdict; a new campaign would reuse what this one measured"
    return CotensorError(f"the budget of {what} does not cover this", remedy, code="budget_spent")


def _values(space: DesignSpace, given: Config) -> dict[str, Choice]:
    """By full name. A shape's own value wins over one that is given for every shape."""
    values = {}
    for name, value in sorted(given.items(), key=lambda item: "/" in item[0]):
        if not (matched := [v for v in space.variables if name in (v.name, v.local_name)]):
            known = dict.fromkeys(variable.local_name for variable in space.variables)
            cause = f"this design space has no variable {excerpt(name)}"
            raise InputError(cause, suggest(name, known), code="illegal", key=("config", name))
        for variable in matched:
            if not any(type(choice) is type(value) and choice == value for choice in variable.domain):
                cause, remedy = f"{variable.name} cannot be {excerpt(value)}", f"Choose from {listed(variable.domain)}"
                raise InputError(cause, remedy, code="illegal", key=("config", name))
            values[variable.name] = value
    return values


def vet(histories: Histories, campaign: str, request: NewProposal, author: str, *, predict: bool) -> Vetting:
    """Whether it is legal. That may take seconds, so the campaign's history is not held meanwhile."""
    with histories.space(campaign) as (designs, space):
        found = Vetting(space.tasks, author)
        try:
            with histories.read(campaign) as history:
                parent = find_proposal(history.all_proposals, request.parent, ("parent",)) if request.parent else None
            values = _values(space, request.config)
            found.config = space.resolve({**(parent.config if parent else {}), **values})
            found.ignored = tuple(name for name in values if name not in found.config)
            if reason := space.violation(found.config):
                remedy = "Change a variable of that constraint; the space lists the rules"
                raise InputError(reason, remedy, code="illegal", key=("config",))
        except InputError as error:
            found.error = error
            return found
        found.proposal = Proposal(
            config=found.config,
            candidate=designs.candidate(found.config),
            author=author,
            rationale=request.rationale,
            parent=parent.candidate.id if parent else None,
        )
        predictable = predict and all(relation.applies(found.config) for relation in space.relations)
        for relation in space.relations if predictable else ():
            found.predicted.setdefault(relation.objective.value, []).append(relation.predict(found.config).quantity)
    return found
