"""The campaign loop. Every decision is made from the ledger, so a resumed campaign just runs the graph again.

(next) -+-> compile -> measure -> (next)
        +-> recheck -> close -> end
        +-> answer -> (next)                     an outsider's errand
        +-> profile -> learn -> propose -+-> (next)
                                         +-> wait -> (next), or end when idle
                                         +-> select -> verify -+-> close -> end
                                               ^---------------+
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TypedDict

from langgraph.graph import END, START, StateGraph
from langsmith import tracing_context

from cotensor_agents import spending
from cotensor_agents.coordinator import AUTHOR, Advice, Coordinator
from cotensor_agents.llm.endpoint import Endpoint
from cotensor_agents.methods import Method, agents, method
from cotensor_agents.retrieval import Memory, Source
from cotensor_agents.rewrites import Rewrites
from cotensor_agents.searchers import Problem, Suggestion
from cotensor_agents.sources import Sources
from cotensor_agents.subject import Subject, subject
from cotensor_agents.trials import fastest, trials
from cotensor_agents.workshop import Workshop
from cotensor_world.contract import Choice
from cotensor_world.history import History
from cotensor_world.reasoning import AgentRequest, Answer, Errand, Remark
from cotensor_world.records import Proposal, Status
from cotensor_world.space import Config, DesignSpace
from cotensor_world.targets import TARGETS, Designs

VERIFICATION_ROUNDS = 3
Merged = Sequence[tuple[Config, Sequence[Suggestion]]]
"""Configurations, each with the suggestions that are new in it."""


class State(TypedDict):
    proposed: list[str]
    expired: bool
    finalists: list[str]
    rounds: int


class _Campaign:
    def __init__(self, workshop: Workshop, designs: Designs, space: DesignSpace, endpoint: Endpoint | None) -> None:
        self.workshop, self.policy, self._generated = workshop, workshop.policy(), (designs, space)
        self.endpoint = endpoint and replace(endpoint, model=self.policy.model or endpoint.model)
        history = workshop.history()
        assert history.started
        self.contract, self._sources = history.contract, Sources(history, designs, space)
        self.method = replace(method(self.contract.search), prompt=self.policy.prompt)
        remark = Remark(author=AUTHOR, text=f"the search follows proposal policy {self.policy.version}")
        workshop.note([remark] * (self.policy.version > 0 and remark not in history.minutes.remarks))
        # With nothing to time, or no schedule to change, a model's tokens would be wasted.
        if history.started.unavailable or self._sources.main:
            self.method = replace(self.method, roles=())
        self.problems = self._problems(self._sources.main)
        self.coordinator = Coordinator(self.method, self.problems, workshop, self.endpoint)
        self.rewrites = Rewrites(workshop, self.endpoint if self.coordinator.advised else None)

    @property
    def sources(self) -> Sources:
        if (history := self.workshop.history()).contract.kernels != self._sources.kernels:
            self._sources = Sources(history, *self._generated)
        return self._sources

    def _problems(self, kernel: str | None) -> list[tuple[Problem, Subject]]:
        history, contract = self.workshop.history(), self.contract
        here = history.provenance
        sources = [] if kernel else [Source.of(found) for found in self.workshop.precedents(self.policy.horizon(here))]
        memory = Memory(here, sources, self.policy.correction(here))
        asked = contract.objectives, contract.bounds, contract.seed, contract.budget.evaluations
        return [
            (
                Problem(memory.corrected(group), *asked, memory.priors(group)),
                subject(contract.name, [contract.tasks[task] for task in group.tasks], here.device),
            )
            for group in self.sources.groups[kernel]
        ]

    def _proposals(self, name: str, by: Method, merged: Merged) -> list[Proposal]:
        proposals, sources = [], self.sources
        for partial_config, parts in merged:
            moves = tuple(move for part in parts if isinstance(part, Advice) for move in part.moves)
            config, candidate = sources.completed(partial_config)
            proposals.append(
                Proposal(
                    config=config,
                    candidate=candidate,
                    author=name if moves else by.searcher.name,
                    rationale=" | ".join(part.rationale for part in parts),
                    parent=parts[0].parent,
                    moves=moves,
                )
            )
        return proposals

    def _submit(self, merged: Merged) -> list[str]:
        self.workshop.propose(proposals := self._proposals(self.contract.search, self.method, merged))
        return [proposal.candidate.id for proposal in proposals]

    def profile(self, state: State) -> State:
        for inquiry in self.coordinator.inquiries if self.coordinator.advised else ():
            if request := spending.own_request(self.workshop.history(), inquiry.problem):
                self.workshop.note([request])
        for task, candidate in dict.fromkeys(spending.granted_profiles(self.workshop.history())):
            history = self.workshop.history()
            if spending.allowance(history).profiles > 0 and not (history.out_of_time or history.cancel_requested):
                self.workshop.profile(task, candidate)
        return state

    def learn(self, state: State) -> State:
        self.coordinator.learn([trials(self.workshop.history(), problem.space) for problem, _ in self.problems])
        return state

    def _suggested(self, coordinator: Coordinator, most: int) -> Merged:
        """Each candidate tries something new in every group that can, and repeats a known choice in the others."""
        history, groups = self.workshop.history(), [inquiry.problem.space for inquiry in coordinator.inquiries]
        tried, counts = [trials(history, g) for g in groups], [spending.evaluations(history, g, most) for g in groups]
        batches = coordinator.suggest(tried, counts, spending.allowance(history))
        if not all(batch or known for batch, known in zip(batches, tried, strict=True)):
            return []
        merged: list[tuple[Config, Sequence[Suggestion]]] = []
        for position in range(max(map(len, batches))):
            config: dict[str, Choice] = {}
            for batch, known in zip(batches, tried, strict=True):
                config |= batch[min(position, len(batch) - 1)].config if batch else fastest(known).config
            merged.append((config, [batch[position] for batch in batches if position < len(batch)]))
        return merged

    def propose(self, state: State) -> State:
        batch = 0 if self.workshop.history().concluding else TARGETS[self.contract.target].batch
        room = self.rewrites.room_before(batch)
        proposed = self._submit(self._suggested(self.coordinator, room)) if room or not batch else []
        while batch and not proposed and self.rewrites.due():
            if kernel := self.rewrites.attempt():
                proposed = self._submit(self._tuned(kernel, method("guided"), self.rewrites.share))
        if room < batch and not proposed:
            proposed = self._submit(self._suggested(self.coordinator, batch))
        return {**state, "proposed": proposed}

    def _tuned(self, kernel: str, agent: Method, count: int) -> Merged:
        """Values for a foreign kernel's parameters."""
        return self._suggested(Coordinator(agent, self._problems(kernel), self.workshop, None), count)

    def wait(self, state: State) -> State:
        return {**state, "expired": not self.workshop.wait()}

    def answer(self, state: State) -> State:
        """One errand, so that what it proposes is evaluated before the next."""
        event, errand = next(iter(_errands(self.workshop.history()).items()))

        def answer(otherwise: str, candidates: list[str]) -> Answer:
            return Answer(errand=event, candidates=tuple(candidates), detail="" if candidates else otherwise)

        if isinstance(errand, AgentRequest):
            agent = replace(agents()[errand.agent], prompt=self.policy.prompt)
            if errand.kernel:
                merged = self._tuned(errand.kernel, agent, errand.count)
            else:
                merged = self._suggested(Coordinator(agent, self.problems, self.workshop, self.endpoint), errand.count)
            proposals = self._proposals(errand.agent, agent, merged)
            self.workshop.propose(proposals, partial(answer, "it found nothing new and legal within the budget"))
            return state
        asked = [errand.candidate] if errand.candidate in self.workshop.history().entries else []
        if asked and self._verdicts().get(asked[0], Status.INCONCLUSIVE) is Status.INCONCLUSIVE:
            self.workshop.verify(asked)
        self.workshop.note([answer("no verdict was reached", [name for name in asked if name in self._verdicts()])])
        return state

    def _verdicts(self) -> dict[str, Status]:
        return {j.candidate: j.status for j in self.workshop.history().fresh_judgements(self.workshop.versions)}

    def close(self, state: State) -> State:
        """Answers whoever asked for the search to end."""
        history, judged = self.workshop.history(), tuple(self._verdicts())
        asked = history.open_errands().keys() - _errands(history).keys()
        detail = "" if judged else "no candidate was fit to be judged"
        self.workshop.note([Answer(errand=event, candidates=judged, detail=detail) for event in sorted(asked)])
        return state

    def compile(self, state: State) -> State:
        self.workshop.compile()
        return state

    def measure(self, state: State) -> State:
        self.workshop.measure()
        return state

    def select(self, state: State) -> State:
        history = self.workshop.history()
        assert history.started
        judged = history.fresh_judgements(self.workshop.versions)
        # After a resume, what was only inconclusive is tried again.
        settled = [j for j in judged if state["rounds"] or j.status is not Status.INCONCLUSIVE]
        faulty = {claim.variant for judgement in settled for claim in judgement.open_claims}
        configs: Sequence[Config] = self.sources.finalists(history, faulty)
        if history.started.unavailable:
            configs = [proposal.config for proposal in history.proposals.values()][:1]
        best = [(config, [Suggestion(config, "the best measured choice of each group")]) for config in configs]
        chosen = self._submit(best)
        if chosen and len(self.contract.objectives) == 1 and self._verdicts().get(chosen[0]) is Status.ADMITTED:
            chosen = []
        hopeless = any(
            v.id in faulty for name in chosen for v in self.workshop.history().proposals[name].candidate.fallbacks
        )
        done = {judgement.candidate for judgement in settled}
        return {**state, "finalists": [] if hopeless else [name for name in dict.fromkeys(chosen) if name not in done]}

    def verify(self, state: State) -> State:
        self.workshop.verify(state["finalists"])
        return {**state, "rounds": state["rounds"] + 1}

    def recheck(self, state: State) -> State:
        history = self.workshop.history()
        since = {
            j.candidate for j, at in zip(history.judgements, history.judged_at, strict=True) if at > history.rebuilt_at
        }
        settled = {name for name, status in self._verdicts().items() if status is not Status.INCONCLUSIVE} & since
        if due := [name for name in history.rechecking if name not in settled]:
            self.workshop.verify(due)
        return state

    def next_evaluation(self, state: State) -> str:
        history = self.workshop.history()
        if history.cancel_requested or state["expired"]:
            return END
        if history.rechecking:
            return "recheck"
        if any(history.pending()) and not history.out_of_time:
            return "compile"
        return "answer" if _errands(history) else "profile"

    def after_proposing(self, state: State) -> str:
        if (step := self.next_evaluation(state)) != "profile" or state["proposed"]:
            return step
        return "wait" if self.workshop.history().open_to_outsiders else "select"

    def next_verification(self, state: State) -> str:
        history = self.workshop.history()
        over = (
            history.cancel_requested
            or history.designs(self.workshop.versions)
            or state["rounds"] >= VERIFICATION_ROUNDS
        )
        return "close" if over else "select"


