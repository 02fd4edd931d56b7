"""Reads a foreign kernel from disk: a description with its source, or a bare C file."""

import os
import re
from pathlib import Path

from cotensor_world.campaign_file.document import Entry, decode, entry_of, load
from cotensor_world.campaign_file.kernel import MAX_SOURCE_BYTES, code_in, read_kernel
from cotensor_world.contract import Contract
from cotensor_world.errors import InputError, excerpt
from cotensor_world.foreign import Foreign
from cotensor_world.targets import TARGETS

_LANGUAGES = {".c": "C", ".cu": "CUDA"}
_PATH = re.compile(r"[^\n;{}]*")
_NO_DESCRIPTIONS = (*_LANGUAGES, ".h", ".cuh", ".cpp", ".cc")
_NO_NAME = re.compile(r'//[^\n]*|/\*.*?\*/|__attribute__\s*\(\([^;{]*?\)\)(?!\))|"C"', re.DOTALL)
_OFFERED = re.compile(r"(?m)^\s*((?:\w+\s+)*)void\s+(\w+)\s*\([^;{]*\{")


def is_source(path: Path) -> bool:
    return path.suffix.lower() in _NO_DESCRIPTIONS


def _content(path: Path) -> bytes:
    """At most a byte over what UTF-32 needs for the limit."""
    if not os.path.isfile(path):
        raise InputError("there is no such kernel file", "Correct the path", file=str(path))
    try:
        with path.open("rb") as file:
            content = file.read(4 * MAX_SOURCE_BYTES + 5)
    except OSError as error:
        raise InputError(f"the file cannot be read: {error.strerror}", "Correct the path", file=str(path)) from None
    if not content.strip():
        raise InputError("the file is empty", "Give a kernel's source, or its description", file=str(path))
    return content


def _source(path: Path, contract: Contract) -> str:
    wanted = TARGETS[contract.target].language
    if (language := _LANGUAGES.get(path.suffix.lower(), wanted)) != wanted:
        other = next(name for name, target in TARGETS.items() if target.language == language)
        cause = f"this is {language}, and the campaign's target is {contract.target}"
        raise InputError(cause, f"Set target: {other}", file=str(path))
    text = decode(_content(path))
    if "\0" in text:
        raise InputError("this is not text", "Give the kernel's source", file=str(path))
    return text


def _bare(path: Path, contract: Contract) -> Entry:
    source = _source(path, contract)
    remedy = f"Describe it in a YAML file: source: {path.name}, with its entry"
    if TARGETS[contract.target].language == "CUDA":
        raise InputError("a CUDA kernel needs a grid and a block", f"{remedy}, grid and block", file=str(path))
    code = _NO_NAME.sub(" ", code_in(source))
    names = [name for words, name in _OFFERED.findall(code) if not {"static", "CT_FN"} & {*words.split()}]
    names = [name for name in names if len(re.findall(rf"\b{name}\b", code)) == 1] or names  # helpers are called
    if len(names) != 1:
        found = f"it has several: {excerpt(', '.join(names))}" if names else "it has none"
        cause = f"the entry is its one void function that is not static, and {found}"
        raise InputError(cause, remedy, file=str(path))
    return entry_of({"source": source, "entry": names[0]}, str(path), ())


def read_kernel_file(path: Path, contract: Contract) -> Foreign:
    def source_of(entry: Entry) -> str:
        text = entry.text()
        return _source(path.parent / text.strip().replace("\\", "/"), contract) if _PATH.fullmatch(text) else text

    if is_source(path):
        return read_kernel(_bare(path, contract), contract)
    return read_kernel(load(_content(path), str(path)), contract, source_of)
