"""Asks the roles at once, each with one round of repair. They never see each other's words, only records."""

import asyncio
import operator
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from threading import Event
from typing import Annotated, TypedDict, TypeVar

from langgraph.graph import START, StateGraph
from langgraph.types import Send
from langsmith import tracing_context

from cotensor_agents.llm.briefing import Briefing
from cotensor_agents.llm.client import FIRST_CAP, Client
from cotensor_agents.llm.endpoint import Endpoint
from cotensor_agents.llm.merging import Offer
from cotensor_agents.llm.replies import read
from cotensor_agents.workshop import Desk
from cotensor_world.reasoning import Ending, Exchange, Fault, Message, Reasoning

_POLL_SECONDS, _QUOTED = 0.05, 2000
_Record = Callable[[Reasoning], None]
T = TypeVar("T")


@dataclass
class _Turn:
    """One role's part in a round, with what it may still spend."""

    seat: int
    briefing: Briefing
    deadline: float
    tokens: int
    record: _Record

    def pay(self, exchange: Exchange) -> None:
        self.tokens -= exchange.tokens.total
        self.record(exchange)


class _Round(TypedDict):
    offers: Annotated[list[tuple[int, Offer]], operator.add]


class Council:
    def __init__(self, endpoint: Endpoint, desk: Desk, cap: int = FIRST_CAP) -> None:
        """`cap` is the tokens that a reply may have at first."""
        self._client, self._desk = Client(endpoint, cap), desk

    def consult(self, briefings: Sequence[Briefing], seconds: float, tokens: int) -> list[list[Offer]]:
        """The legal moves for each briefing. They share `tokens` equally."""
        deadline = time.monotonic() + seconds

        async def together(record: _Record) -> _Round:
            turns = [_Turn(*seated, deadline, tokens // len(briefings), record) for seated in enumerate(briefings)]
            graph = StateGraph(_Round)
            for name in dict.fromkeys(turn.briefing.role.name for turn in turns):
                graph.add_node(name, self._play, input_schema=_Turn)
            graph.add_conditional_edges(START, lambda _: [Send(turn.briefing.role.name, turn) for turn in turns])
            with tracing_context(enabled=False):
                return _Round(offers=(await graph.compile().ainvoke(_Round(offers=[])))["offers"])

        offers = (self._sit(together) or _Round(offers=[]))["offers"]
        return [[offer for seat, offer in offers if seat == own] for own in range(len(briefings))]

    def ask(
        self, author: str, messages: Sequence[Message], schema: Mapping[str, object], seconds: float, tokens: int
    ) -> Exchange | None:
        """One question, with no repair."""
        ask = partial(self._client.ask, author, messages, schema, seconds=seconds, tokens=tokens)
        return self._sit(lambda record: ask(record=record))

    def _sit(self, work: Callable[[_Record], Coroutine[None, None, T]]) -> T | None:
        """None if the campaign is cancelled first.

        The requests run on a thread of their own: the caller may already be in an event loop, and must stay free to
        write the ledger and to hear a cancellation.
        """
        outbox, stop = SimpleQueue[Reasoning](), Event()

        def flush() -> None:
            self._desk.note([outbox.get() for _ in range(outbox.qsize())])

        try:
            with ThreadPoolExecutor(1) as thread:
                try:
                    session = thread.submit(asyncio.run, self._until(stop, work(outbox.put)))
                    while wait([session], _POLL_SECONDS).not_done and not self._desk.cancelled():
                        flush()
                finally:
                    stop.set()
        finally:
            flush()
        return session.result()

    async def _until(self, stop: Event, work: Coroutine[None, None, T]) -> T | None:
        async with self._client:
            running = asyncio.create_task(work)
            while not running.done():
                if stop.is_set():
                    running.cancel()
                await asyncio.wait([running], timeout=_POLL_SECONDS)
        return None if running.cancelled() else running.result()

    async def _play(self, state: _Turn) -> _Round:
        turn, briefing = state, state.briefing
        messages, offers = briefing.messages, list[Offer]()
        asides: Sequence[Reasoning] = ()
        for _ in ("the question", "its repair"):
            exchange = await self._client.ask(
                briefing.role.name,
                messages,
                briefing.schema,
                seconds=turn.deadline - time.monotonic(),
                tokens=turn.tokens,
                record=turn.pay,
            )
            if exchange is None or exchange.ending not in (Ending.COMPLETE, Ending.TRUNCATED):
                break
            reading = read(briefing, exchange.model, exchange.reply)
            offers += reading.offers
            for record in (*reading.refusals, *(aside for aside in reading.asides if aside not in asides)):
                turn.record(record)
            asides = reading.asides
            if not any(refusal.fault is not Fault.REPEATED or not offers for refusal in reading.refusals):
                break
            complaints = "\n".join(f"- {briefing.told(refusal)}" for refusal in reading.refusals)
            messages = [
                *messages,
                Message(role="assistant", content=exchange.reply[-_QUOTED:] or "{}"),
                Message(role="user", content=f"Refused:\n{complaints}\nReply in the same JSON form, with other moves."),
            ]
        return _Round(offers=[(turn.seat, offer) for offer in offers])
