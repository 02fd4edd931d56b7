"""Asks the kernel role to rewrite the best design's source. What it writes is a foreign kernel like any other."""

from collections.abc import Mapping, Sequence

from cotensor_agents.llm.briefing import closed
from cotensor_agents.llm.council import Council
from cotensor_agents.llm.endpoint import Endpoint
from cotensor_agents.llm.replies import RefusedError, document_with, one_line
from cotensor_agents.subject import Subject
from cotensor_agents.workshop import Desk
from cotensor_world.campaign_file.document import entry_of
from cotensor_world.campaign_file.kernel import read_kernel
from cotensor_world.contract import Contract
from cotensor_world.errors import InputError
from cotensor_world.foreign import Foreign
from cotensor_world.reasoning import Ending, Fault, Message, Refusal
from cotensor_world.records import Widening
from cotensor_world.targets import TARGETS

AUTHOR, _CAP, _FEEDBACK = "kernel", 8192, 1500
_TEXT = {"type": "string"}


def _list(items: Mapping[str, object]) -> dict[str, object]:
    return {"type": "array", "items": items}


SCHEMA = closed(
    {
        **dict.fromkeys(("reason", "source", "entry"), _TEXT),
        **dict.fromkeys(("grid", "block"), _list(_TEXT)),
        **dict.fromkeys(("shared_bytes", "scratch_bytes"), _TEXT),
        "parameters": _list(closed({"name": _TEXT, "values": _list({"type": "integer"})})),
    }
)
_RULES = """You rewrite a {language} tensor kernel to run faster. A verifier then tests every element of its \
outputs, on many shapes and extreme inputs, and times it on fresh data, so only one that is right and fast is of use.
- Keep the entry's arguments. Compute in f32 at least. Outputs and scratch hold garbage when it starts.
- It has no host code, no static or global variable, and no #include but <cotensor.h>, which has the ct helpers.
- grid, block, shared_bytes and scratch_bytes are whole-number expressions (+ - * //) in the dimensions and your \
parameters. In C, leave grid, block and shared_bytes as they are, and use OpenMP.
- Each parameter is a macro, whose values are searched.
Reply with one JSON object, with the keys reason (one sentence), source (all of it), entry, grid and block (lists of \
strings), shared_bytes, scratch_bytes, and parameters (a list of objects with a name and a list of values)."""


class Rewriter:
    """It remembers its own conversation, so that each attempt hears what became of the last."""

    def __init__(self, endpoint: Endpoint, desk: Desk) -> None:
        self._council, self._desk = Council(endpoint, desk, _CAP), desk
        self._earlier: list[Message] = []
        self.attempts = 0

    def tell(self, outcome: str) -> None:
        advice = f"{outcome[:_FEEDBACK]}\nReply in the same JSON form, with a better kernel."
        self._earlier = [*self._earlier[:1], Message(role="user", content=advice)]

    def rewrite(
        self, contract: Contract, task: int, about: Subject, best: Foreign, time: str, seconds: float, tokens: int
    ) -> Widening | None:
        self.attempts += 1
        launch = best.model_dump_json(include={"entry", "grid", "block", "shared_bytes", "scratch_bytes"})
        ranges = "; ".join(f"{name} {known}" for name, known in best.envelope(contract.tasks[task].region).items())
        question = (
            f"{about.model_dump_json(exclude_defaults=True)}\nIt must be right for: {ranges or 'this one shape'}.\n"
            f"The best so far takes {time}. Start from this, launched as {launch}:\n{best.source}"
        )
        messages: Sequence[Message] = [
            Message(role="system", content=_RULES.format(language=TARGETS[contract.target].language)),
            Message(role="user", content=question),
            *self._earlier,
        ]
        exchange = self._council.ask(AUTHOR, messages, SCHEMA, seconds, tokens)
        if exchange is None or exchange.ending not in (Ending.COMPLETE, Ending.TRUNCATED):
            return None
        self._earlier = [Message(role="assistant", content=exchange.reply or "{}")]
        try:
            return _read(exchange.reply, contract, best)
        except (RefusedError, InputError) as error:
            reason = one_line(error.reason if isinstance(error, RefusedError) else error.cause)
            self._desk.note([Refusal(author=AUTHOR, tasks=(task,), fault=Fault.MALFORMED, config={}, reason=reason)])
            self.tell(f"Refused: {reason}")
            return None


def _read(reply: str, contract: Contract, best: Foreign) -> Widening:
    fields = document_with("source", reply)
    reason, listed = one_line(fields.pop("reason", "")), fields.pop("parameters", None) or []
    if not isinstance(listed, list) or not all(isinstance(item, dict) for item in listed):
        raise RefusedError(Fault.MALFORMED, "parameters is not a list of objects")
    fields = {key: value for key, value in fields.items() if value not in ("", [])}
    fields["parameters"] = tuple((item.get("name"), item.get("values")) for item in listed)
    fields["dims"] = {name: known.model_dump() for name, known in best.dims.items()}
    return Widening(kernel=read_kernel(entry_of(fields, None, ()), contract), author=AUTHOR, rationale=reason)
