"""Recorded tuning spaces: Kernel Tuner's cache files and T4 results files, gzipped or not."""

import gzip
import io
import json
import math
import re
import statistics
import zlib
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from cotensor_world.contract import Choice
from cotensor_world.errors import InputError, excerpt, suggest
from cotensor_world.network import printable
from cotensor_world.recorded import Provenance, RecordedSpace, Recording
from cotensor_world.space import Config, Constraint, DesignLayer, DesignSpace, Variable

MAX_RECORDED_BYTES = 256 << 20
"""Of the file, and of what it unpacks to."""
MAX_PARAMETERS = 256

_SECONDS = {
    **dict.fromkeys(("seconds", "second", "sec", "s"), 1.0),
    # Kernel Tuner long wrote the word with one l.
    **dict.fromkeys(("milliseconds", "millisecond", "miliseconds", "ms"), 1e-3),
    **dict.fromkeys(("microseconds", "microsecond", "us", "µs", "\N{GREEK SMALL LETTER MU}s"), 1e-6),
    **dict.fromkeys(("nanoseconds", "nanosecond", "ns"), 1e-9),
}
_LONGEST = 1e18
_INVALIDITIES = ("correct", "constraints", "compile", "runtime", "timeout", "correctness")
_FAILURES = ("ErrorConfig", "InvalidConfig", "CompilationFailedConfig", "RuntimeFailedConfig")
_CACHE = re.compile(r'"cache"\s*:\s*\{')
_NEXT_KEY = re.compile(r'\s*+,?\s*+"(?:[^"\\]|\\.)*+"\s*:\s*')
# What may follow the point at which JSON fails in an interrupted file: part of a word, or braces added by hand.
_LOOSE_END = re.compile(r'[^\s{}\[\],:"]*|,?\s*\}\s*\}')
_RIGHT_FILE = "Give a Kernel Tuner cache file or a T4 results file"

Json = dict[str, Any]


class _Entry(NamedTuple):
    values: list[object]
    recording: Recording


