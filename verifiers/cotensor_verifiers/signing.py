"""The verifier's key. Only the verifier process imports this module."""

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_pem_private_key,
)

from cotensor_store.home import Home, write_whole
from cotensor_store.reader import Reader
from cotensor_store.trust import key_id, message, read_checkpoint
from cotensor_world.errors import UnavailableError
from cotensor_world.records import Signed
from cotensor_world.values import Value


class Signer:
    def __init__(self, home: Home) -> None:
        """On first use this makes the key, and has the installation trust it."""
        self._home = home
        with home.locked("key"):
            if not home.signing_key.exists():
                new = Ed25519PrivateKey.generate()
                public = new.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
                write_whole(home.trusted_keys / f"{key_id(new.public_key())}.pub", public)
                write_whole(home.public_key, public)
                write_whole(
                    home.signing_key, new.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()), 0o600
                )
        try:
            key = load_pem_private_key(home.signing_key.read_bytes(), None)
        except (OSError, ValueError, TypeError):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            remedy = "Restore it, or delete it to have a new one made; earlier verdicts stay valid"
            raise UnavailableError("the verifier's key cannot be read", remedy, file=str(home.signing_key))
        self._key = key

    def sign(self, statement: Value) -> Signed:
        payload = statement.model_dump_json()
        signature = self._key.sign(message(type(statement), payload))
        return Signed(payload=payload, key=key_id(self._key.public_key()), signature=signature.hex())

    def checkpoint(self, reader: Reader) -> None:
        """Signs the ledger's head, but never over the signs of a cut: audit must still find those."""
        home = self._home
        with home.locked("checkpoint"):
            last, head = read_checkpoint(home), reader.head()
            first = not home.checkpoint.exists() and not reader.has_verdicts()
            if first or (last and last != head and reader.extends(last)):
                write_whole(home.checkpoint, self.sign(head).model_dump_json().encode())
