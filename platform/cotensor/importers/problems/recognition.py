"""Which files hold Python, and when it may run. This looks at text, and runs none of it."""

import json
import os
import re
from dataclasses import dataclass
from enum import StrEnum
from pathlib import PurePath

from cotensor_world.errors import InputError

_GET_INPUTS = re.compile(r"^def get_inputs\s*\(", re.MULTILINE)
_KEYS = [re.compile(rf'"{key}"\s*:\s*{opening}') for key, opening in (("axes", r"\{"), ("reference", '"'))]
_BINARY = (b"\x08", b"PK\x03\x04")  # a model or an archive may carry source
_OURS = re.compile(r'"compute"\s*:')


class Problem(StrEnum):
    KERNELBENCH = "a KernelBench problem"
    DEFINITION = "a FlashInfer-Bench definition"


@dataclass(frozen=True)
class Permit:
    """What the user has said about a file that holds Python. A server has no way to make one."""

    trusted: bool = False
    workloads: str | os.PathLike[str] | None = None
    """A definition's, if they are not where its dataset keeps them."""


UNTRUSTED = Permit()


def text_of(content: bytes) -> str:
    return content.decode(json.detect_encoding(content), errors="replace")


def recognise(name: str, content: bytes) -> Problem | None:
    if content.startswith(_BINARY):
        return None
    text = text_of(content)
    if PurePath(name).suffix.lower() == ".py" or _GET_INPUTS.search(text):
        return Problem.KERNELBENCH
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        damaged = all(key.search(text) for key in _KEYS) and not _OURS.search(text)
        return Problem.DEFINITION if damaged else None
    theirs = isinstance(document, dict) and ("reference" in document or {"axes", "outputs"} <= document.keys())
    return Problem.DEFINITION if theirs and document.keys().isdisjoint({"compute", "workload"}) else None


def _never_served(problem: Problem) -> InputError:
    cause = f"this is {problem}, which holds Python, and a server never runs that"
    return InputError(cause, "Run it on your own machine, with --trust-code and without --server")


def refuse_code(file: str, content: bytes) -> None:
    """For what a server is sent."""
    if problem := recognise(file, content):
        (error := _never_served(problem)).file = file
        raise error


def require_trust(problem: Problem, permit: Permit | None) -> Permit:
    """Without a permit, the file is on a server or on its way to one."""
    if permit is None:
        raise _never_served(problem)
    if not permit.trusted:
        cause = f"this is {problem}, which holds Python that would run with all your rights"
        raise InputError(cause, "Read it, and if you trust it, add --trust-code (in Python, trust_code=True)")
    return permit
