"""Everything that the ledger stores. Changing a field here changes the ledger's format."""

import json
from collections.abc import Iterator
from enum import StrEnum, auto
from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field

from cotensor_world.comparisons import ArmRun, Comparison
from cotensor_world.contract import Choice, Contract, Objective
from cotensor_world.deployment import Deployment
from cotensor_world.device import Device, Technology
from cotensor_world.foreign import Foreign
from cotensor_world.imports import ImportCheck
from cotensor_world.obligations import Assurance, Obligation
from cotensor_world.policies import ProposalPolicy, Ruling
from cotensor_world.quantities import Quantity
from cotensor_world.reasoning import Errand, Move, Reasoning
from cotensor_world.review import Review
from cotensor_world.sizes import Range
from cotensor_world.values import Value, digest

SCHEMA_VERSION = 1


class Identified(Value):
    """A value that is referred to by the hash of its content."""

    @cached_property
    def id(self) -> str:
        return self.content_hash()


class Variant(Identified):
    """One region's schedule over a shape envelope."""

    region: str
    target: str
    config: dict[str, Choice]
    envelope: dict[str, Range]
    tuned_for: dict[str, int] | None
    """None for the portable fallback."""
    foreign: Foreign | None = None
    """Then `config` has the values of its parameters, and there is no schedule."""


class Candidate(Identified):
    shared: dict[str, Choice]
    """Design-time values, common to all variants."""
    variants: tuple[Variant, ...]
    """One for each task of the contract, in order."""
    fallbacks: tuple[Variant, ...]
    """One for each region, covering all of its dims. An accelerator needs none for a region of one shape."""

    @property
    def foreign(self) -> bool:
        return any(variant.foreign for variant in self.variants)

    @cached_property
    def hardware(self) -> str | None:
        """Names the design-time values, if there are any."""
        return digest(json.dumps(self.shared, sort_keys=True)) if self.shared else None


class Context(Identified):
    """Everything that a result depends on, besides the variant."""

    region: str
    shape: dict[str, int]
    device: Device
    versions: dict[str, str]
    measured: tuple[Objective, ...]


class Tool(StrEnum):
    COMPILE = auto()
    SYNTHESISE = auto()
    MEASURE = auto()
    PROFILE = auto()
    BASELINE = auto()


class KernelResources(Value):
    registers: int
    spill_bytes: int


class Built(Value):
    kind: Literal["built"] = "built"
    source: str
    binary: str
    """Both are digests of blobs."""
    resources: KernelResources | None = None

    @property
    def artefacts(self) -> tuple[str, ...]:
        return self.source, self.binary


class Measured(Value):
    kind: Literal["measured"] = "measured"
    metrics: dict[str, Quantity]
    samples: dict[str, tuple[float, ...]]
    method: str
    limited_by: str | None = None


class Synthesised(Value):
    kind: Literal["synthesised"] = "synthesised"
    source: str
    """The digest of the Verilog."""
    metrics: dict[str, Quantity]
    method: str

    @property
    def artefacts(self) -> tuple[str, ...]:
        return (self.source,)


class Profiled(Value):
    """Why a variant takes the time that it does. It is never a result: profilers disturb what they watch."""

    kind: Literal["profiled"] = "profiled"
    counters: dict[str, Quantity]
    limited_by: str
    """In the words of the target's cost relations."""
    method: str


class Failed(Value):
    """A failed run holds no timing."""

    kind: Literal["failed"] = "failed"
    reason: str
    transient: bool = False
    """It may not happen again (a timeout, no memory), so no other campaign reuses it."""


Outcome = Annotated[Built | Synthesised | Measured | Profiled | Failed, Field(discriminator="kind")]


def observation_key(tool: Tool, subject: str, context: Context) -> str:
    """Equal for two observations of the same thing under the same conditions."""
    return f"{tool}:{subject[:32]}:{context.id[:32]}"


class Observation(Value):
    kind: Literal["observation"] = "observation"
    tool: Tool
    subject: str
    """A variant's id, a candidate's `hardware`, or the name of a baseline."""
    context: Context
    outcome: Outcome
    seconds: float
    """How long the tool ran."""

    @property
    def key(self) -> str:
        return observation_key(self.tool, self.subject, self.context)


class Reuse(Value):
    """This campaign relies on another's observation, and did not pay for it."""

    kind: Literal["reuse"] = "reuse"
    event: int


class Opened(Value):
    kind: Literal["opened"] = "opened"
    contract: Contract
    owner: str = ""
    served: bool = False
    """Any server on this ledger is to run it, and to take it up again if its process dies."""


class Resumed(Value):
    """The owner wants a campaign to carry on. This undoes a cancellation."""

    kind: Literal["resumed"] = "resumed"
    served: bool = False
    recheck: tuple[str, ...] = ()
    """These candidates are to be judged again, and nothing is to be searched."""
    rebuild: bool = False
    """No earlier build is to be relied on, as one has been found not to repeat."""
    technology: Technology | None = None
    """From now on, in place of the contract's. Only its library and its corner differ."""


