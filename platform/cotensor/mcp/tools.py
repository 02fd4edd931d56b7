"""The tools. Each blocks, and takes the caller's `Api` first; its docstring is what an agent reads."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Literal

from anyio.from_thread import check_cancelled
from pydantic import Field

from cotensor.mcp.answers import (
    SHORT_ID,
    CandidateBrief,
    CandidateReport,
    Candidates,
    DesignBrief,
    EvidenceBrief,
    Outcome,
    Outcomes,
    Progress,
    Refusal,
    Request,
    Source,
    SpaceBrief,
    ranked,
)
from cotensor.service.api import Api, every, settle
from cotensor.service.messages import (
    NewAgentRun,
    NewCampaign,
    NewHypothesis,
    NewKernel,
    NewProposal,
    NewVerdictRequest,
    Page,
    Receipt,
)
from cotensor_ui.candidates import CandidateSummary
from cotensor_ui.rows import Stage
from cotensor_ui.summary import CampaignListing, CampaignSummary, DesignSummary
from cotensor_world.campaign_file.document import load
from cotensor_world.contract import EXTERNAL
from cotensor_world.errors import CotensorError, InputError, excerpt, suggest
from cotensor_world.records import Built, Status, Synthesised
from cotensor_world.values import Value

LONGEST_WAIT = 50
"""Many clients give a call up after 60 seconds."""
_WAIT, _GLANCE = 25, 0.5
_BEST, _REQUESTS, _LISTED, _SOURCE = 3, 2, 20, 16_000
_OF_ONE_PROPOSAL = ("invalid", "illegal", "repeated", "budget_spent")

Id = Annotated[str, Field(min_length=1, max_length=300)]
Offset = Annotated[int, Field(ge=0)]
Proposals = Annotated[list[NewProposal], Field(min_length=1, max_length=32)]


def _settled(api: Api, campaign: str, seconds: float) -> CampaignSummary:
    """In short steps, so that a client that has gone holds up no thread and no shutdown."""
    deadline = time.monotonic() + seconds
    while True:
        summary = settle(api, campaign, min(_GLANCE, deadline - time.monotonic()))
        if summary.status != Status.RUNNING or summary.idle or time.monotonic() >= deadline:
            return summary
        check_cancelled()


def _progress(api: Api, summary: CampaignSummary) -> Progress:
    found = list(every(api.candidates, summary.campaign))
    errands = list(every(api.errands, summary.campaign))
    progress = Progress.of(summary).model_copy(update={"requests": tuple(map(Request.of, errands[-_REQUESTS:]))})
    if not found:
        return progress
    contract = api.space(summary.campaign).contract
    failed = [candidate for candidate in found if candidate.status is Stage.FAILED]
    best = () if summary.status == Status.ADMITTED else ranked(found, contract)[: _BEST * len(contract.objectives)]
    return progress.model_copy(
        update={
            "candidates": dict(Counter(candidate.status for candidate in found)),
            "best": tuple(CandidateBrief.of(candidate, contract) for candidate in best),
            "last_failure": CandidateBrief.of(failed[-1], contract) if failed else None,
        }
    )


def _names_a_search(file: str) -> bool:
    with suppress(InputError):
        return "search" in load(file.encode(errors="replace"), "").mapping()
    return False


def create_campaign(
    api: Api,
    file: Annotated[str, Field(description="The text of a campaign file, in YAML or JSON. Never a path.")],
    search: Annotated[
        Id | None, Field(description="Default: the file's, else `external`: you propose. `guided` runs by itself.")
    ] = None,
) -> Progress:
    """Start a campaign: a search for the best design for one tensor computation. Only `workload` is required:

    name: rmsnorm
    workload:
      dims: {tokens: {min: 1, max: 4096}, hidden: 512}  # a range, or a fixed size
      inputs:
        x: f32[tokens, hidden]                          # inside braces, quote such a type
        weight: f32[hidden]
        eps: {type: f32, min: 1e-6, max: 1e-3}          # a scalar; any input may declare its range
      compute: |
        y = x * rsqrt(mean(x * x, axis=-1, keepdims=True) + eps) * weight
      outputs: {y: f32}
      shapes: [{tokens: 256}]                           # what to tune for
    target: cpu                                         # cuda, cpu or accelerator; default: cuda with a GPU
    budget: {evaluations: 12}                           # timings for each shape

    `compute` is assignments in NumPy's style, parsed and never executed. Types, each also a cast: f32 f16 bf16 f8e4m3
    i64 i32 i8 bool. Operators: + - * / // ** @ >> & | ~, comparisons, slices, None, .T. Functions: exp log sqrt rsqrt
    tanh erf sigmoid sin cos abs round maximum minimum clip where arange, sum mean max min argmax (axis, keepdims),
    reshape transpose concatenate stack take, relu silu gelu softmax. An accelerator runs i8 `@` and conv2d.
    Optional: `objectives: [latency, energy]` (and area, on an accelerator), `constraints: {scratch: 1 MiB,
    deterministic: true}`, `tolerance: {y: {rtol: 1e-3, atol: 1e-5}}`, `space: {vector: [8, 16]}`.
    """
    search = search or (None if _names_a_search(file) else EXTERNAL)
    summary = api.create(NewCampaign(campaign=file, workload=None, liberty=None, name=None, search=search))
    return Progress.of(_settled(api, summary.campaign, _WAIT) if summary.search == EXTERNAL else summary)


def list_campaigns(api: Api, cursor: Id | None = None) -> Page[CampaignListing]:
    """List campaigns, the newest first. Pass `next` as the cursor for older ones."""
    return api.campaigns(cursor=cursor, limit=_LISTED)


def read_campaign(api: Api, campaign: Id) -> Progress:
    """A campaign as it stands: its status, budget, best candidates so far and admitted designs."""
    return _progress(api, api.campaign(campaign))


def wait_for_results(api: Api, campaign: Id, seconds: Annotated[float, Field(ge=0)] = _WAIT) -> Progress:
    """Wait until all that was asked for is done (`idle`) or the campaign ends, then answer as read_campaign does.

    It returns after `seconds` (at most 50) in any case; if work is still under way, call it again. `best` has the
    search's timings of candidates that may be unverified; `designs` has the verifier's.
    """
    return _progress(api, _settled(api, campaign, min(seconds, LONGEST_WAIT)))


def read_space(
    api: Api, campaign: Id, group: Annotated[Offset, Field(description="The first to show.")] = 0
) -> SpaceBrief:
    """The variables that a proposal may set, their values, the rules between them, and where the search starts.

    Groups are independent (for a kernel, one for each tuning shape), so one proposal can try something in each.
    `tokens=64/vector` sets one shape's variable, and `vector` sets it for every shape.
    """
    return SpaceBrief.of(api.space(campaign), group)


def _each(proposals: list[NewProposal], act: Callable[[NewProposal], Outcome]) -> list[Outcome]:
    """A refusal that is not of one proposal ends the call, but never hides what was already accepted."""
    outcomes: list[Outcome] = []
    for proposal in proposals:
        try:
            outcomes.append(act(proposal))
        except CotensorError as error:
            refused = Outcome(accepted=False, refusal=Refusal.of(error))
            if error.code in _OF_ONE_PROPOSAL:
                outcomes.append(refused)
            elif outcomes:
                return outcomes + [refused] * (len(proposals) - len(outcomes))
            else:
                raise
    return outcomes


def check_candidates(api: Api, campaign: Id, proposals: Proposals) -> Outcomes:
    """A free dry run: whether each proposal would be accepted, and what a cost model predicts. Nothing is measured."""
    outcomes = _each(proposals, lambda proposal: Outcome.of(api.check(campaign, proposal)))
    return Outcomes(outcomes=tuple(outcomes), next="Nothing was proposed: call propose_candidates to measure some")


def propose_candidates(api: Api, campaign: Id, proposals: Proposals) -> Outcomes:
    """Have configurations compiled and timed. Each gets its own outcome, in order; then call wait_for_results.

    Example: [{"config": {}}, {"config": {"vector": 16}, "rationale": "wider loads"}]. An accepted one costs one
    evaluation, and a refused one nothing. When the budget is spent, the best are judged and the campaign ends.
    """

    def propose(proposal: NewProposal) -> Outcome:
        made = api.propose(campaign, proposal)
        used = {*made.config, *(name.rpartition("/")[2] for name in made.config)}
        ignored = tuple(name for name in proposal.config if name not in used)
        return Outcome(accepted=True, candidate=made.id[:SHORT_ID], ignored=ignored)

    outcomes = _each(proposals, propose)
    if not any(outcome.accepted for outcome in outcomes):
        refusals = (outcome.refusal for outcome in outcomes if outcome.refusal)
        causes = "".join(f"\n{number}. {refusal}" for number, refusal in enumerate(refusals, 1))
        raise CotensorError("no proposal was accepted, and none cost any budget", f"In order:{causes.rstrip('.')}")
    return Outcomes(outcomes=tuple(outcomes), next="Call wait_for_results")


def submit_kernel(api: Api, campaign: Id, kernel: NewKernel) -> Request:
    """Have a kernel of your own compiled and timed, over its parameters; then call wait_for_results.

    The campaign needs `policy: {foreign: true}`. The entry takes pointers to the inputs (a scalar is a float or a long
    long), to the outputs and to scratch, then each variable dimension as a long long, in alphabetical order. It has no
    host code and no static variable. Only request_verdict shows that it is right.
    """
    return Request.of(api.submit_kernel(campaign, kernel))


def submit_hypothesis(api: Api, campaign: Id, hypothesis: NewHypothesis) -> Receipt:
    """Record what measured candidates suggest: a bottleneck, two variables that interact, or parts that do not.

    It is kept with its evidence, for people and the built-in agents. It is optional, and costs no budget.
    """
    return api.hypothesise(campaign, hypothesis)


def run_agent(api: Api, campaign: Id, agent: Id = "guided", count: Annotated[int, Field(ge=1, le=32)] = 4) -> Request:
    """Have a built-in agent propose up to `count` candidates, from the same budget; then call wait_for_results.

    `guided` learns from a cost model and all results so far. Others: random, tpe, nsga2, evolution, solver, bandit;
    and, if the server has a language model, the roles compiler, kernel, architecture and generalist.
    """
    return Request.of(api.run_agent(campaign, NewAgentRun(agent=agent, count=count)))


def request_verdict(api: Api, campaign: Id, candidate: Id | None = None) -> Request:
    """Have the verifier rebuild, test and time a candidate; then call wait_for_results.

    With `candidate`, that one is judged and the search stays open. Without, the search ends and its best are judged.
    """
    return Request.of(api.request_verdict(campaign, NewVerdictRequest(candidate=candidate)))


def list_candidates(
    api: Api,
    campaign: Id,
    order: Annotated[Literal["best", "newest"], Field(description="`best` lists only those with a result.")] = "best",
    offset: Offset = 0,
    limit: Annotated[int, Field(ge=1, le=50)] = 10,
) -> Candidates:
    """List a campaign's candidates, with their configurations and results."""
    if not (found := list(every(api.candidates, campaign))):
        return Candidates(candidates=(), total=0)
    contract, end = api.space(campaign).contract, offset + limit
    found = ranked(found, contract) if order == "best" else found[::-1]
    return Candidates(
        candidates=tuple(CandidateBrief.of(candidate, contract) for candidate in found[offset:end]),
        total=len(found),
        next_offset=end if end < len(found) else None,
    )


