"""Puts trees of buffers on the nets that drive many pins, across the modules of a mapped design.

ABC sees the logic of one module at a time, so it cannot know what a register or a port has to drive. Unbuffered, one
enable of 512 bits takes longer than the whole multiplier.
"""

import json
from collections.abc import Iterator
from functools import cache
from itertools import count
from typing import Any, NamedTuple

from cotensor_tools.compilers import CompileError

FANOUT, PROBE = 10, "cotensor_buffer"
"""The second is a module of one buffer, so that the synthesiser says which cell that is."""
Json = dict[str, Any]


class _Sink(NamedTuple):
    bits: list[int]
    """A connection of a cell."""
    at: int
    pins: int
    """How many it leads to."""


def _bundles(sinks: list[_Sink]) -> Iterator[list[_Sink]]:
    bundle: list[_Sink] = []
    for sink in sinks:
        if sum(other.pins for other in bundle) + sink.pins > FANOUT:
            yield bundle
            bundle = []
        bundle.append(sink)
    yield bundle


def buffered(design: str) -> str:
    """From Yosys's JSON to the same. The clock is left as one ideal net."""
    modules: dict[str, Json] = json.loads(design)["modules"]
    probed = list(modules.pop(PROBE)["cells"].values())
    if len(probed) != 1 or len(probed[0]["connections"]) != 2:
        raise CompileError("the library has no buffer that the synthesiser can use")
    (buffer,) = probed
    way_in, way_out = sorted(buffer["port_directions"], key=buffer["port_directions"].get)

    @cache
    def treat(name: str) -> dict[str, list[int]]:
        """Returns how many pins each bit of each input then leads to."""
        module = modules[name]
        if "blackbox" in module["attributes"]:
            return {port: [1] * len(known["bits"]) for port, known in module["ports"].items()}
        nets: dict[int, list[_Sink]] = {}
        for cell in module["cells"].values():
            for port, bits in cell["connections"].items():
                for at, bit in enumerate(bits if cell["port_directions"][port] == "input" else ()):
                    if isinstance(bit, int) and (pins := treat(cell["type"])[port][at]):
                        nets.setdefault(bit, []).append(_Sink(bits, at, pins))
        for bit in module["ports"].get("clk", {}).get("bits", ()):
            nets.pop(bit, None)
        used = (bit for wire in module["netnames"].values() for bit in wire["bits"] if isinstance(bit, int))
        fresh = count(max(used, default=1) + 1)

        def behind_a_buffer(bit: int, bundle: list[_Sink]) -> _Sink:
            driven, source = next(fresh), [bit]
            for sink in bundle:
                sink.bits[sink.at] = driven
            module["cells"][f"$buffer${driven}"] = buffer | {"connections": {way_in: source, way_out: [driven]}}
            return _Sink(source, 0, 1)

        for bit in nets:
            while sum(sink.pins for sink in nets[bit]) > FANOUT:
                nets[bit] = [behind_a_buffer(bit, bundle) for bundle in _bundles(nets[bit])]
        loads = {bit: sum(sink.pins for sink in sinks) for bit, sinks in nets.items()}
        return {port: [loads.get(bit, 0) for bit in known["bits"]] for port, known in module["ports"].items()}

    for name in modules:
        treat(name)
    return json.dumps({"modules": modules})
