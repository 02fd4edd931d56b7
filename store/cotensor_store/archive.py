"""A backup's file: gzip of a heading, then for each entry a line of JSON and its bytes, then a line `end`."""

import gzip
import json
import os
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from cotensor_store.database import REVISION
from cotensor_store.home import replace
from cotensor_world.errors import CotensorError, InputError

_MAGIC, _END = b"cotensor backup ", b"end\n"
_LONGEST = 1 << 30


class Entry(NamedTuple):
    """A table's row, or a file of the home's."""

    kind: str
    fields: dict[str, str | int | float | bool]
    content: bytes


def write(path: Path, entries: Iterable[Entry]) -> None:
    """The file appears whole or not at all, and only its owner can read it."""
    try:
        if os.path.lexists(path):
            raise FileExistsError
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".cotensor-backup-") as folder:
            (draft := Path(folder, "draft")).touch(0o600)
            with draft.open("wb") as file:
                with gzip.GzipFile("", "wb", 1, file) as packed:
                    packed.write(_MAGIC + REVISION.encode() + b"\n")
                    for kind, fields, content in entries:
                        packed.write(json.dumps([kind, fields, len(content)]).encode() + b"\n" + content)
                    packed.write(_END)
                file.flush()
                os.fsync(file.fileno())
            path.touch(0o600, exist_ok=False)
            replace(draft, path)
    except FileExistsError:
        raise InputError("it is already there", "Give a new name, or delete it first", file=str(path)) from None
    except OSError as error:
        remedy = "Give a path in a writable folder with enough space"
        raise InputError(f"it cannot be written: {error.strerror}", remedy, file=str(path)) from None


def damaged(path: Path) -> InputError:
    return InputError(
        "it is damaged, cut short or not a backup", "Use a file from cotensor ledger backup", file=str(path)
    )


@contextmanager
def _opened(path: Path) -> Iterator[gzip.GzipFile]:
    try:
        with gzip.GzipFile(path, "rb") as packed:
            magic, _, revision = packed.readline(64).partition(_MAGIC)
            if magic or not revision.strip().isdigit():
                raise ValueError
            if (found := revision.strip().decode()) != REVISION:
                cause = f"it has format {found}, and this version reads {REVISION}"
                raise CotensorError(cause, "Restore it with the version of Cotensor that made it", file=str(path))
            yield packed
    except (gzip.BadGzipFile, EOFError, zlib.error, ValueError, TypeError):
        raise damaged(path) from None
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}", "Check the path", file=str(path)) from None


def read(path: Path) -> Iterator[Entry]:
    """It raises before it returns if any of the file is damaged."""
    with _opened(path) as packed:
        while packed.read(1 << 20):  # gzip checks the length and the checksum at the end
            pass
    return _entries(path)


def _entries(path: Path) -> Iterator[Entry]:
    with _opened(path) as packed:
        while (line := packed.readline(_LONGEST)) != _END:
            kind, fields, size = json.loads(line)
            if not 0 <= size <= _LONGEST or len(content := packed.read(size)) != size:
                raise ValueError
            yield Entry(str(kind), dict(fields), content)
        if packed.read(1):
            raise ValueError
