"""What requests carry, and the answers that no page shows."""

from typing import Annotated, Generic, Literal, TypeVar

from pydantic import Field, StrictBool, StrictInt, StrictStr

from cotensor.service import limits
from cotensor_ui.inspection import GroupSummary
from cotensor_world.contract import Choice, Contract
from cotensor_world.network import Network
from cotensor_world.quantities import Quantity
from cotensor_world.review import Binding, Decision
from cotensor_world.sizes import Range
from cotensor_world.values import Value

T = TypeVar("T")
Name = Annotated[str, Field(max_length=300)]
Text = Annotated[str, Field(max_length=limits.TEXT)]


class Page(Value, Generic[T]):
    items: tuple[T, ...]
    next: str | None
    """The cursor of the next page. None on the last."""


Amount = StrictInt | Annotated[StrictStr, Field(max_length=500)]


class NewKernel(Value):
    """Its sizes are numbers, or expressions with + - * // in the workload's dimensions and its own parameters."""

    source: str = Field(description="CUDA for `cuda`, C for `cpu`. Never a path.")
    entry: Name = Field(description="It takes the inputs, the outputs, scratch, and the variable dimensions by name.")
    grid: Amount | list[Amount] | None = None
    block: Amount | list[Amount] | None = None
    shared_bytes: Amount | None = None
    scratch_bytes: Amount | None = None
    parameters: dict[Name, list[int]] = Field(default_factory=dict, description="Macros, and the values to search.")
    dims: dict[Name, Range] = Field(default_factory=dict, description="Where it serves less than the workload's.")
    rationale: Text = ""


class NewCampaign(Value):
    campaign: str | None = Field(
        default=None, description="The text of a campaign or a bare workload, in YAML or JSON."
    )
    workload: str | Network | None = Field(
        default=None,
        description="What the campaign's `workload: PATH` stands for; or, alone, a network. No path is opened.",
    )
    liberty: str | None = Field(
        default=None, description="The text that the campaign's `technology.liberty` stands for."
    )
    name: Name | None = Field(default=None, description="For a campaign that gives itself none.")
    target: Name | None = None
    search: Name | None = Field(default=None, description="A searcher, or `external` to leave the proposals to you.")
    evaluations: int | None = None
    seed: int = 0
    dims: dict[Name, int] = Field(default_factory=dict)
    kernel: NewKernel | None = Field(default=None, description="The campaign is to judge this one, and no other.")


class NewRecheck(Value):
    technology: NewCampaign | None = Field(
        default=None, description="A campaign whose library and corner are to replace this one's."
    )


class Space(Value):
    contract: Contract
    device: str
    groups: tuple[GroupSummary, ...]
    """Each can be searched apart from the others."""
    start: dict[str, Choice]
    """What a proposal with no parent changes."""


class NewProposal(Value):
    config: dict[Name, StrictBool | StrictInt | StrictStr] = Field(
        default_factory=dict,
        description="Omitted variables come from the parent. A name without its shape sets it for every shape.",
    )
    parent: Name | None = Field(
        default=None, description="A candidate's id, or the start of one. Default: the space's start."
    )
    rationale: Text = ""


class Check(Value):
    """What would become of a proposal."""

    acceptable: bool
    code: str | None
    reason: str
    """Why not."""
    candidate: str | None
    config: dict[str, Choice]
    """In full."""
    ignored: tuple[str, ...]
    """Variables that were given, and do not exist under the others' values."""
    predicted: dict[str, Quantity]
    """By the cost model."""


class BottleneckClaim(Value):
    kind: Literal["bottleneck"]
    resource: Annotated[str, Field(min_length=1, max_length=100)]


class InteractionClaim(Value):
    kind: Literal["interaction"]
    variables: tuple[Name, Name]
    strength: float = Field(ge=0, le=100, description="By what share the pair changes the result.")


class SeparableClaim(Value):
    kind: Literal["separable"]
    parts: Annotated[tuple[Annotated[tuple[Name, ...], Field(min_length=1)], ...], Field(min_length=2)]


class NewHypothesis(Value):
    conjecture: Annotated[BottleneckClaim | InteractionClaim | SeparableClaim, Field(discriminator="kind")]
    confidence: float = Field(ge=0, le=1)
    candidates: tuple[Name, ...] = Field(min_length=1, max_length=64, description="Evaluated ones that support it.")
    group: int = Field(default=0, ge=0, description="Which of the space's groups it is about.")


class NewAgentRun(Value):
    agent: Name = Field(description="A searcher such as `guided`, or a role of the language model such as `kernel`.")
    count: int = Field(default=4, ge=1, le=32, description="The most proposals that it may make.")


class NewVerdictRequest(Value):
    candidate: Name | None = Field(default=None, description="Without one, the search ends and its best are judged.")


class NewReview(Value):
    decision: Decision
    reason: Annotated[str, Field(min_length=1, max_length=limits.TEXT)]
    binding: Binding | None = Field(
        default=None, description="From the dossier that you read. Refused if it has changed."
    )


class NewDeployment(Value):
    device: Name | None = Field(
        default=None,
        description="A host name or a label. Default: where it was admitted; for a rollback, where it serves.",
    )
    reason: Text = ""


class Bundle(Value):
    design: str
    key: str
    """The id of the one that signed it."""
    files: dict[str, str]
    """By path, the digest of each artefact."""


class Receipt(Value):
    event: int
    """Where it stands in the ledger."""
