"""Tells a file's format from its suffix and its first bytes, and reads it."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from cotensor.importers import scalesim, timeloop
from cotensor.importers.problems.recognition import Problem, recognise, refuse_code
from cotensor_world.campaign_file.document import MAX_BYTES, Entry, load
from cotensor_world.errors import InputError, UnavailableError, excerpt
from cotensor_world.network import Network

MAX_MODEL_BYTES = 1 << 30
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
Importer = Callable[[Problem, Path, bytes], Network]
"""For a file that holds Python."""


def read_file(path: Path, dims: Mapping[str, int], importer: Importer) -> Entry | Network:
    """A network, or else the document of a campaign or a workload. `dims` sizes a network's symbolic dimensions."""
    with _blamed(path):
        if problem := recognise(path.name, content := _content(path, scalesim.MAX_TABLE_BYTES)):
            return importer(problem, path, content)
        return _read(path, content, dims, partial(_whole_model, path), _included)


def read_upload(
    name: str, files: Mapping[str, bytes], dims: Mapping[str, int], including: Callable[[str], None]
) -> Entry | Network:
    """Likewise, for one of some files that were sent together. It opens no path, and runs no code."""

    def included(path: Path) -> bytes:
        if path.name not in files:
            raise InputError("it was not uploaded with this file", "Upload both at once")
        including(path.name)
        return files[path.name][: MAX_BYTES + 1]

    with _blamed(path := Path(name)):
        refuse_code(name, content := files[name][: scalesim.MAX_TABLE_BYTES + 1])
        return _read(path, content, dims, lambda: files[name], included)


@contextmanager
def _blamed(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        error.file = error.file or str(path)
        raise


def _read(
    path: Path, content: bytes, dims: Mapping[str, int], whole: Callable[[], bytes], included: Callable[[Path], bytes]
) -> Entry | Network:
    """`content` is cut off after the limit for a table. Only a model is read `whole`."""
    suffix = path.suffix.lower()
    is_document = suffix in (".yaml", ".yml", ".json")
    # An ONNX file starts with its IR version, which is field 1.
    if suffix == ".onnx" or (not is_document and content.startswith(b"\x08")):
        return _model(content if len(content) <= scalesim.MAX_TABLE_BYTES else whole(), dims)
    if content.startswith(_WORKBOOKS):
        raise InputError("this is a workbook or an archive", "Save a table as CSV, or export a model as ONNX", line=1)
    if suffix in (".csv", ".tsv") or (not is_document and scalesim.is_table(content)):
        if len(content) > scalesim.MAX_TABLE_BYTES:
            cause = f"the table passes the limit of {scalesim.MAX_TABLE_BYTES >> 20} MiB"
            raise InputError(cause, "Check that this is the right file", line=content.count(b"\n") + 1)
        network = scalesim.read_table(content)
    elif len(content) <= MAX_BYTES and timeloop.is_problem(content):
        network = timeloop.read_problem(content, path, included)
    else:
        return load(content, str(path))
    for name in dims:
        raise InputError(f"the workload has no dimension {excerpt(name)} to set", "Change the sizes in the file")
    return network


def _whole_model(path: Path) -> bytes:
    if (size := os.path.getsize(path)) > MAX_MODEL_BYTES:
        raise InputError(
            f"the model passes the limit of {MAX_MODEL_BYTES >> 30} GiB",
            "Save it with its weights as external data, which is not needed here",
        )
    return _content(path, size)


def _model(content: bytes, dims: Mapping[str, int]) -> Network:
    try:
        from cotensor.importers.onnx_model import read_model
    except ImportError as error:
        raise UnavailableError(f"ONNX files need the onnx package: {error}", "Run 'pip install onnx'") from None
    return read_model(content, dims)


def _included(path: Path) -> bytes:
    if not os.path.isfile(path):
        raise InputError("there is no such file", "Correct the path")
    return _content(path, MAX_BYTES)


def _content(path: Path, limit: int) -> bytes:
    """At most one byte more than `limit`."""
    try:
        with path.open("rb") as file:
            return file.read(limit + 1)
    except (OSError, ValueError) as error:
        cause = f"the file cannot be read: {getattr(error, 'strerror', None) or error}"
        raise InputError(cause, "Give the path of a campaign or workload file") from None