def _errands(history: History) -> dict[int, Errand]:
    """Those that are open, but for a request to end the search."""
    return {at: e for at, e in history.open_errands().items() if isinstance(e, AgentRequest) or e.candidate}


def run_campaign(workshop: Workshop, designs: Designs, space: DesignSpace, endpoint: Endpoint | None = None) -> None:
    """Searches `space`, which is of the generated `designs`, until the budget is spent, then has the best verified."""
    campaign = _Campaign(workshop, designs, space, endpoint)
    graph = StateGraph(State)
    searching = ("profile", "learn", "propose", "compile", "measure", "answer", "wait")
    for name in (*searching, "select", "verify", "recheck", "close"):
        graph.add_node(name, getattr(campaign, name))
    for name in (START, "measure", "answer", "wait"):
        graph.add_conditional_edges(name, campaign.next_evaluation)
    graph.add_edge("profile", "learn")
    graph.add_edge("learn", "propose")
    graph.add_conditional_edges("propose", campaign.after_proposing)
    graph.add_edge("compile", "measure")
    graph.add_conditional_edges("select", lambda state: "verify" if state["finalists"] else "close")
    graph.add_conditional_edges("verify", campaign.next_verification)
    graph.add_edge("recheck", "close")
    graph.add_edge("close", END)
    with tracing_context(enabled=False):  # whatever the environment says, a campaign calls no service
        graph.compile().invoke(State(proposed=[], expired=False, finalists=[], rounds=0), {"recursion_limit": 1 << 30})
