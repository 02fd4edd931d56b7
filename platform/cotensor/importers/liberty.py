"""Identifies a liberty file. Its cells are left for the synthesiser and the timer to read."""

import re
import statistics
from itertools import islice
from pathlib import Path

from cotensor_world.device import Conditions, Library
from cotensor_world.errors import InputError, excerpt
from cotensor_world.liberty import INCLUDE, uncommented, unquoted
from cotensor_world.network import printable
from cotensor_world.quantities import ZERO_CELSIUS, plural
from cotensor_world.values import digest

MAX_LIBERTY_BYTES = 256 << 20
_GROUPS = [re.compile(name + rb"\s{0,99}\([^()]{0,500}\)\s{0,99}\{") for name in (b"library", b"cell")]
_NUMBER = r"[-+]?(?:\d{1,9}\.?\d{0,20}|\.\d{1,20})(?:[eE][-+]?\d{1,2})?"
_FIRST_DELAY = re.compile(
    rf'cell_(?:rise|fall)\b[^{{}}]{{0,200}}\{{[^{{}}]{{0,2000}}?values[\s\\(]{{1,200}}" *({_NUMBER})'.encode()
)
_PREFIXES = {"": 1, "m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12, "f": 1e-15}
_HEADER_BYTES, _SAMPLED_DELAYS, _LONGEST_NAME = 1 << 20, 20_000, 80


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
    text = uncommented(content)
    opening, first_cell = (group.search(text) for group in _GROUPS)
    if not opening or not first_cell:
        raise InputError(
            f"{excerpt(name, 200)} is not a liberty library with cells",
            "Give an uncompressed .lib text with 'library (...) {' and 'cell (...) {' groups",
        )
    if INCLUDE in (syntax := unquoted(text)):
        raise InputError(
            f"{excerpt(name, 200)} has an include_file, and no other file is read", "Join its parts into one file"
        )
    if (unclosed := syntax.count(b"{") - syntax.count(b"}")) > 0:
        raise InputError(
            f"the library ends with {plural(unclosed, 'group')} still open",
            "Copy the whole file again, or add the missing '}'",
            file=printable(name),
            line=text.rstrip().count(b"\n") + 1,
        )
    header = text[: min(first_cell.start(), _HEADER_BYTES)].decode(errors="replace")
    delays = [float(found[1]) for found in islice(_FIRST_DELAY.finditer(text), _SAMPLED_DELAYS)]
    typical = statistics.median(delays) * _unit(header, "time_unit", "s", 1e-9) if delays else 0
    return Library(
        name=printable(name),
        digest=digest(content),
        title=_word(header, r"\blibrary\s{0,99}\("),
        conditions=_conditions(header),
        gate_delay=typical if typical > 0 else None,
    )


def _word(text: str, after: str) -> str:
    found = re.search(rf'{after}[\s"]{{0,99}}([^"();\r\n]{{0,{_LONGEST_NAME}}})', text)
    return printable(found[1].strip()) if found else ""


def _attribute(text: str, name: str) -> str:
    return _word(text, rf"\b{name}\s{{0,99}}:")


def _unit(header: str, name: str, base: str, absent: float) -> float:
    found = re.fullmatch(rf"({_NUMBER}) ?([munpf]?){base}", _attribute(header, name).lower())
    return float(found[1]) * _PREFIXES[found[2]] if found else absent


def _conditions(header: str) -> Conditions:
    """Its default operating conditions, or else its nominal ones."""
    groups = {
        _word(found[0], r"\("): found[1]
        for found in re.finditer(r"\boperating_conditions\s{0,99}\([^(){}]{0,200}\)\s{0,99}\{([^{}]{0,2000})", header)
    }
    name = _attribute(header, "default_operating_conditions") or (next(iter(groups)) if len(groups) == 1 else "")

    def number(key: str) -> float | None:
        text = _attribute(groups.get(name, ""), key) or _attribute(header, f"nom_{key}")
        return float(text) if re.fullmatch(_NUMBER, text) else None

    volts, celsius = number("voltage"), number("temperature")
    return Conditions(
        name=name,
        volts=volts * _unit(header, "voltage_unit", "v", 1) if volts else None,
        kelvin=celsius + ZERO_CELSIUS if celsius is not None and celsius > -ZERO_CELSIUS else None,
    )