def _candidate(api: Api, campaign: str, name: str) -> tuple[CandidateSummary, DesignSummary | None]:
    """By its own id, or by its design's."""
    try:
        found = api.candidate(campaign, name)
    except InputError:
        judged = {v.candidate for v in every(api.verdicts, campaign) if v.id.startswith(name)}
        if len(judged) != 1:
            raise
        found = api.candidate(campaign, judged.pop())
    return found, api.dossier(found.design).design if found.design else None


def read_candidate(api: Api, campaign: Id, candidate: Id, cursor: Id | None = None) -> CandidateReport:
    """One candidate's evidence (builds, timings, what limits it, why it failed), and its verdict if it has one."""
    found, design = _candidate(api, campaign, candidate)
    page = api.evidence(campaign, found.id, cursor=cursor, limit=_LISTED)
    return CandidateReport(
        candidate=CandidateBrief.of(found, api.space(campaign).contract).model_copy(update={"config": found.config}),
        parent=(found.parent or "")[:SHORT_ID],
        rationale=found.rationale,
        verdict=DesignBrief.of(design, caveats=True) if design else None,
        evidence=tuple(map(EvidenceBrief.of, page.items)),
        next_cursor=page.next,
    )


def read_source(
    api: Api,
    campaign: Id,
    candidate: Annotated[Id, Field(description="A candidate's id, or a design's.")],
    part: Annotated[Id | None, Field(description="One of `other_parts`. Default: the first.")] = None,
    offset: Annotated[Offset, Field(description="In characters; pass `next_offset` to read on.")] = 0,
) -> Source:
    """The C, CUDA or Verilog that was generated for a candidate, one tuning shape at a time."""
    found, design = _candidate(api, campaign, candidate)
    parts = (design and design.sources) or {
        seen.shape or "verilog": seen.outcome.source
        for seen in every(api.evidence, campaign, found.id)
        if isinstance(seen.outcome, Built | Synthesised)
    }
    if not parts:
        cause = f"candidate {found.id[:SHORT_ID]} is {found.status}, and has no source"
        raise CotensorError(cause, "Call wait_for_results, or read_candidate to see why it failed")
    if (part := part or next(iter(parts))) not in parts:
        raise InputError(f"there is no part {excerpt(part)}", suggest(part, parts), key=("part",))
    text, end = api.artefact(parts[part]).decode(errors="replace"), offset + _SOURCE
    return Source(
        part=part,
        other_parts=tuple(name for name in parts if name != part),
        admitted=found.status is Stage.ADMITTED,
        text=text[offset:end],
        next_offset=end if end < len(text) else None,
    )


def cancel_campaign(api: Api, campaign: Id) -> Progress:
    """Stop a campaign of your own without a verdict. What it has measured is kept, and it can be resumed."""
    return Progress.of(api.cancel(campaign))


def resume_campaign(api: Api, campaign: Id) -> Progress:
    """Carry on with a campaign of your own that was cancelled, interrupted, expired or made stale."""
    summary = api.resume(campaign)
    return _progress(api, _settled(api, campaign, _WAIT) if summary.search == EXTERNAL else summary)


Tool = Callable[..., Value]
READING: tuple[Tool, ...] = (
    list_campaigns,
    read_campaign,
    read_space,
    check_candidates,
    wait_for_results,
    list_candidates,
    read_candidate,
    read_source,
)
WRITING: tuple[Tool, ...] = (
    create_campaign,
    propose_candidates,
    submit_kernel,
    submit_hypothesis,
    run_agent,
    request_verdict,
    cancel_campaign,
    resume_campaign,
)
