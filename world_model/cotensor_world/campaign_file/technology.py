"""The `technology` of a campaign file."""

from collections.abc import Callable, Iterator, Mapping

from cotensor_world.campaign_file.document import Entry
from cotensor_world.device import CLOCK, MAX_MEMORY_BANDWIDTH, MAX_MEMORY_LATENCY, Corner, Library, Technology
from cotensor_world.errors import excerpt
from cotensor_world.network import printable
from cotensor_world.quantities import ZERO_CELSIUS, format_amount

KEYS = ("liberty", "corner", "node", "clock", "memory_latency", "memory_bandwidth")
NODES_NM, CLOCKS_HZ = (1, 5000), (1e3, 100e9)
_CORNER_KEYS, _LONGEST_NAME = ("name", "derate", "ambient", "cooling"), 60
_DERATES, _AMBIENTS, _COOLINGS = (0.1, 10), (ZERO_CELSIUS - 100, ZERO_CELSIUS + 200), (0, 1000)
_CORNERS = {
    corner.name: corner
    for corner in (
        Corner(),
        Corner(name="typical"),
        Corner(name="slow", derate=1.25, ambient=ZERO_CELSIUS + 85),
        Corner(name="fast", derate=0.8, ambient=ZERO_CELSIUS),
    )
}


def _amount(fields: Mapping[str, Entry], key: str, unit: str, limits: tuple[float, float]) -> float:
    value = fields[key].amount(unit).value if unit else fields[key].number()
    if not limits[0] <= value <= limits[1]:
        least, most = (format_amount(end, unit) for end in limits)
        raise fields[key].error(f"the {key} is {format_amount(value, unit)}", f"Give one from {least} to {most}")
    return round(float(value), 6)


def read_corner(entry: Entry, library: Library | None) -> Corner:
    """A known name, or a mapping. That may have any name, and starts from the known corner of that name."""
    fields = entry.mapping(_CORNER_KEYS, required=("name",)) if entry.is_mapping else {"name": entry}
    name = printable(fields["name"].text())
    if not 0 < len(name) <= _LONGEST_NAME:
        raise fields["name"].error(f"the corner is named {excerpt(name)}", f"Use 1 to {_LONGEST_NAME} characters")
    own = [library.conditions.name] if library and library.conditions.name else []
    known = _CORNERS | {called.lower(): Corner(name=called) for called in own}
    if name.lower() not in known and not entry.is_mapping:
        remedy = f"Use one of {', '.join(known)}, or say what it is: {{name: hot, derate: 1.2, ambient: 70 C}}"
        raise entry.error(f"unknown corner {excerpt(name)}", remedy)
    ranges = {"derate": ("", _DERATES), "ambient": ("K", _AMBIENTS), "cooling": ("K/W", _COOLINGS)}
    given = {key: _amount(fields, key, *ranges[key]) for key in ranges if key in fields}
    return known.get(name.lower(), Corner(name=name)).model_copy(update=given)


def read_technology(fields: Mapping[str, Entry], open_liberty: Callable[[Entry], Library]) -> Technology:
    default, library = Technology(), open_liberty(fields["liberty"]) if "liberty" in fields else None

    def count(key: str, most: int, absent: int) -> int:
        return fields[key].integer(1, most) if key in fields else absent

    return Technology(
        node_nm=_amount(fields, "node", "nm", NODES_NM) if "node" in fields else default.node_nm,
        clock_hz=_amount(fields, "clock", "Hz", CLOCKS_HZ) if "clock" in fields else default.clock_hz,
        pinned="clock" in fields,
        memory_latency=count("memory_latency", MAX_MEMORY_LATENCY, default.memory_latency),
        memory_bandwidth=count("memory_bandwidth", MAX_MEMORY_BANDWIDTH, default.memory_bandwidth),
        liberty=library,
        corner=read_corner(fields["corner"], library) if "corner" in fields else default.corner,
    )


def check_pins(technology: Technology, space: Mapping[str, Entry]) -> None:
    """Says why a physical variable is not there to be pinned."""
    for name in (CLOCK, "effort"):
        if name in space and not technology.liberty:
            remedy = "Give technology.liberty" + ", or declare technology.clock" * (name == CLOCK)
            raise space[name].error(f"{name} is a variable only with a cell library", remedy)
    if CLOCK in space and technology.pinned:
        raise space[CLOCK].error("technology.clock has already pinned the clock", "Remove one of the two")


def technology_notes(fields: Mapping[str, Entry], technology: Technology | None) -> Iterator[str]:
    if "liberty" in fields and "node" not in fields:
        yield (
            "technology names a liberty file but no node, so SRAMs, energy and the wafer are still scaled to "
            f"{Technology().node_nm:g} nm: give the library's node"
        )
    if technology and not technology.liberty and technology.corner.derate != 1:
        yield "without a liberty file no clock is checked, so the corner's derate changes nothing"
