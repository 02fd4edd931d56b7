"""The `technology` of a campaign file."""

from collections.abc import Callable, Mapping

from cotensor_world.campaign_file.document import Entry
from cotensor_world.device import MAX_MEMORY_BANDWIDTH, MAX_MEMORY_LATENCY, Library, Technology
from cotensor_world.quantities import format_amount

KEYS = ("liberty", "node", "clock", "memory_latency", "memory_bandwidth")
NODES_NM, CLOCKS_HZ = (1, 5000), (1e3, 100e9)


def read_technology(fields: Mapping[str, Entry], open_liberty: Callable[[Entry], Library]) -> Technology:
    default = Technology()

    def amount(key: str, unit: str, limits: tuple[float, float], absent: float) -> float:
        value = fields[key].amount(unit).value if key in fields else absent
        if not limits[0] <= value <= limits[1]:
            least, most = (format_amount(end, unit) for end in limits)
            raise fields[key].error(f"the {key} is {format_amount(value, unit)}", f"Give one from {least} to {most}")
        return round(value, 6)

    def count(key: str, most: int, absent: int) -> int:
        return fields[key].integer(1, most) if key in fields else absent

    return Technology(
        node_nm=amount("node", "nm", NODES_NM, default.node_nm),
        clock_hz=amount("clock", "Hz", CLOCKS_HZ, default.clock_hz),
        memory_latency=count("memory_latency", MAX_MEMORY_LATENCY, default.memory_latency),
        memory_bandwidth=count("memory_bandwidth", MAX_MEMORY_BANDWIDTH, default.memory_bandwidth),
        liberty=open_liberty(fields["liberty"]) if "liberty" in fields else None,
    )


def technology_notes(fields: Mapping[str, Entry]) -> tuple[str, ...]:
    if "liberty" not in fields or "node" in fields:
        return ()
    return (
        f"technology names a liberty file but no node, so SRAM area and energy are still scaled to "
        f"{Technology().node_nm:g} nm: give the library's node",
    )
