"""Numbers with a unit, an uncertainty and a kind of evidence."""

import math
import re
from collections.abc import Iterable
from enum import StrEnum, auto

from cotensor_world.errors import InputError, excerpt
from cotensor_world.values import Value


class Evidence(StrEnum):
    DECLARED = auto()
    PREDICTED = auto()
    SIMULATED = auto()
    MEASURED = auto()


class Quantity(Value):
    value: float
    unit: str
    evidence: Evidence
    uncertainty: float = 0.0
    """Half the width of the likely range, in the same unit."""

    def times(self, count: int) -> "Quantity":
        return self.model_copy(update={"value": self.value * count, "uncertainty": self.uncertainty * count})

    def __str__(self) -> str:
        return format_amount(self.value, self.unit)


def predicted(unit: str, **values: float) -> dict[str, Quantity]:
    return {name: Quantity(value=value, unit=unit, evidence=Evidence.PREDICTED) for name, value in values.items()}


def total(parts: Iterable[Quantity]) -> Quantity:
    """The sum of independent quantities of one unit and one kind of evidence."""
    quantities = list(parts)
    kinds = {(part.unit, part.evidence) for part in quantities}
    if len(kinds) != 1:
        raise ValueError(f"only quantities of one unit and kind of evidence add up, not {sorted(kinds)}")
    ((unit, evidence),) = kinds
    spread = math.hypot(*(part.uncertainty for part in quantities))
    return Quantity(value=sum(part.value for part in quantities), unit=unit, evidence=evidence, uncertainty=spread)


_SHOWN: dict[str, dict[str, float]] = {
    "s": {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1},
    "B": {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30},
    "J": {"nJ": 1e-9, "µJ": 1e-6, "mJ": 1e-3, "J": 1},
    "B/s": {"MB/s": 1e6, "GB/s": 1e9, "TB/s": 1e12},
    "op/s": {"Mop/s": 1e6, "Gop/s": 1e9, "Top/s": 1e12},
    "Hz": {"Hz": 1, "kHz": 1e3, "MHz": 1e6, "GHz": 1e9},
    "nm": {"nm": 1},
    "mm²": {"mm²": 1},
    "W": {"µW": 1e-6, "mW": 1e-3, "W": 1},
    "K": {"K": 1},
    "K/W": {"K/W": 1},
    "USD": {"USD": 1},
}
_ALSO_READ: dict[str, dict[str, float]] = {
    "s": {"us": 1e-6, "sec": 1, "second": 1, "seconds": 1, "min": 60, "minute": 60, "minutes": 60, "h": 3600},
    "B": {"bytes": 1, "kB": 1e3, "KB": 1e3, "MB": 1e6, "GB": 1e9},
    "J": {"uJ": 1e-6},
    "Hz": {"KHz": 1e3, "Mhz": 1e6, "Ghz": 1e9},
    "nm": {"µm": 1e3, "um": 1e3},
    "mm²": {"mm2": 1, "mm^2": 1, "µm²": 1e-6, "µm2": 1e-6, "µm^2": 1e-6, "um²": 1e-6, "um2": 1e-6, "um^2": 1e-6},
    "W": {"uW": 1e-6, "kW": 1e3},
    "K": {"°C": 1, "C": 1, "degC": 1},
    "K/W": {"°C/W": 1, "C/W": 1},
    "USD": {"$": 1, "usd": 1},
}
ZERO_CELSIUS = 273.15
_LOOKALIKES = str.maketrans(
    {"\N{GREEK SMALL LETTER MU}": "µ", "\N{MASCULINE ORDINAL INDICATOR}": "°", "℃": "°C", "\N{KELVIN SIGN}": "K"}
)
_AMOUNT = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(\S*)\s*")


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def fitting_unit(value: float, unit: str) -> tuple[str, float]:
    """The name and the size of the multiple of `unit` in which to show `value`."""
    scales = list(_SHOWN.get(unit, {unit: 1}).items())
    return next((item for item in reversed(scales) if abs(value) >= item[1]), scales[0])


def format_amount(value: float, unit: str) -> str:
    if unit == "cycles":
        return f"{value:,.0f} cycles"
    if unit == "K":
        return f"{round(value - ZERO_CELSIUS, 2) + 0:g} °C"
    name, scale = fitting_unit(value, unit)
    return f"{value / scale:.{4 if abs(value / scale) >= 100 else 3}g} {name}".rstrip()


def parse_amount(text: str, unit: str) -> Quantity:
    """Read `64 MiB`, `85 °C` or `$2` as a declared quantity in `unit`."""
    scales = {"": 0.0} | _SHOWN[unit] | _ALSO_READ[unit]
    written = text.translate(_LOOKALIKES).replace("° ", "°").strip()
    found = _AMOUNT.fullmatch(written[1:] + "$" if written.startswith("$") else written)
    # A bare 0 is the same in every unit, but for those of temperature.
    if found and found[2] in scales and (found[2] or not (float(found[1]) or unit == "K")):
        value = float(found[1]) * scales[found[2]] + ZERO_CELSIUS * (unit == "K" != found[2])
        if 0 <= value < math.inf:
            return Quantity(value=value, unit=unit, evidence=Evidence.DECLARED)
    raise InputError(
        f"{excerpt(text)} is not an amount with a known unit",
        f"Write a number and one of {', '.join(filter(None, scales))}",
    )
