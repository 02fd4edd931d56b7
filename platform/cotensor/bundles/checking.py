"""Reads a bundle once, into memory, and holds those bytes to the signed statement. Nothing reads the folder again."""

import os
import stat
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from cotensor_store.attestation import AFRESH, ENVELOPE, Predicate, Subject, unsealed
from cotensor_store.home import Home
from cotensor_store.trust import keys_in, read_keys, trusted
from cotensor_world.errors import CotensorError, InputError, excerpt

Place = str | os.PathLike[str]
_LONGEST_ENVELOPE, _LISTED = 16 << 20, 8


@dataclass(frozen=True)
class Checked:
    about: Predicate
    key: str
    """The id of the one that signed it."""
    files: dict[str, bytes]


def content_of(path: Path, most: int) -> bytes | None:
    """None unless it is a plain file of no more than `most` bytes."""
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        found = os.fstat(file.fileno())
        return file.read(most + 1) if stat.S_ISREG(found.st_mode) and found.st_size <= most else None


def strangers(folder: Path, names: Collection[str]) -> Iterator[str]:
    """What it holds besides these files and their folders."""
    folders = {str(parent) for name in names for parent in PurePosixPath(name).parents}
    for inner in sorted(folders):
        for entry in sorted(os.listdir(folder / inner)) if (folder / inner).is_dir() else ():
            path = str(PurePosixPath(inner, entry))
            if path not in names and not (path in folders and (folder / path).is_dir()):
                yield path


def _keys(trust: Place | None, folder: Path) -> dict[str, Ed25519PublicKey]:
    if trust is None:
        return trusted(Home.default())
    if not isinstance(trust, str | os.PathLike):
        raise InputError(f"trust is a {type(trust).__name__}", "Give the path of a public key, or its text")
    if isinstance(trust, str) and "-----BEGIN" in trust:
        return keys_in(trust.encode(errors="replace"), "trust")
    if not os.path.exists(trust) and (key := trusted(Home.default()).get(str(trust))):
        return {str(trust): key}
    keys = read_keys(str(trust))
    if Path(trust).parent.resolve().is_relative_to(folder.resolve()):
        cause = "the key is inside the bundle, so whoever could change one could change both"
        raise InputError(cause, "Get the key from the verifier's machine, and keep it elsewhere", file=str(trust))
    return keys


def _read(folder: Path, name: str, most: int) -> bytes | str:
    """Its content, or what is wrong."""
    try:
        content = content_of(folder / name, most)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return f"{name} is missing"
    return f"{name} was changed" if content is None else content


def _check(folder: Path, keys: dict[str, Ed25519PublicKey]) -> Checked:
    if isinstance(envelope := _read(folder, ENVELOPE, _LONGEST_ENVELOPE), str):
        raise CotensorError(envelope, "Give a folder that cotensor export wrote, whole", code="altered")
    (statement, key), files, problems = unsealed(envelope, keys), {}, []
    for name, subject in statement.subjects.items():
        if isinstance(found := _read(folder, name, subject.size), str):
            problems.append(found)
        elif Subject.of(found) != subject:
            problems.append(f"{name} was changed")
        else:
            files[name] = found
    added = islice(strangers(folder, {ENVELOPE, *statement.subjects}), _LISTED + 1)
    if problems := problems + [f"{excerpt(name)} was added" for name in added]:
        cause = "; ".join(problems[:_LISTED] + ["and more"] * (len(problems) > _LISTED))
        raise CotensorError(cause, f"{AFRESH}, and keep other files outside it", code="altered")
    return Checked(statement.predicate, key, files)


def check(bundle: Place, trust: Place | None) -> Checked:
    """`trust` is a file of public keys, their text, or the id of a key that this installation trusts."""
    if not isinstance(bundle, str | os.PathLike):
        raise InputError(f"the bundle is a {type(bundle).__name__}", "Give the path of its folder")
    if not os.path.isdir(bundle):
        raise InputError("there is no such folder", "Give one that cotensor export wrote", file=str(bundle))
    keys = _keys(trust, folder := Path(bundle))
    try:
        return _check(folder, keys)
    except OSError as error:
        cause = f"it cannot be read: {error.strerror}"
        raise InputError(cause, "Check its permissions", file=str(error.filename or bundle)) from None
    except CotensorError as error:
        error.file = str(bundle)
        raise
