"""Identifies a liberty file. Its cells are left for the synthesiser to read."""

import re
from pathlib import Path

from cotensor_world.device import Library
from cotensor_world.errors import InputError, excerpt
from cotensor_world.network import printable
from cotensor_world.values import digest

MAX_LIBERTY_BYTES = 256 << 20
_GROUPS = [re.compile(name + rb"\s{0,99}\([^()]{0,500}\)\s{0,99}\{") for name in (b"library", b"cell")]


def read_liberty(path: Path) -> bytes:
    shown = excerpt(str(path), 200)
    try:
        if not path.is_file():
            cause = f"{shown} is a folder" if path.is_dir() else f"there is no liberty file {shown}"
            raise InputError(cause, "Give the path of a .lib file, from this file's folder")
        if path.stat().st_size > MAX_LIBERTY_BYTES:
            raise InputError(
                f"{shown} passes the limit of {MAX_LIBERTY_BYTES >> 20} MiB",
                "Use a library with one corner and table (NLDM) timing",
            )
        return path.read_bytes()
    except (OSError, ValueError) as error:
        cause = f"{shown} cannot be read: {getattr(error, 'strerror', None) or error}"
        raise InputError(cause, "Give the path of a .lib file that you may read") from None


def identify_liberty(name: str, content: bytes) -> Library:
    if not all(group.search(content) for group in _GROUPS):
        raise InputError(
            f"{excerpt(name, 200)} is not a liberty library with cells",
            "Give an uncompressed .lib text with 'library (...) {' and 'cell (...) {' groups",
        )
    return Library(name=printable(name), digest=digest(content))
