"""An accelerator's files: its Verilog, a program for each tuning shape, and a testbench with cases to run."""

import io
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from typing import NamedTuple

from cotensor_tools.hardware.driver import Job, Package
from cotensor_tools.packing.manifest import VERILOG, Files, as_json
from cotensor_tools.packing.shipment import Item, Shipment
from cotensor_world.accelerator.mapper import usual_scalars
from cotensor_world.sizes import Shape


class Case(NamedTuple):
    """A run whose output has been compared with the region's."""

    item: Item
    shape: Shape
    tensors: Mapping[str, bytes]
    scalars: dict[str, float]
    output: bytes
    cycles: int


def usual_job(package: Package) -> Job | None:
    """None for a fallback, whose program is written for each call."""
    shape, signature = package.variant.tuned_for, package.source.region.signature
    return None if shape is None else Job.of(package, shape, usual_scalars(signature))


def _program(item: Item) -> Iterator[tuple[str, bytes]]:
    yield f"programs/{item.stem}.txt", item.text
    if job := usual_job(Package.model_validate_json(item.executable.binary)):
        memory = job.memory
        layout = {
            "shape": item.variant.tuned_for,
            "scalars": usual_scalars(item.source.region.signature),
            "inputs": {name: {"address": at.start, "bytes": len(at)} for name, at in memory.tensors.items()},
            "output": {"address": memory.output.start, "bytes": len(memory.output)},
            "program_address": memory.program,
            **dict(zip(("load_count", "execute_count", "store_count"), job.counts, strict=True)),
        }
        yield f"programs/{item.stem}.bin", job.code
        yield f"programs/{item.stem}.layout.json", as_json(layout)


def _testbench(cases: Sequence[Case]) -> Iterator[tuple[str, bytes]]:
    lines = []
    for case in cases:
        package, image = Package.model_validate_json(case.item.executable.binary), io.BytesIO()
        (job := Job.of(package, case.shape, case.scalars)).write(image, case.tensors)
        lines.append(" ".join(map(str, [case.item.stem, case.cycles, *job.arguments()])) + "\n")
        yield f"testbench/{case.item.stem}.image", image.getvalue()
        yield f"testbench/{case.item.stem}.expected", case.output
    script = files(__package__).joinpath("run.sh").read_text().replace("@BUS_BYTES@", str(package.hardware.bus_bytes))
    yield "testbench/cases.txt", "".join(lines).encode()
    yield "testbench/run.sh", script.encode()
    for name in ("testbench.h", "verilator.cpp"):
        yield f"testbench/{name}", (files("cotensor_tools.hardware") / "testbench" / name).read_bytes()


def pack_hardware(shipment: Shipment, cases: Sequence[Case]) -> Files:
    """There is at least one case."""
    assert shipment.judgement.hardware
    programs = dict(file for item in shipment.items for file in _program(item))
    return {VERILOG: shipment.blob(shipment.judgement.hardware.source), **programs, **dict(_testbench(cases))}
