"""Which signatures count: those that verify against a public key in the trusted folder, outside the ledger."""

from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from cotensor_store.home import Home
from cotensor_world.records import Signed
from cotensor_world.values import Value, digest

V = TypeVar("V", bound=Value)


class Checkpoint(Value):
    """A chain whose tail is cut off still verifies, so a verifier signs its length and head, outside the database."""

    size: int
    head: str


def key_id(key: Ed25519PublicKey) -> str:
    return digest(key.public_bytes_raw())[:16]


def message(kind: type[Value], payload: str) -> bytes:
    """What is signed. It names the kind, so a signature on one kind of statement is no good on another."""
    return f"cotensor {kind.__name__.lower()}\n{payload}".encode()


def _read_key(path: Path) -> Ed25519PublicKey | None:
    with suppress(ValueError, OSError, UnsupportedAlgorithm):
        if isinstance(key := load_pem_public_key(path.read_bytes()), Ed25519PublicKey):
            return key
    return None


def trusted(home: Home) -> dict[str, Ed25519PublicKey]:
    """By id."""
    return {key_id(key): key for path in home.trusted_keys.glob("*.pub") if (key := _read_key(path))}


def own_key(home: Home) -> str | None:
    """The id of the key that a verifier here signs with."""
    return key_id(key) if (key := _read_key(home.public_key)) else None


def verified(home: Home, signed: Signed, kind: type[V]) -> V | None:
    if key := trusted(home).get(signed.key):
        with suppress(ValueError, InvalidSignature):
            key.verify(bytes.fromhex(signed.signature), message(kind, signed.payload))
            return kind.model_validate_json(signed.payload)
    return None


def read_checkpoint(home: Home) -> Checkpoint | None:
    """None if there is none, or if it does not verify."""
    try:
        return verified(home, Signed.model_validate_json(home.checkpoint.read_bytes()), Checkpoint)
    except (OSError, ValueError):
        return None