class Waiting(Value):
    """Why nothing can happen; an empty reason ends the wait. It does not count as time spent searching."""

    kind: Literal["waiting"] = "waiting"
    reason: str


class Started(Value):
    """A process began or resumed the campaign, on this device with these tools."""

    kind: Literal["started"] = "started"
    device: Device
    versions: dict[str, str]
    unavailable: str | None = None
    """Why nothing can run here. The device is then one assumed for compiling."""
    structures: tuple[str, ...] = ()
    """Those of the contract's regions, by which later campaigns find this one."""


class Proposal(Value):
    kind: Literal["proposal"] = "proposal"
    config: dict[str, Choice]
    candidate: Candidate
    author: str
    rationale: str
    parent: str | None = None
    moves: tuple[Move, ...] = ()
    """Empty unless a language model had a part in it."""


class Widening(Value):
    """The design space gains a foreign kernel."""

    kind: Literal["widening"] = "widening"
    kernel: Foreign
    author: str
    rationale: str = ""


class CancelRequested(Value):
    kind: Literal["cancel_requested"] = "cancel_requested"


class Status(StrEnum):
    RUNNING = auto()
    INTERRUPTED = auto()
    CANCELLED = auto()
    ADMITTED = auto()
    REJECTED = auto()
    INCONCLUSIVE = auto()
    EXPIRED = auto()


class Basis(Value):
    """What an admission rests on, so that a list can tell whether it still holds without reading the campaign."""

    versions: dict[str, str]
    key: str


class Stopped(Value):
    kind: Literal["stopped"] = "stopped"
    status: Status
    reason: str
    unavailable: bool = False
    """A missing device or tool is why."""
    basis: Basis | None = None
    designs: tuple[str, ...] = ()
    """Those that it leaves for reviewers."""


