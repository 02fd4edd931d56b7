"""Puts a bundle's files in a folder. It only ever creates: nothing that is already there is changed."""

import re
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from cotensor.bundles.checking import content_of, strangers
from cotensor_store.attestation import ENVELOPE
from cotensor_world.errors import CotensorError, InputError, excerpt

_INSIDE = re.compile(r"(\w+/)?\w[\w.-]*", re.ASCII)


def _lacking(folder: Path, files: Mapping[str, bytes]) -> list[str]:
    """It may hold this very bundle, or a part of it from an export that was cut short."""
    there = [name for name in files if (folder / name).exists() or (folder / name).is_symlink()]
    different = (name for name in there if content_of(folder / name, len(files[name])) != files[name])
    if other := next(strangers(folder, files), None) or next(different, None):
        cause = f"it already holds {excerpt(other)}, which is not this bundle's"
        raise InputError(cause, "Give a new or empty folder", file=str(folder))
    return sorted(files.keys() - there, key=lambda name: (name == ENVELOPE, name))


def _make_folder(folder: Path, undo: ExitStack) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent, undo)
        folder.mkdir()
        undo.callback(folder.rmdir)


def write(folder: Path, files: Mapping[str, bytes]) -> None:
    """If it fails, it takes away what it had made. The envelope comes last, so no part can pass for the whole."""
    if strange := [name for name in files if not _INSIDE.fullmatch(name)]:
        raise CotensorError(f"a bundle cannot have a file named {excerpt(strange[0])}", "Check the server's address")
    undo = ExitStack()
    try:
        for name in _lacking(folder, files):
            _make_folder((path := folder / name).parent, undo)
            with path.open("xb") as file:
                undo.callback(path.unlink)
                file.write(files[name])
        undo.pop_all()
    except OSError as error:
        cause = f"the bundle cannot be written: {error.strerror}"
        raise InputError(cause, "Give a new or empty folder that you may write to", file=str(folder)) from None
    finally:
        with suppress(OSError):
            undo.close()
