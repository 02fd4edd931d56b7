"""Asks an OpenAI-compatible server for one JSON reply, within a deadline and a budget, whatever the server does."""

import asyncio
import json
import logging
import re
import ssl
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from enum import IntEnum, auto
from functools import cache
from typing import Self
from urllib.parse import parse_qsl

import httpx2
import openai

from cotensor_agents.llm.endpoint import Endpoint
from cotensor_world.reasoning import Ending, Exchange, Message, Tokens

LEAST_CAP, FIRST_CAP, MOST_CAP = 64, 700, 16_384
"""Tokens of one reply, thinking included. Fewer than the least hold no proposal."""
MOST_BYTES = 1 << 20
MOST_REPLY, MOST_DETAIL = 32_768, 400
"""Characters that are recorded."""

# Reasoning models reject the first name, and Ollama ignores the second.
_CAP_NAMES = ("max_tokens", "max_completion_tokens")
_NAMES_CAP = re.compile("|".join(_CAP_NAMES))
_NAMES_FORMAT = re.compile(r"response.format|json.(object|mode)|schema|grammar|structured output|guided", re.I)
_TOO_LONG = re.compile(r"too (large|long)|context.(length|size|window)|less than or equal|at most", re.I)
# Tokenizers do no worse than this on prose, numbers and JSON. Several spend a token on every digit.
_TOKEN = re.compile(rb" ?[A-Za-z]{1,4}| ?[!-/:-@\[-`{-~]{1,2}|.", re.S)
# These log the URL, or headers of the server's choosing.
_LOGGERS = ("openai._base_client", "httpx2", "httpcore2.http11", "httpcore2.proxy")
_FREE = Tokens(prompt=0, reply=0)


class _Format(IntEnum):
    """From the strictest down."""

    SCHEMA = auto()
    OBJECT = auto()
    NONE = auto()


@dataclass(frozen=True)
class _Terms:
    """The parts of a request that depend on the server and on the budget."""

    cap: int
    cap_names: tuple[str, ...]
    format: _Format


@dataclass(frozen=True)
class _Outcome:
    ending: Ending
    tokens: Tokens
    reply: str = ""
    detail: str = ""
    complaint: str = ""
    """The server's words, if it may have rejected the terms."""
    pause: float | None = None
    """Seconds after which the same request may succeed."""


