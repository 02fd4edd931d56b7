"""The values that are fixed when the hardware is built."""

from dataclasses import dataclass
from typing import NamedTuple

from cotensor_world.device import Technology
from cotensor_world.space import Config

DATAFLOWS = ("weight_stationary", "output_stationary")
VARIABLES = ("rows", "cols", "dataflow", "scratchpad_kib", "accumulator_kib", "bus_bits")
EFFORTS = ("area", "speed")
"""What synthesis works for. No effort changes a register or a cycle."""
TABLE_ENTRIES = 512
QUEUE_DEPTH, BURST_BEATS = 4, 16


def effort_of(config: Config) -> str:
    """A candidate names only an effort that is not the first."""
    return str(config.get("effort", EFFORTS[0]))


class Macros(NamedTuple):
    """Some equal SRAMs."""

    instances: int
    width: int
    depth: int


@dataclass(frozen=True)
class Architecture:
    rows: int
    cols: int
    dataflow: str
    scratchpad_kib: int
    accumulator_kib: int
    bus_bits: int
    in_flight: int
    """Read beats that may be awaited at once."""

    @staticmethod
    def of(config: Config, technology: Technology) -> "Architecture":
        rows, cols, scratchpad, accumulator, bus = (int(config[name]) for name in VARIABLES if name != "dataflow")
        covering = 1 << (technology.memory_latency + 7).bit_length()
        return Architecture(
            rows, cols, str(config["dataflow"]), scratchpad, accumulator, bus, min(max(covering, 32), 512)
        )

    def __str__(self) -> str:
        return (
            f"{self.rows}×{self.cols} {self.dataflow.replace('_', '-')}, "
            f"{self.scratchpad_kib} + {self.accumulator_kib} KiB, {self.bus_bits}-bit bus"
        )

    @property
    def output_stationary(self) -> bool:
        return self.dataflow == DATAFLOWS[1]

    @property
    def cells(self) -> int:
        return self.rows * self.cols

    @property
    def bus_bytes(self) -> int:
        return self.bus_bits // 8

    @property
    def store_lanes(self) -> int:
        return min(self.bus_bytes // 2, 1 << (self.cols.bit_length() - 1))

    @property
    def table_lanes(self) -> int:
        return 4 * self.store_lanes

    @property
    def a_bytes(self) -> int:
        return self.scratchpad_kib * 512 // self.rows * self.rows

    @property
    def b_bytes(self) -> int:
        return self.scratchpad_kib * 512 // self.cols * self.cols

    @property
    def half_words(self) -> int:
        """Sums in each half of the accumulator."""
        return self.accumulator_kib * 128 // self.cols * self.cols

    def store_chunk(self, element_bytes: int) -> int:
        """Bytes that the store unit moves in a cycle."""
        return min(self.store_lanes * element_bytes, self.bus_bytes)

    def beat_cycles(self, technology: Technology) -> float:
        """How often the memory can give or take a beat."""
        return max(self.bus_bytes / technology.memory_bandwidth, 1)

    @property
    def parameters(self) -> dict[str, int]:
        """Of the top module."""
        return {
            "ROWS": self.rows,
            "COLS": self.cols,
            "OUTPUT_STATIONARY": int(self.output_stationary),
            "SCRATCHPAD_KIB": self.scratchpad_kib,
            "ACCUMULATOR_KIB": self.accumulator_kib,
            "BUS_BITS": self.bus_bits,
            "STORE_LANES": self.store_lanes,
            "IN_FLIGHT": self.in_flight,
        }

    @property
    def memories(self) -> tuple[Macros, ...]:
        """The scratchpad, the accumulator, the two tables, the load unit's segments and the instruction queues."""
        return (
            Macros(self.rows, 8, self.a_bytes // self.rows),
            Macros(self.cols, 8, self.b_bytes // self.cols),
            Macros(2 * self.cols, 32, self.half_words // self.cols),
            Macros(2 * self.store_lanes, 32, TABLE_ENTRIES // self.store_lanes),
            Macros(1, 90 + self.bus_bytes.bit_length(), self.in_flight),
            *(Macros(1, width, QUEUE_DEPTH) for width in (436, 446, 510)),
        )
