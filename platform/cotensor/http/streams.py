"""The ledger as server-sent events: whole for programs, and as marks for pages."""

import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Annotated

import anyio
from fastapi import Header, Request, Response
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from cotensor.http.gate import Caller, Gate, secret_of
from cotensor.http.problems import RateError
from cotensor.http.routes import After, Only
from cotensor.service.api import Api
from cotensor_store.reader import Reader
from cotensor_world.errors import OutageError
from cotensor_world.records import Event, Status, Stopped
from cotensor_world.values import digest

EVENT_STREAM, STREAMS = "text/event-stream", 16
_POLL_SECONDS, _CHECK_SECONDS, _KEEP_ALIVE_SECONDS, _BATCH = 0.08, 1.0, 10.0, 200
_LINE_ENDS = {point: f"\\u{point:04x}" for point in (0x85, 0x2028, 0x2029)}
"""JSON may hold these bare, and some clients split lines at them."""
LastEvent = Annotated[str | None, Header(alias="Last-Event-ID", max_length=64, description="It wins over `cursor`.")]


def _frames(events: Sequence[Event]) -> str:
    return "".join(f"id: {e.sequence}\ndata: {e.model_dump_json().translate(_LINE_ENDS)}\n\n" for e in events)


class _Stream(StreamingResponse):
    def __init__(self, frames: AsyncIterator[str], place: Callable[[], AbstractContextManager[None]]) -> None:
        super().__init__(frames, media_type=EVENT_STREAM, headers={"X-Accel-Buffering": "no"})
        self._place = place

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Listens for the client's going, which an idle stream would otherwise not notice."""
        with self._place():
            async with anyio.create_task_group() as tasks:

                async def watch() -> None:
                    await self.listen_for_disconnect(receive)
                    tasks.cancel_scope.cancel()

                tasks.start_soon(watch)
                with suppress(OSError):
                    await self.stream_response(send)
                tasks.cancel_scope.cancel()


class Streams:
    def __init__(self, reader: Reader, gate: Gate) -> None:
        self._reader, self._gate, self._open, self._closing = reader, gate, Counter[str](), False
        self._lock, self._size, self._size_time = anyio.Lock(), 0, 0.0

    def close(self) -> None:
        self._closing = True

    def follow_events(
        self, request: Request, api: Caller, campaign: Only = None, cursor: After = None, last: LastEvent = None
    ) -> Response:
        """Follow the ledger's events

        Each has its sequence number as `id`, and an `Event` as `data`. A stream of one campaign sends `event: end` and
        closes once it has sent everything and the campaign is no longer running. If it closes otherwise, reconnect."""
        cursor, secret = last or cursor, secret_of(request)
        campaign = None if campaign is None else api.campaign(campaign).campaign
        api.events(campaign, cursor=cursor, limit=1)  # refuses a bad cursor while there is still a status to give
        return _Stream(self._follow(api, secret, campaign, cursor), partial(self._place, digest(secret)))

    def follow_marks(self, request: Request, campaign: Only = None) -> Response:
        """Tells a page when to draw itself again."""
        desk, secret = request.state.api.desk, secret_of(request)
        mark = partial(desk.mark, None if campaign is None else self._reader.resolve(campaign))
        return _Stream(self._marks(mark, secret), partial(self._place, digest(secret)))

    async def _marks(self, mark: Callable[[], str], secret: str) -> AsyncIterator[str]:
        """The mark is also sent unchanged, once a second, so that a page can tell that the connection lives."""
        read_to, check_at, last = -1, 0.0, ""
        with suppress(OutageError):
            while not self._closing:
                if (due := time.monotonic() >= check_at) and await self._gate.holder(secret) is None:
                    return
                if (size := await self._ledger_size()) != read_to or due:
                    read_to, found = size, await anyio.to_thread.run_sync(mark)
                    if found != last or due:
                        yield f"data: {(last := found)}\n\n"
                    check_at = time.monotonic() + _CHECK_SECONDS if due else check_at
                await anyio.sleep(_POLL_SECONDS)

    @contextmanager
    def _place(self, token: str) -> Iterator[None]:
        if self._open[token] >= STREAMS:
            raise RateError(f"a token may have {STREAMS} streams open", "Close one, or follow all campaigns in one", 1)
        self._open[token] += 1
        try:
            yield
        finally:
            self._open -= Counter([token])

    async def _ledger_size(self) -> int:
        """One read serves all the streams."""
        async with self._lock:
            if time.monotonic() - self._size_time >= _POLL_SECONDS:
                self._size_time = time.monotonic()
                self._size = (await self._gate.look_up(self._reader.head)).size
        return self._size

    async def _follow(self, api: Api, secret: str, campaign: str | None, cursor: str | None) -> AsyncIterator[str]:
        def batch() -> tuple[tuple[Event, ...], str]:
            events = api.events(campaign, cursor=cursor, limit=_BATCH).items
            return events, _frames(events)

        def has_ended() -> bool:
            return campaign is not None and api.campaign(campaign).status != Status.RUNNING

        read_to, check_at, greet_at = -1, 0.0, 0.0
        while not self._closing:
            if (now := time.monotonic()) >= greet_at:
                greet_at = now + _KEEP_ALIVE_SECONDS
                yield ": keep-alive\n\n"
            try:
                ended = False
                if now >= check_at:
                    if await self._gate.holder(secret) is None:
                        return
                    # The status is read before the events, so that none can fall between the last batch and the end.
                    ended, check_at = await anyio.to_thread.run_sync(has_ended), now + _CHECK_SECONDS
                if (size := await self._ledger_size()) != read_to or ended:
                    events, frames = await anyio.to_thread.run_sync(batch)
                    if events:
                        cursor = str(events[-1].sequence)
                        yield frames
                    if len(events) == _BATCH:
                        continue
                    if ended:
                        yield "event: end\ndata: {}\n\n"
                        return
                    read_to = size
                    if any(isinstance(event.record, Stopped) for event in events):
                        check_at = 0
            except OutageError:
                await anyio.sleep(_CHECK_SECONDS / 2)
            await anyio.sleep(_POLL_SECONDS)