class Client:
    """Enter it once a round, under any event loop. What it learns about the server outlasts the round."""

    def __init__(self, endpoint: Endpoint, cap: int = FIRST_CAP) -> None:
        self.endpoint = endpoint
        self._sdk: openai.AsyncOpenAI | None = None
        self._cap, self._most_cap = cap, MOST_CAP
        self._cap_names: tuple[str, ...] = _CAP_NAMES
        self._format = _Format.SCHEMA

    async def __aenter__(self) -> Self:
        for name in _LOGGERS:
            logging.getLogger(name).addFilter(self._redact_log)
        return self

    async def __aexit__(self, *_: object) -> None:
        sdk, self._sdk = self._sdk, None
        for name in _LOGGERS:
            logging.getLogger(name).removeFilter(self._redact_log)
        if sdk is not None:
            await sdk.close()

    async def ask(
        self,
        author: str,
        messages: Sequence[Message],
        schema: Mapping[str, object],
        *,
        seconds: float,
        tokens: int,
        record: Callable[[Exchange], None],
    ) -> Exchange | None:
        """Record every request, and return the last. None if `tokens` or `seconds` allow none."""
        deadline = time.monotonic() + min(seconds, self.endpoint.timeout)
        messages = [Message(role=message.role, content=self._clean(message.content)) for message in messages]
        prompt = _estimate_prompt(messages, schema)
        exchange, tried, paused = None, set[_Terms](), False
        while (started := time.monotonic()) < deadline:
            terms = _Terms(min(self._cap, tokens - prompt), self._cap_names, self._format)
            if terms.cap < LEAST_CAP or terms in tried:
                break
            outcome = _Outcome(Ending.TIMEOUT, _unanswered(prompt), detail="Cancelled before the server answered")
            try:
                outcome = await self._attempt(self._body(messages, schema, terms), prompt, terms, deadline - started)
            finally:
                exchange = self._exchange(author, messages, outcome, time.monotonic() - started)
                record(exchange)
            tokens -= outcome.tokens.total
            if self._adapt(terms, outcome, room=tokens - prompt):
                tried.add(terms)
            elif outcome.pause is not None and not paused and time.monotonic() + outcome.pause < deadline:
                paused = True
                await asyncio.sleep(outcome.pause)
            else:
                break
        return exchange

    def _body(self, messages: Sequence[Message], schema: Mapping[str, object], terms: _Terms) -> dict[str, object]:
        body: dict[str, object] = {"model": self.endpoint.model, "messages": [m.model_dump() for m in messages]}
        if terms.format is _Format.SCHEMA:
            strict = {"name": "reply", "strict": True, "schema": dict(schema)}
            body["response_format"] = {"type": "json_schema", "json_schema": strict}
        elif terms.format is _Format.OBJECT:
            body["response_format"] = {"type": "json_object"}
        return body | dict.fromkeys(terms.cap_names, terms.cap)

    async def _attempt(self, body: Mapping[str, object], prompt: int, terms: _Terms, seconds: float) -> _Outcome:
        place = self.endpoint.place
        if problem := self.endpoint.problem:
            return _Outcome(Ending.ERROR, _FREE, detail=problem)
        try:
            # The HTTP client's own timeouts start again with every byte.
            async with asyncio.timeout(seconds):
                response = await self._post(body)
        except TimeoutError:
            limit = "COTENSOR_LLM_TIMEOUT" + " and budget.time" * (seconds < 0.9 * self.endpoint.timeout)
            detail = f"No answer from {place} in {seconds:.3g} s. Raise {limit}, or use a faster model"
            return _Outcome(Ending.TIMEOUT, _unanswered(prompt), detail=detail)
        except Exception as error:  # What the transport raises for a broken peer or proxy setting is no closed set.
            cause = error.__cause__ if isinstance(error, openai.APIConnectionError) and error.__cause__ else error
            said = self._quote(str(cause)) or type(cause).__name__
            if isinstance(cause, httpx2.ReadError | httpx2.WriteError | httpx2.RemoteProtocolError):
                detail = f"The connection to {place} broke ({said}). See the server's log"
                return _Outcome(Ending.ERROR, _unanswered(prompt), detail=detail)
            detail = f"No connection to {place} ({said}). Start the server, or correct OPENAI_BASE_URL"
            return _Outcome(Ending.ERROR, _FREE, detail=detail)
        return self._read(response, prompt, terms.cap)

    async def _post(self, body: Mapping[str, object]) -> httpx2.Response:
        self._sdk = self._sdk or _connect(self.endpoint)
        key = self.endpoint.key
        headers: dict[str, str | openai.Omit] = {
            "Authorization": f"Bearer {key}" if key else openai.omit,
            "Accept-Encoding": "identity",
        }
        try:
            # The SDK's typed reply is not validated, so it is no safer to read than the bytes.
            return await self._sdk.post(
                "/chat/completions", cast_to=httpx2.Response, body=body, options={"headers": headers}
            )
        except openai.APIStatusError as error:
            return error.response

    def _read(self, response: httpx2.Response, prompt: int, cap: int) -> _Outcome:
        if response.is_success and len(response.content) > MOST_BYTES:
            tokens = Tokens(prompt=prompt, reply=cap, estimated=True)
            return _Outcome(Ending.ERROR, tokens, detail=f"The answer is longer than {MOST_BYTES:,} bytes")
        text = response.content.decode("utf-8-sig", errors="replace")
        body = _parse(text)
        if not response.is_success or _at(body, "error"):
            return _rejection(response, self._quote(_complaint(body) or text))
        if not isinstance(_at(body, "choices"), list) and _at(body, "object") != "chat.completion":
            detail = f"Not a chat completion: '{self._quote(text)}'. Check that OPENAI_BASE_URL ends like /v1"
            return _Outcome(Ending.ERROR, _FREE, detail=detail)
        return _completion(body, prompt, cap)

    def _adapt(self, terms: _Terms, outcome: _Outcome, room: int) -> bool:
        """Learn from an outcome, and say whether other terms are worth a request at once.

        Each lesson is relative to the terms that were sent, so concurrent requests that fail alike teach it once.
        """
        if outcome.ending is Ending.TRUNCATED:
            thinking = not outcome.reply.strip()
            self._cap = min(max(self._cap, terms.cap * (4 if thinking else 2)), self._most_cap)
            return thinking and min(self._cap, room) > terms.cap
        named = _NAMES_CAP.search(outcome.complaint)
        if _TOO_LONG.search(outcome.complaint) and not _NAMES_FORMAT.search(outcome.complaint):
            if terms.cap > FIRST_CAP:
                self._cap = self._most_cap = min(self._most_cap, max(terms.cap // 2, FIRST_CAP))
            return terms.cap > FIRST_CAP
        if named and named[0] in terms.cap_names:
            # One name always stays, as nothing else holds a reply to the budget.
            self._cap_names = tuple(name for name in _CAP_NAMES if name != named[0])
            return True
        if terms.format is not _Format.NONE and _NAMES_FORMAT.search(outcome.complaint):
            self._format = max(self._format, _Format(terms.format + 1))
            return True
        return False

    def _exchange(self, author: str, messages: Sequence[Message], outcome: _Outcome, seconds: float) -> Exchange:
        reply, ending, detail = self._clean(outcome.reply), outcome.ending, self._clean(outcome.detail)
        if len(reply) > MOST_REPLY and ending is Ending.COMPLETE:
            ending, detail = Ending.TRUNCATED, f"Only the first {MOST_REPLY:,} characters of the reply are kept"
        return Exchange(
            author=self._clean(author),
            model=self._clean(self.endpoint.model),
            messages=tuple(messages),
            reply=reply[:MOST_REPLY],
            ending=ending,
            detail=detail,
            tokens=outcome.tokens,
            seconds=seconds,
        )

    def _clean(self, text: str) -> str:
        """JSON cannot carry a lone surrogate, nor PostgreSQL a NUL."""
        return self.endpoint.redacted(re.sub("[\0\ud800-\udfff]", "\ufffd", text))

    def _quote(self, text: str) -> str:
        """One printable line. It is redacted before it is cut, as half a key would not be recognised."""
        line = " ".join(self._clean(text).split())[:MOST_DETAIL].rstrip(".")
        return "".join(character if character.isprintable() else "\ufffd" for character in line)

    def _redact_log(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = self.endpoint.redacted(record.getMessage()), None
        return True


def _connect(endpoint: Endpoint) -> openai.AsyncOpenAI:
    assert endpoint.url is not None
    return openai.AsyncOpenAI(
        api_key="unused",  # The SDK demands one. Each request sets or omits the header itself.
        base_url=endpoint.url._replace(query="", fragment="").geturl(),
        default_query=dict(parse_qsl(endpoint.url.query, keep_blank_values=True)),
        max_retries=0,
        timeout=None,
        http_client=httpx2.AsyncClient(verify=_trust(), follow_redirects=False, event_hooks={"response": [_bound]}),
    )


@cache
def _trust() -> ssl.SSLContext:
    """Loading the certificates takes a tenth of a second, too long for every round."""
    return httpx2.create_ssl_context()


async def _bound(response: httpx2.Response) -> None:
    """The SDK reads any body to its end. Compression was declined, and would undo the bound."""
    assert isinstance(response.stream, httpx2.AsyncByteStream)
    response.headers.pop("content-encoding", None)
    response.stream = _Bounded(response.stream)


class _Bounded(httpx2.AsyncByteStream):
    """Ends with the first chunk that passes the limit."""

    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            yield chunk
            if (size := size + len(chunk)) > MOST_BYTES:
                return

    async def aclose(self) -> None:
        await self._stream.aclose()


def _parse(text: str) -> object:
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None


def _at(value: object, *path: str | int) -> object:
    """What JSON of any shape holds at `path`, or None."""
    for step in path:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and step < len(value):
            value = value[step]
        else:
            return None
    return value


def _text(content: object) -> str:
    """Content is a string, null, or a list of parts of which some are thoughts."""
    if isinstance(content, list):
        parts = (_at(part, "text") if _at(part, "type") in ("text", "output_text") else part for part in content)
        return "".join(part for part in parts if isinstance(part, str))
    return content if isinstance(content, str) else ""


def _completion(body: object, prompt: int, cap: int) -> _Outcome:
    message, finish = _at(body, "choices", 0, "message"), _at(body, "choices", 0, "finish_reason")
    reply, refusal = _text(_at(message, "content")), _text(_at(message, "refusal"))
    written = reply + refusal + _text(_at(message, "reasoning_content") or _at(message, "reasoning"))
    guess = Tokens(prompt=prompt, reply=cap if finish == "length" else min(_estimate(written), cap), estimated=True)
    tokens = _counted(_at(body, "usage"), guess, cap)
    if refusal:
        return _Outcome(Ending.REFUSED, tokens, refusal, "The model declined to answer")
    if finish == "content_filter":
        return _Outcome(Ending.FILTERED, tokens, reply, "The server's content filter stopped the reply")
    if finish == "length":
        return _Outcome(Ending.TRUNCATED, tokens, reply, f"The reply reached {cap} tokens, or the end of the context")
    if not reply.strip():
        return _Outcome(Ending.EMPTY, tokens, reply, "The reply has no text" if message else "There are no choices")
    return _Outcome(Ending.COMPLETE, tokens, reply)


def _counted(usage: object, guess: Tokens, cap: int) -> Tokens:
    """The server's counts where they are credible. A false one would end the budget at once, or never."""

    def count(name: str, least: int, most: int) -> int | None:
        value = _at(usage, name)
        return value if type(value) is int and least <= value <= most else None

    # A server may add a prompt of its own, and may think beyond the cap.
    prompt = count("prompt_tokens", 1, 2 * guess.prompt + 4096)
    reply = count("completion_tokens", min(guess.reply, 1), cap + MOST_CAP)
    if prompt is None or reply is None:
        return Tokens(prompt=prompt or guess.prompt, reply=reply or guess.reply, estimated=True)
    # Some count thinking in the total alone.
    total = count("total_tokens", prompt + reply, prompt + cap + MOST_CAP) or prompt + reply
    return Tokens(prompt=prompt, reply=total - prompt)


def _complaint(body: object) -> str:
    said = _text(_at(body, "error", "message") or _at(body, "error") or _at(body, "message") or _at(body, "detail"))
    parameter = _text(_at(body, "error", "param"))
    return said if parameter in said else f"{parameter}: {said}"


def _rejection(response: httpx2.Response, said: str) -> _Outcome:
    status = response.status_code
    detail = ". ".join(filter(None, [f"HTTP {status}: {said}" if said else f"HTTP {status}", _remedy(status, said)]))
    return _Outcome(
        Ending.ERROR,
        _FREE,
        detail=detail,
        # Local servers answer 500 to a schema that they cannot compile.
        complaint=said if status in (200, 400, 422, 500, 501) else "",
        pause=_pause(response.headers) if status == 429 or status >= 500 else None,
    )


def _remedy(status: int, said: str) -> str:
    if 300 <= status < 400:
        return "Redirects are not followed, so set OPENAI_BASE_URL to the final address"
    if status in (401, 403):
        return "Check OPENAI_API_KEY"
    if status in (404, 405):
        return "Check COTENSOR_LLM_MODEL, and that OPENAI_BASE_URL ends like /v1"
    if status in (402, 429):
        return "Check the account's quota and rate limit"
    return "Give the model a longer context" if "context" in said and _TOO_LONG.search(said) else ""


def _pause(headers: httpx2.Headers) -> float:
    """Retry-After is a number of seconds, or a date."""
    after = headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(after))
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(after).timestamp() - time.time())
    return 0.5


def _estimate(text: str) -> int:
    return len(_TOKEN.findall(text.encode(errors="replace")))


def _estimate_prompt(messages: Sequence[Message], schema: Mapping[str, object]) -> int:
    """A chat template adds to every message, and OpenAI charges for the schema."""
    described = json.dumps(dict(schema), separators=(",", ":"))
    return 32 + _estimate(described) + sum(8 + _estimate(message.content) for message in messages)


def _unanswered(prompt: int) -> Tokens:
    return Tokens(prompt=prompt, reply=0, estimated=True)
