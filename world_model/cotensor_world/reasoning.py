"""What agents write to the ledger besides proposals. None of it changes a space or counts as a result."""

from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Annotated, Literal

from pydantic import Field

from cotensor_world.contract import Choice
from cotensor_world.quantities import Quantity
from cotensor_world.values import Value

_HELD = 0.65
OUTSIDER = "user:"
"""The start of the author of whatever came in through the API."""


class Message(Value):
    role: Literal["system", "user", "assistant"]
    content: str


class Tokens(Value):
    prompt: int
    reply: int
    estimated: bool = False
    """The server did not count them, so they are judged from the length of the text."""

    @property
    def total(self) -> int:
        return self.prompt + self.reply


class Ending(StrEnum):
    """How one request to a model ended."""

    COMPLETE = auto()
    TRUNCATED = auto()
    REFUSED = auto()
    FILTERED = auto()
    EMPTY = auto()
    """No choices, or no text in the first."""
    TIMEOUT = auto()
    ERROR = auto()
    """No connection, an error status, or a body that is not a chat completion."""


class Exchange(Value):
    """One request to a language model, and what came back."""

    kind: Literal["exchange"] = "exchange"
    author: str
    model: str
    messages: tuple[Message, ...]
    reply: str
    """As the model wrote it."""
    ending: Ending
    detail: str = ""
    """Why it is not complete."""
    tokens: Tokens
    seconds: float


class Move(Value):
    """What one role of a language model changed in a proposal, and the reason that it gave."""

    author: str
    model: str
    tasks: tuple[int, ...]
    changes: dict[str, Choice]
    reason: str


class Fault(StrEnum):
    MALFORMED = auto()
    ILLEGAL = auto()
    REPEATED = auto()
    STALE = auto()
    """It starts from a candidate that was not, or is no longer, among those shown."""


class Refusal(Value):
    """Something that was put forward and never became a proposal. It costs no evaluation."""

    kind: Literal["refusal"] = "refusal"
    author: str
    tasks: tuple[int, ...]
    fault: Fault
    config: dict[str, Choice]
    """Empty if none could be read."""
    reason: str


class Remark(Value):
    """For people alone to act on: that the space lacks a variable, or why a model is no longer asked."""

    kind: Literal["remark"] = "remark"
    author: str
    text: str


class ProfileRequest(Value):
    kind: Literal["profile_request"] = "profile_request"
    author: str
    tasks: tuple[int, ...]
    candidate: str


class Bottleneck(Value):
    """One resource limits the best candidates."""

    kind: Literal["bottleneck"] = "bottleneck"
    resource: str

    def __str__(self) -> str:
        return f"the best candidates are limited by {self.resource}"


class Interaction(Value):
    """The effect of each variable depends on the other's value."""

    kind: Literal["interaction"] = "interaction"
    variables: tuple[str, str]
    strength: Quantity
    """By what share the pair changes the result, beyond what each does alone."""

    def __str__(self) -> str:
        return (
            f"{' and '.join(self.variables)} interact, by {self.strength.value:.0%} ± {self.strength.uncertainty:.0%}"
        )


class Separable(Value):
    """The best values in each part do not depend on the other parts."""

    kind: Literal["separable"] = "separable"
    parts: tuple[tuple[str, ...], ...]

    def __str__(self) -> str:
        return "these can be tuned apart: " + "; ".join(", ".join(part) for part in self.parts)


Conjecture = Annotated[Bottleneck | Interaction | Separable, Field(discriminator="kind")]


class Hypothesis(Value):
    """Its author's next one on the same topic replaces it."""

    kind: Literal["hypothesis"] = "hypothesis"
    author: str
    conjecture: Conjecture
    tasks: tuple[int, ...]
    """Its scope: it says nothing of another region, shape or device."""
    confidence: float = Field(ge=0, le=1)
    evidence: tuple[str, ...]
    """The keys of the observations behind it. It is stale as soon as one of them is."""

    @property
    def topic(self) -> tuple[object, ...]:
        pair = self.conjecture.variables if isinstance(self.conjecture, Interaction) else ()
        return self.author, self.tasks, self.conjecture.kind, pair

    @property
    def held(self) -> bool:
        """Otherwise it has been withdrawn."""
        return self.confidence >= _HELD


class Retrieval(Value):
    """Another campaign's evidence serves as a prior. A later one for the same source replaces it."""

    kind: Literal["retrieval"] = "retrieval"
    tasks: tuple[int, ...]
    source: str
    """The campaign, and what it measured on which device."""
    observations: int
    closeness: float
    """From 0 to 1, by provenance alone."""
    weight: float
    """What is left of that, given how well it has predicted this campaign's results."""


class AgentRequest(Value):
    """Asks one built-in searcher, or one role of the language model, for proposals."""

    kind: Literal["agent_request"] = "agent_request"
    author: str
    agent: str
    count: int
    kernel: str | None = None
    """The name of a foreign kernel, whose parameters it is to choose."""


class VerdictRequest(Value):
    kind: Literal["verdict_request"] = "verdict_request"
    author: str
    candidate: str | None
    """None ends the search, and has its best candidates judged."""


Errand = AgentRequest | VerdictRequest
"""What someone outside asks of the loop."""


class Answer(Value):
    """The loop has run an errand."""

    kind: Literal["answer"] = "answer"
    errand: int
    """Its event."""
    candidates: tuple[str, ...]
    """Those that were proposed, or judged."""
    detail: str = ""
    """Why there are none."""


Reasoning = Exchange | Refusal | Remark | ProfileRequest | Hypothesis | Retrieval | Answer


@dataclass
class Minutes:
    """The agents' records of one search, folded."""

    exchanges: list[Exchange] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    profile_requests: list[ProfileRequest] = field(default_factory=list)
    hypotheses: dict[tuple[object, ...], Hypothesis] = field(default_factory=dict)
    """By topic."""
    retrievals: dict[tuple[tuple[int, ...], str], Retrieval] = field(default_factory=dict)
    answers: dict[int, Answer] = field(default_factory=dict)
    """By errand."""

    def add(self, record: Reasoning) -> None:
        match record:
            case Exchange():
                self.exchanges.append(record)
            case Refusal():
                self.refusals.append(record)
            case Remark():
                self.remarks.append(record)
            case ProfileRequest():
                self.profile_requests.append(record)
            case Hypothesis():
                self.hypotheses[record.topic] = record
            case Retrieval():
                self.retrievals[record.tasks, record.source] = record
            case Answer():
                self.answers[record.errand] = record

    @property
    def tokens(self) -> int:
        return sum(exchange.tokens.total for exchange in self.exchanges)
