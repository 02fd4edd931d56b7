"""What a verifier signs of a bundle: an in-toto statement in a DSSE envelope. None of this reads the ledger."""

import base64
import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from cotensor_world.errors import CotensorError, UnavailableError
from cotensor_world.values import digest

FORMAT = 1
"""Of the whole bundle: its files, their keys, and how its binaries are called."""
ENVELOPE = "statement.dsse.json"
_PAYLOAD, _STATEMENT = "application/vnd.in-toto+json", "https://in-toto.io/Statement/v1"
_PREDICATE = "urn:cotensor:bundle"
AFRESH = "Copy the bundle again, or export it again"


class Subject(NamedTuple):
    digest: str
    size: int

    @staticmethod
    def of(content: bytes) -> "Subject":
        return Subject(digest(content), len(content))


@dataclass(frozen=True)
class Predicate:
    design: str
    campaign: str
    name: str
    target: str
    device: str
    reviewer: str
    approved: float
    """When, in seconds since 1970."""
    verdict: str
    """The digest of the evidence that was approved."""
    packer: str
    """The version of the code that made the files."""


@dataclass(frozen=True)
class Statement:
    subjects: Mapping[str, Subject]
    """By path, every file but the envelope."""
    predicate: Predicate

    def sealed(self, sign: Callable[[bytes], tuple[str, bytes]]) -> bytes:
        """The envelope. `sign` gives the id of its key, and a signature."""
        subjects = [
            {"name": name, "digest": {"sha256": subject.digest}, "annotations": {"bytes": subject.size}}
            for name, subject in sorted(self.subjects.items())
        ]
        predicate = {"format": FORMAT, **asdict(self.predicate)}
        whole = {"_type": _STATEMENT, "subject": subjects, "predicateType": _PREDICATE, "predicate": predicate}
        payload = json.dumps(whole, indent=1).encode()
        return _envelope(payload, *sign(_signed_bytes(payload)))


def _signed_bytes(payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding."""
    return b"DSSEv1 %d %b %d %b" % (len(_PAYLOAD), _PAYLOAD.encode(), len(payload), payload)


def _envelope(payload: bytes, key: str, signature: bytes) -> bytes:
    signatures = [{"keyid": key, "sig": base64.b64encode(signature).decode()}]
    whole = {"payloadType": _PAYLOAD, "payload": base64.b64encode(payload).decode(), "signatures": signatures}
    return json.dumps(whole, indent=1).encode() + b"\n"


def _parts(envelope: bytes) -> tuple[bytes, str, bytes] | None:
    """None unless it is spelled exactly as we spell one, so that no byte outside the signature's reach can change."""
    try:
        whole = json.loads(envelope)
        (signed,) = whole["signatures"]
        parts = base64.b64decode(whole["payload"]), str(signed["keyid"]), base64.b64decode(signed["sig"])
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    return parts if _envelope(*parts) == envelope else None


def unsealed(envelope: bytes, keys: Mapping[str, Ed25519PublicKey]) -> tuple[Statement, str]:
    """With the id of the key that signed it. Nothing in the payload is read before its signature has been checked."""
    changed = CotensorError(f"{ENVELOPE} was changed", AFRESH, code="altered")
    if (parts := _parts(envelope)) is None:
        raise changed
    payload, key, signature = parts
    if key not in keys:
        cause = f"it names the key {key[:16]!r} as its signer, which is not trusted"
        remedy = "Get what cotensor key show prints on the verifier's machine, and name that file as the key to trust"
        raise CotensorError(cause, remedy, code="untrusted")
    try:
        keys[key].verify(signature, _signed_bytes(payload))
    except InvalidSignature:
        raise changed from None
    whole = json.loads(payload)
    if (found := whole["predicate"].get("format")) != FORMAT:
        raise UnavailableError(f"its format is {found}, and this Cotensor reads {FORMAT}", "Upgrade Cotensor")
    subjects = {s["name"]: Subject(s["digest"]["sha256"], s["annotations"]["bytes"]) for s in whole["subject"]}
    predicate = Predicate(**{name: whole["predicate"][name] for name in Predicate.__dataclass_fields__})
    return Statement(subjects, predicate), key
