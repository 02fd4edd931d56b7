"""Which model the user configured, where it is served, and how its secrets are kept out of text."""

import json
import math
import os
import re
from base64 import b64encode
from dataclasses import dataclass, field, replace
from functools import cached_property
from urllib.parse import SplitResult, quote, unquote, unquote_plus, urlsplit

from cotensor_world.errors import InputError, excerpt

OPENAI_URL = "https://api.openai.com/v1"
REDACTED = "[redacted]"

# Such as sk-proj-****abcd. The quantifiers never backtrack, as the text may be a megabyte of one letter.
_MASKED_KEY = re.compile(r"(?<![\w-])([\w-]*+)(?:(?<!\*)\*{3,}+|\.{3}|…)([\w-]*+)")
_KEY_LABEL = r"(?i:bearer |(?:api[ _-]?key|key provided)\W{1,4})"


@dataclass(frozen=True)
class Endpoint:
    model: str
    base_url: str | None = field(repr=False)
    """None means OpenAI's own. It may hold a password or a token."""
    key: str | None = field(repr=False)
    timeout: float
    """Seconds for one question, retries included."""

    @staticmethod
    def from_environment() -> "Endpoint | None":
        """None unless the user named a model: a key that is set for other programs is no consent to spend it."""
        if (model := _setting("COTENSOR_LLM_MODEL")) is None:
            return None
        return Endpoint(model, _setting("OPENAI_BASE_URL"), _setting("OPENAI_API_KEY"), _timeout())

    def adapted(self) -> "Endpoint":
        """At the server of a comparison's adapted model, if it has its own. That never gets this one's key."""
        url = _setting("COTENSOR_ADAPTED_BASE_URL")
        return replace(self, base_url=url, key=_setting("COTENSOR_ADAPTED_API_KEY")) if url else self

    @cached_property
    def url(self) -> SplitResult | None:
        """None if the base URL is not one that HTTP can reach."""
        text = self.base_url or OPENAI_URL
        try:
            url = urlsplit(text)
            reachable = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            return None
        return url if reachable and text.isprintable() and " " not in text else None

    @property
    def problem(self) -> str | None:
        """Why no request can be made, and what to do."""
        if not self.base_url and not self.key:
            return "COTENSOR_LLM_MODEL names no server. Set OPENAI_API_KEY for OpenAI, or OPENAI_BASE_URL for another"
        if self.url is None:
            return "OPENAI_BASE_URL is not an http or https URL. Write it like http://localhost:8080/v1"
        if self.key and not re.fullmatch(r"[!-~]+", self.key):
            return "OPENAI_API_KEY has a space, a line break or a character that is not ASCII. Copy the key again"
        return None

    @property
    def place(self) -> str:
        """Scheme, host and port, which are safe to show."""
        return f"{self.url.scheme}://{self.url.netloc.rpartition('@')[2]}" if self.url else "an invalid URL"

    def redacted(self, text: str) -> str:
        """`text` without the key, in whole or in part, and without the URL's credentials and query values."""
        for secret in self._secrets:
            text = secret.sub(rf"\g<label>{REDACTED}", text)
        return _MASKED_KEY.sub(self._unless_key, text)

    def _unless_key(self, masked: re.Match[str]) -> str:
        head, tail = masked.groups()
        if not self.key or _could_be_prose(self.key):
            return masked[0]
        ours = (len(head) >= 4 and self.key.startswith(head)) or (len(tail) >= 3 and self.key.endswith(tail))
        return REDACTED if ours else masked[0]

    @cached_property
    def _secrets(self) -> list[re.Pattern[str]]:
        """A placeholder such as "none" is also a word of honest replies, so it goes only where it follows its label."""
        labelled = [(_KEY_LABEL, self.key or "")]
        if self.url is None:
            labelled.append(("", self.base_url or ""))
        else:
            user, password = self.url.username or "", self.url.password or ""
            if user or password:
                basic = b64encode(f"{unquote(user)}:{unquote(password)}".encode()).decode()
                labelled += [(rf"{re.escape(user)}:", password), ("://", user), ("Basic ", basic)]
            for name, _, value in (pair.partition("=") for pair in self.url.query.split("&")):
                labelled.append((rf"{re.escape(name)}=", value) if value else ("[?&]", name))
        return [
            re.compile(rf"(?P<label>{label}){re.escape(spelling)}\b")
            if _could_be_prose(secret)
            else re.compile(rf"(?P<label>){re.escape(spelling)}")
            for label, secret in labelled
            if secret
            for spelling in _spellings(secret)
        ]


def _could_be_prose(secret: str) -> bool:
    return len(secret) < 6 or re.fullmatch(r"[A-Za-z][a-z]{,11}", secret) is not None


def _spellings(secret: str) -> list[str]:
    """As it may appear in a URL or in JSON, longest first."""
    escaped = json.dumps(secret)[1:-1]
    in_urls = quote(secret, safe="", errors="replace"), unquote(secret), unquote_plus(secret)
    return sorted({secret, escaped, escaped.replace("/", r"\/"), *in_urls}, key=len, reverse=True)


def _setting(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


def _timeout() -> float:
    text = _setting("COTENSOR_LLM_TIMEOUT") or "60"
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise InputError(f"COTENSOR_LLM_TIMEOUT is {excerpt(text)}", "Give a number of seconds above 0, such as 60")
    return seconds
