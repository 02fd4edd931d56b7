"""Which signatures count: those that verify against a public key in the trusted folder, outside the ledger."""

import base64
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    PublicFormat,
    load_der_public_key,
    load_pem_public_key,
)

from cotensor_store.home import Home, write_whole
from cotensor_world.errors import InputError, UnavailableError
from cotensor_world.records import Signed
from cotensor_world.values import Value, digest

V = TypeVar("V", bound=Value)

_LONGEST_KEYS = 1 << 20
ACCEPTED = b"accepted\n"
"""In `Home.unsigned`, it says that a person chose to carry on without a checkpoint."""


class Checkpoint(Value):
    """A chain whose tail is cut off still verifies, so a verifier signs its length and head, outside the database."""

    size: int
    head: str


def key_id(key: Ed25519PublicKey) -> str:
    return digest(key.public_bytes_raw())[:16]


def message(kind: type[Value], payload: str) -> bytes:
    """What is signed. It names the kind, so a signature on one kind of statement is no good on another."""
    return f"cotensor {kind.__name__.lower()}\n{payload}".encode()


@lru_cache(256)
def parse_key(content: bytes) -> Ed25519PublicKey | None:
    with suppress(ValueError, UnsupportedAlgorithm):
        if isinstance(key := load_pem_public_key(content), Ed25519PublicKey):
            return key
    return None


def pem(key: Ed25519PublicKey) -> bytes:
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


def _decoded(body: bytes) -> Ed25519PublicKey | None:
    with suppress(ValueError, UnsupportedAlgorithm):
        if isinstance(key := load_der_public_key(base64.b64decode(body.replace(b"\\n", b""))), Ed25519PublicKey):
            return key
    return None


def keys_in(content: bytes, place: str) -> dict[str, Ed25519PublicKey]:
    """By id, from PEM that a person saved or pasted. It is ASCII, so without its NULs UTF-16 reads as any other."""
    content = content.replace(b"\0", b"")
    keys = [key for body in re.findall(rb"-----BEGIN[^-]+-----([^-]*)-----END", content) if (key := _decoded(body))]
    if not keys or len(keys) != content.count(b"-----BEGIN"):
        cause = "it holds a private key" if b"PRIVATE KEY" in content else "it is not an Ed25519 public key in PEM"
        raise InputError(cause, "Give what cotensor key show prints on the verifier's machine", file=place)
    return {key_id(key): key for key in keys}


def read_keys(file: str) -> dict[str, Ed25519PublicKey]:
    """`-` is stdin."""
    place = "stdin" if file == "-" else file
    try:
        with open(0 if file == "-" else file, "rb") as source:
            return keys_in(source.read(_LONGEST_KEYS), place)
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}", "Check the path", file=place) from None


def _read_key(path: Path) -> Ed25519PublicKey | None:
    try:
        return parse_key(path.read_bytes())
    except OSError:
        return None


def trusted(home: Home) -> dict[str, Ed25519PublicKey]:
    """By id."""
    return {key_id(key): key for path in home.trusted_keys.glob("*.pub") if (key := _read_key(path))}


def _trusted_key(home: Home, name: str) -> Ed25519PublicKey | None:
    """Always from the folder as it is now. A key is usually in the file named after it, which saves the search."""
    usual = _read_key(home.trusted_keys / f"{name}.pub") if re.fullmatch("[0-9a-f]{16}", name) else None
    return usual if usual and key_id(usual) == name else trusted(home).get(name)


def trust(home: Home, key: Ed25519PublicKey) -> bool:
    """Whether it is newly trusted."""
    if _trusted_key(home, key_id(key)):
        return False
    try:
        write_whole(home.trusted_keys / f"{key_id(key)}.pub", pem(key))
    except OSError as error:
        cause, remedy = f"a key cannot be added: {error.strerror}", "Run this where the folder is writable"
        raise UnavailableError(cause, remedy, file=str(home.trusted_keys)) from None
    return True


def own_key(home: Home) -> str | None:
    """The id of the key that a verifier here signs with."""
    return key_id(key) if (key := _read_key(home.public_key)) else None


def verified(home: Home, signed: Signed, kind: type[V]) -> V | None:
    if key := _trusted_key(home, signed.key):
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
