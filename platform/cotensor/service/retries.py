"""Idempotency keys. They live in the keys of the events, so a request and its record commit together."""

import secrets

from cotensor_store.reader import Reader
from cotensor_world.errors import CotensorError
from cotensor_world.records import Event
from cotensor_world.values import Value, digest


class Retry:
    def __init__(self, user: str, key: str | None, operation: str, request: Value | None = None) -> None:
        self._stem = digest(repr((user, key or secrets.token_hex(16))))[:24]
        self.key = f"{self._stem}-{digest(repr((operation, request and request.model_dump_json())))[:12]}"
        """To append with."""

    @property
    def campaign(self) -> str:
        """The id of a campaign that this request creates."""
        return self._stem[:12]

    def earlier(self, reader: Reader, campaign: str) -> list[Event]:
        """What this request has already written."""
        events = reader.keyed(campaign, self._stem)
        if any(self.key not in event.key for event in events):
            cause = "this idempotency key was used for a different request"
            raise CotensorError(cause, "Use a new key for each request", code="key_reused")
        return events