def read_content(path: Path) -> bytes:
    """No more of it than shows that it is too large."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_RECORDED_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = f"the file cannot be read: {getattr(error, 'strerror', None) or error}"
        raise InputError(cause, _RIGHT_FILE, file=str(path)) from None


def read_recorded(path: Path, content: bytes | None = None) -> RecordedSpace:
    """With `content`, the path only names it."""
    try:
        return _read(path.name, _text(read_content(path) if content is None else content))
    except RecursionError:
        raise InputError("the JSON is nested too deeply", _RIGHT_FILE, file=str(path)) from None
    except InputError as error:
        error.file = str(path)
        raise


def _read(name: str, text: str) -> RecordedSpace:
    match document := _parsed(text):
        case {"cache": dict()}:
            names, entries = _cache_entries(document, text)
        case {"results": list()}:
            names, entries = _t4_entries(document, text)
        case _:
            raise InputError("this JSON has neither a 'cache' object nor a 'results' list", _RIGHT_FILE, line=1)
    if not entries:
        raise InputError("the file records no legal configuration", "Let the tuner run, then give its file again")
    if not 0 < len(names) <= MAX_PARAMETERS:
        raise InputError(f"there are {len(names)} parameters", f"Give a space with 1 to {MAX_PARAMETERS}")
    columns, domains = zip(*map(_choices, zip(*(entry.values for entry in entries), strict=True)), strict=True)
    # Of a configuration's repeats the last counts, as it does when Kernel Tuner reads a cache.
    rows = dict(zip(zip(*columns, strict=True), entries, strict=True))
    if not any(entry.recording.seconds for entry in rows.values()):
        raise InputError(
            "no configuration has a time: each one failed, or measured something else",
            "Give a file in which 'time' is a positive number, whatever the tuner's objective was",
        )
    space = _space(names, domains, list(rows))
    # Points share their pairs, which saves most of their memory and of the garbage collector's time.
    pairs = [{value: (name, value) for value in domain} for name, domain in zip(names, domains, strict=True)]
    recordings = {tuple(map(dict.__getitem__, pairs, row)): entry.recording for row, entry in rows.items()}
    kernel, device = (_label(document.get(key)) for key in ("kernel_name", "device_name"))
    return RecordedSpace(name, kernel, device, space, recordings, _provenance(document))


def _provenance(document: Json) -> Provenance | None:
    """Our own T4 files have one. Another tool may mean something else by the word."""
    found = _object(_object(document.get("metadata")).get("provenance"))
    try:
        return Provenance.model_validate(found) if found.keys() >= Provenance.model_fields.keys() else None
    except ValidationError as error:
        cause = f"its provenance cannot be used: {excerpt('.'.join(map(str, error.errors()[0]['loc'])))} is wrong"
        raise InputError(cause, "Write it again with cotensor report, or remove that key") from None


def _text(content: bytes) -> str:
    if content.startswith(b"\x1f\x8b") and len(content) <= MAX_RECORDED_BYTES:
        try:
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_RECORDED_BYTES + 1)
        except (OSError, EOFError, zlib.error):
            raise InputError("the gzip data is damaged or cut short", "Compress or download the file again") from None
    if len(content) > MAX_RECORDED_BYTES:
        raise InputError(
            f"the file passes the limit of {MAX_RECORDED_BYTES >> 20} MiB, packed or unpacked",
            "Keep only each configuration's parameters and time",
        )
    if content.startswith(b"version https://git-lfs"):
        raise InputError("this is a Git LFS pointer, not the recording", "Fetch the file with 'git lfs pull'", line=1)
    try:
        return content.decode(json.detect_encoding(content)).rstrip()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError("this is not Unicode text", f"{_RIGHT_FILE}, as UTF-8, plain or gzipped", line=line) from None


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        is_cut = bool(text) and (error.msg.startswith("Unterminated") or _LOOSE_END.fullmatch(text, error.pos))
        if is_cut and (cache := _CACHE.search(text)):
            with suppress(ValueError):
                return json.loads(text[: _end_of_entries(text, cache.end())] + "}}")
        problem = f"{error.msg.removesuffix(' at').lower()} at column {error.colno}"
        raise InputError(
            f"this is not JSON{', or it is cut short' if is_cut else ''}: {problem}" if text else "the file is empty",
            f"{_RIGHT_FILE}, as the tuner wrote it",
            line=error.lineno,
        ) from None
    except ValueError:
        raise InputError("a number has thousands of digits", _RIGHT_FILE) from None


def _end_of_entries(text: str, position: int) -> int:
    """Where the last whole entry of an interrupted cache ends."""
    decoder = json.JSONDecoder()
    with suppress(json.JSONDecodeError):
        while key := _NEXT_KEY.match(text, position):
            _, position = decoder.raw_decode(text, key.end())
    return position


def _cache_entries(document: Json, text: str) -> tuple[list[str], list[_Entry]]:
    declared = document.get("tune_params_keys", document.get("tune_params"))
    if not isinstance(declared, list | dict) or not all(isinstance(name, str) for name in declared):
        raise InputError(
            "the cache does not name its parameters",
            "List their names in 'tune_params_keys'",
            line=_line(text, "tune_params_keys"),
        )
    names, objective, entries = list(dict.fromkeys(declared)), str(document.get("objective")), []
    for key, entry in document["cache"].items():
        try:
            values = _values(entry, names)
        except InputError as error:
            raise InputError(f"the entry {excerpt(key)} {error.cause}", error.remedy, line=_line(text, key)) from None
        # Older versions put the failure under the objective, which need not be the time.
        failed = entry.get("__error__") is not None or entry.get(objective) in _FAILURES
        built = "CompilationFailedConfig" not in (entry.get("__error__"), entry.get(objective), entry.get("time"))
        spent = _spent([entry.get("compile_time"), entry.get("benchmark_time")], 1e-3)
        seconds = None if failed else _seconds(entry.get("time"), 1e-3)
        entries.append(_Entry(values, Recording(key, seconds, built, spent)))
    return names, entries


def _t4_entries(document: Json, text: str) -> tuple[list[str], list[_Entry]]:
    unit = _object(document.get("metadata")).get("timeunit") or "ms"
    names: list[str] = []
    entries = []
    for index, result in enumerate(map(_object, document["results"])):
        try:
            if (invalidity := result.get("invalidity", "correct")) == "constraints":
                continue
            if invalidity not in _INVALIDITIES:
                raise InputError(f"has the invalidity {excerpt(invalidity)}", suggest(str(invalidity), _INVALIDITIES))
            if not (configuration := _object(result.get("configuration"))):
                raise InputError("has no configuration", "Give it a 'configuration' object, or remove it")
            names = names or list(configuration)
            values = _values(configuration, names)
            if len(configuration) > len(names):
                extra = next(name for name in configuration if name not in names)
                raise InputError(f"adds the parameter {excerpt(extra)}", "Give every result the same parameters")
            failed = invalidity != "correct" or (result.get("correctness") == 0 and not _is_unchecked(result))
            seconds, spent = None if failed else _t4_seconds(result, unit), _t4_spent(result, unit)
            entries.append(
                _Entry(values, Recording(",".join(map(str, values)), seconds, invalidity != "compile", spent))
            )
        except InputError as error:
            line = _line(text, "configuration", index) if "configuration" in result else None
            raise InputError(f"result {index + 1} {error.cause}", error.remedy, line=line) from None
    return names, entries


def _is_unchecked(result: Json) -> bool:
    """Our own files give a correctness of 0 to what was timed and never judged, and say so."""
    measurements = result.get("measurements")
    stated = map(_object, measurements if isinstance(measurements, list) else ())
    return any((found.get("name"), found.get("value")) == ("verdict", "unchecked") for found in stated)


def _t4_seconds(result: Json, unit: object) -> float | None:
    """The measurement called time, or else the mean of the runs."""
    time = _object(result.get("times")).get("runtimes")
    measurements = result.get("measurements")
    for measurement in map(_object, measurements if isinstance(measurements, list) else ()):
        if str(measurement.get("name")).lower() == "time":
            time, unit = measurement.get("value"), measurement.get("unit") or unit
            break
    if (scale := _SECONDS.get(str(unit).strip().lower())) is None:
        raise InputError(f"has its time in the unknown unit {excerpt(unit)}", "Use s, ms, us or ns")
    return _seconds(time, scale)


def _t4_spent(result: Json, unit: object) -> float:
    times = _object(result.get("times"))
    runs = times["runtimes"] if isinstance(times.get("runtimes"), list) else []
    parts = [times.get("compilation_time", times.get("compilation")), times.get("framework"), *runs]
    return _spent(parts, _SECONDS.get(str(unit).strip().lower(), 0))


def _spent(parts: Sequence[object], scale: float) -> float:
    """The seconds that the tools took. What is not a time counts as none."""
    return scale * sum(part for part in parts if isinstance(part, int | float) and 0 < part < _LONGEST)


def _seconds(time: Any, scale: float) -> float | None:
    """None unless it is a positive number, or a list whose mean is one."""
    try:
        seconds = scale * (statistics.fmean(time) if isinstance(time, list) else float(time))
    except (TypeError, ValueError, OverflowError):
        return None
    return seconds if 0 < seconds < math.inf and time is not True else None


def _values(entry: object, names: Sequence[str]) -> list[object]:
    try:
        return list(map(_object(entry).__getitem__, names))
    except KeyError as error:
        raise InputError(f"lacks the parameter {excerpt(error.args[0])}", "Give it a value, or remove it") from None


def _choices(column: Sequence[Any]) -> tuple[Sequence[Choice], tuple[Choice, ...]]:
    """One parameter's value in each entry, and its domain.

    Unless all are integers or all are booleans, all are spelled as in Kernel Tuner's keys: 1, 1.0 and True are equal
    in Python, but are three different texts to a compiler.
    """
    kinds = set(map(type, column))
    if kinds in ({int}, {bool}) and all(value.bit_length() < 64 for value in set(column)):
        return column, tuple(sorted(set(column)))
    spellings = list(map(str, column))
    found = dict(zip(spellings, column, strict=True))
    return spellings, tuple(sorted(found, key=found.__getitem__) if kinds <= {int, float} else found)


def _space(
    names: Sequence[str], domains: Sequence[tuple[Choice, ...]], rows: Sequence[tuple[Choice, ...]]
) -> DesignSpace:
    legal = frozenset(rows)

    def unrecorded(config: Config) -> str | None:
        return None if tuple(map(config.get, names)) in legal else "the file has no such configuration"

    variables = tuple(
        Variable(name, DesignLayer.KERNEL, domain, "a parameter of the recorded kernel", tasks=(0,))
        for name, domain in zip(names, domains, strict=True)
    )
    listing = tuple(dict(zip(names, row, strict=True)) for row in rows)
    return DesignSpace(
        variables,
        (Constraint("recorded", tuple(names), unrecorded, "it is among those that were measured"),),
        (),
        (),
        listing[0],
        listing,
    )


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _label(value: object) -> str:
    return printable(value) if isinstance(value, str) else ""


def _line(text: str, key: str, earlier: int = 0) -> int | None:
    """Of a key, after `earlier` others of that spelling."""
    found = next(islice(re.finditer(re.escape(json.dumps(key)) + r"\s*:", text), earlier, None), None)
    return text.count("\n", 0, found.start()) + 1 if found else None