class Result(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"


class TaskResult(Value):
    """The verifier's own measurement of one variant at its tuning shape."""

    measured: Measured
    floor: Quantity
    """The least time that the task's compulsory bytes take, or its operations if they take longer."""
    bandwidth: Quantity
    """The rate of bytes behind the floor."""


class Kind(StrEnum):
    """Of an artefact."""

    TOOL = auto()
    DEVICE = auto()
    LIBRARY = auto()
    CORNER = auto()
    REGION = auto()
    TERMS = auto()  # shapes, a tolerance, a limit
    DESIGN = auto()  # a configuration, a schedule, a mapping, an architecture
    SOURCE = auto()
    BINARY = auto()
    NETLIST = auto()
    FIGURES = auto()


class Artefact(Value):
    """A node of the assurance graph."""

    kind: Kind
    name: str
    digest: str

    @property
    def id(self) -> str:
        """Its name is only a label, and differs between campaigns."""
        return digest(f"{self.kind}:{self.digest}")[:16]


class Origin(Value):
    """The verdict in which a check was really made."""

    event: int
    key: str


class Check(Value):
    """An edge of the assurance graph: one obligation, of some artefacts."""

    key: str
    """Equal for two checks of the same obligation on the same artefacts, so that one can stand for the other."""
    scope: str
    inputs: tuple[str, ...]
    """The ids of all the artefacts that its result depends on."""
    result: Result
    detail: str
    makes: tuple[Artefact, ...] = ()
    trusted: tuple[str, ...] = ()
    """Beyond what its obligation always trusts."""
    cycles: int | None = None
    """A bounded check looked at only so many from reset."""
    counts: dict[str, int] = Field(default_factory=dict)
    shapes: tuple[dict[str, int], ...] = ()
    not_checked: tuple[str, ...] = ()
    metrics: dict[str, Quantity] = Field(default_factory=dict)
    built: Built | Synthesised | None = None
    timed: TaskResult | None = None
    seconds: float = 0.0
    """That the checker ran. Obligations that are checked in one run share its time."""
    cpu_seconds: float | None = None
    """Likewise, of the verifier and the tools that it ran, but not a kernel's runner. None if another ran beside it."""
    origin: Origin | None = None
    """Present if it was reused."""


class Claim(Value):
    """All that a verdict says of one obligation."""

    obligation: Obligation
    result: Result
    detail: str
    variant: str | None = None
    """The variant at fault, where there is one."""
    checks: tuple[Check, ...] = ()

    @property
    def evidence(self) -> Assurance:
        """A bounded check is an exhaustive test, and no proof."""
        return Assurance.TEST if any(check.cycles is not None for check in self.checks) else self.obligation.evidence


class Judgement(Value):
    campaign: str
    contract: str
    """Its `terms`."""
    candidate: str
    device: Device
    versions: dict[str, str]
    """Of the tools that its checks rest on."""
    claims: tuple[Claim, ...]
    builds: dict[str, Built]
    """By variant id."""
    metrics: dict[str, Quantity]
    tasks: tuple[TaskResult, ...]
    seed: int
    """Of the inputs, drawn after the build."""
    tested_shapes: tuple[dict[str, int], ...]
    not_checked: tuple[str, ...]
    hardware: Synthesised | None = None
    rivals: dict[str, Quantity] = Field(default_factory=dict)
    """By candidate, the first objective of the others that were timed with it. Most of them get no verdict."""
    artefacts: tuple[Artefact, ...] = ()
    """The nodes of its graph."""
    cpu_seconds: float | None = None
    """All that the verifier spent, counted as for a check, since its process began or gave its last verdict."""

    @property
    def design(self) -> str:
        """The id of this candidate under this campaign's contract."""
        return digest(f"{self.campaign}:{self.contract}:{self.candidate}")[:16]

    @property
    def checks(self) -> Iterator[Check]:
        return (check for claim in self.claims for check in claim.checks)

    @property
    def open_claims(self) -> list[Claim]:
        """Those that did not pass, less any whose place another has taken."""
        passed = {claim.obligation.name for claim in self.claims if claim.result is Result.PASS}
        return [
            claim
            for claim in self.claims
            if claim.result is Result.FAIL or passed.isdisjoint({claim.obligation.name, claim.obligation.moves_to})
        ]

    def establishing(self, assumption: str) -> list[str]:
        """The obligations that passed, and meet it."""
        passed = (claim.obligation for claim in self.claims if claim.result is Result.PASS)
        return [obligation.name for obligation in passed if assumption in obligation.establishes]

    @property
    def unmet_assumptions(self) -> list[str]:
        assumed = ((claim.obligation.name, text) for claim in self.claims for text in claim.obligation.assumes)
        return [f"{name}: no claim shows that {text}" for name, text in assumed if not self.establishing(text)]

    @property
    def status(self) -> Status:
        if any(claim.result is Result.FAIL for claim in self.claims):
            return Status.REJECTED
        whole = self.claims and not self.open_claims and not self.unmet_assumptions
        return Status.ADMITTED if whole else Status.INCONCLUSIVE

    @property
    def shortfall(self) -> str:
        """The claim that best explains why it was not admitted, in words. Empty if it was."""

        def rank(claim: Claim) -> tuple[bool, ...]:
            return claim.result is not Result.FAIL, bool(claim.obligation.moves_to), claim.detail.startswith("not run")

        claim = min(self.open_claims, key=rank, default=None)
        return f"{claim.obligation.name}: {claim.detail}" if claim else next(iter(self.unmet_assumptions), "")


class Signed(Value):
    """JSON text and an Ed25519 signature over exactly those bytes."""

    payload: str
    key: str
    signature: str


class Verdict(Value):
    """A signed `Judgement`. It counts only if the signature verifies against a trusted key."""

    kind: Literal["verdict"] = "verdict"
    signed: Signed


class Release(Value):
    """A verifier packed an approved design. It counts only if a trusted key signed the envelope."""

    kind: Literal["release"] = "release"
    design: str
    envelope: str
    """The digest of a blob, whose statement names the blobs of all the other files."""


Record = Annotated[
    Opened
    | ImportCheck
    | Resumed
    | Started
    | Waiting
    | CancelRequested
    | Stopped
    | Proposal
    | Widening
    | Reasoning
    | Errand
    | Observation
    | Reuse
    | Verdict
    | Release
    | Review
    | Deployment
    | Comparison
    | ArmRun
    | ProposalPolicy
    | Ruling,
    Field(discriminator="kind"),
]


class Role(StrEnum):
    OWNER = auto()
    AGENT = auto()
    WORKER = auto()
    VERIFIER = auto()
    REVIEWER = auto()


AUTHORITY: dict[str, Role] = {
    "opened": Role.OWNER,
    "import_check": Role.OWNER,
    "resumed": Role.OWNER,
    "started": Role.OWNER,
    "waiting": Role.OWNER,
    "cancel_requested": Role.OWNER,
    "stopped": Role.OWNER,
    "comparison": Role.OWNER,
    "arm_run": Role.OWNER,
    "proposal_policy": Role.OWNER,
    "ruling": Role.OWNER,
    "proposal": Role.AGENT,
    "widening": Role.AGENT,
    "exchange": Role.AGENT,
    "refusal": Role.AGENT,
    "remark": Role.AGENT,
    "profile_request": Role.AGENT,
    "hypothesis": Role.AGENT,
    "retrieval": Role.AGENT,
    "agent_request": Role.AGENT,
    "verdict_request": Role.AGENT,
    "answer": Role.AGENT,
    "observation": Role.WORKER,
    "reuse": Role.WORKER,
    "verdict": Role.VERIFIER,
    "release": Role.VERIFIER,
    "review": Role.REVIEWER,
    "deployment": Role.REVIEWER,
}
"""Who may write each kind of record."""


class Event(Value):
    version: int
    sequence: int
    time: float
    campaign: str
    """Or the id of a comparison, or `POLICIES`."""
    key: str
    """Appending with a key that the ledger already has adds nothing."""
    record: Record
