"""The verifier's key. Only a verifier's own processes import this module."""

from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key

from cotensor_store.home import Home, replace, write_whole
from cotensor_store.reader import Reader
from cotensor_store.trust import key_id, message, own_key, pem, read_checkpoint, trust
from cotensor_world.errors import UnavailableError
from cotensor_world.records import Signed
from cotensor_world.values import Value


def _read(path: Path) -> Ed25519PrivateKey | None:
    try:
        key = load_pem_private_key(path.read_bytes(), None)
    except (OSError, ValueError, TypeError, UnsupportedAlgorithm):
        return None
    return key if isinstance(key, Ed25519PrivateKey) else None


def _id(key: Ed25519PrivateKey) -> str:
    return key_id(key.public_key())


class Signer:
    def __init__(self, home: Home) -> None:
        """On first use this makes the key, and has the installation trust it."""
        self._home, self._next = home, home.signing_key.with_name("next.key")
        self._key = self._load()

    def _load(self, *, renew: bool = False) -> Ed25519PrivateKey:
        home = self._home
        try:
            with home.locked("key"):
                self._settle()
                if renew or not home.signing_key.exists():
                    self._make()
                if (key := _read(home.signing_key)) and own_key(home) != _id(key):  # one of them was put there by hand
                    write_whole(home.public_key, pem(key.public_key()))
        except OSError as error:
            cause, remedy = f"the verifier's key cannot be written: {error.strerror}", "Make its folder writable"
            raise UnavailableError(cause, remedy, file=str(home.signing_key)) from None
        if key is None:
            remedy = "Restore it, or delete it to have a new one made; earlier verdicts stay valid"
            raise UnavailableError("the verifier's key cannot be read", remedy, file=str(home.signing_key))
        return key

    def _make(self) -> None:
        home, new = self._home, Ed25519PrivateKey.generate()
        if not any(path.exists() for path in (home.signing_key, home.public_key, home.checkpoint, home.unsigned)):
            write_whole(home.unsigned, b"")
        trust(home, new.public_key())
        write_whole(self._next, new.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()), 0o600)
        write_whole(home.public_key, pem(new.public_key()))
        self._settle()

    def _settle(self) -> None:
        """Writing the public key is what commits a change of key. This finishes such a change, or else undoes it."""
        if (key := _read(self._next)) and _id(key) == own_key(self._home):
            replace(self._next, self._home.signing_key)
        elif self._next.exists():
            self._next.unlink()

    def rotate(self) -> None:
        """The old private key is gone, and its public key is still trusted."""
        self._key = self._load(renew=True)
        with self._home.locked("checkpoint"):
            if last := read_checkpoint(self._home):  # so that the old key can be distrusted, should it have leaked
                write_whole(self._home.checkpoint, self.sign(last).model_dump_json().encode())

    def seal(self, content: bytes) -> tuple[str, bytes]:
        """The key's id, and its signature."""
        if _id(key := self._key) != own_key(self._home):
            key = self._key = self._load()
        return _id(key), key.sign(content)

    def sign(self, statement: Value) -> Signed:
        key, signature = self.seal(message(type(statement), payload := statement.model_dump_json()))
        return Signed(payload=payload, key=key, signature=signature.hex())

    def checkpoint(self, reader: Reader) -> None:
        """Signs the ledger's head, but never over the signs of a cut: audit must still find those."""
        home = self._home
        with home.locked("checkpoint"):
            last, head = read_checkpoint(home), reader.head()
            first = not home.checkpoint.exists() and reader.may_lack_checkpoint()
            if first or (last and last != head and reader.extends(last)):
                write_whole(home.checkpoint, self.sign(head).model_dump_json().encode())
            home.unsigned.unlink(missing_ok=True)
