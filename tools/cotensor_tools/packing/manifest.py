"""`design.json`: a design as the runtime needs it. Its keys belong to the bundle's format, and not to our types."""

import json
from collections.abc import Mapping
from typing import Any

from cotensor_tools.runtime.design import Design
from cotensor_world.device import Cpu, Gpu, Technology
from cotensor_world.dtypes import DType
from cotensor_world.program import Admitted, Executable, Launch, Program, TensorMap
from cotensor_world.region import Node, Op, Signature, Take, Tensor
from cotensor_world.sizes import Atom, Quotient, Range, Ranges, Size, Symbol
from cotensor_world.wiring import Wiring

MANIFEST, VERILOG = "design.json", "rtl/design.v"
Files = Mapping[str, bytes]
"""By path in the bundle."""
_DEVICES: dict[str, type[Gpu | Cpu | Technology]] = {"gpu": Gpu, "cpu": Cpu, "technology": Technology}


def as_json(value: object) -> bytes:
    return json.dumps(value, indent=1).encode() + b"\n"


def _size(size: Size) -> object:
    """A number, or a sum of products, each of a number and then its factors."""

    def factor(atom: Atom) -> object:
        if isinstance(atom, Symbol):
            return {"dim": atom.name, "over": atom.unit}
        return {"floor": _size(atom.numerator), "over": _size(atom.divisor)}

    return [[times, *map(factor, atoms)] for atoms, times in size.terms] if size.constant is None else size.constant


def _read_size(stored: Any) -> Size:
    def factor(atom: Any) -> Atom:
        if "dim" in atom:
            return Symbol(atom["dim"], atom["over"])
        return Quotient(_read_size(atom["floor"]), _read_size(atom["over"]))

    if isinstance(stored, int):
        return Size.of(stored)
    return Size.collect((tuple(map(factor, atoms)), times) for times, *atoms in stored)


def _read_sizes(stored: Any) -> Any:
    return tuple(map(_read_size, stored))


def _ranges(ranges: Ranges) -> object:
    return {name: known.model_dump() for name, known in ranges.items()}


def _read_ranges(stored: Any) -> dict[str, Range]:
    return {name: Range(**known) for name, known in stored.items()}


def _tensor(tensor: Tensor) -> object:
    named = {"name": tensor.name, "dtype": str(tensor.dtype), "shape": [*map(_size, tensor.shape)]}
    return named | {"min": tensor.min, "max": tensor.max, "into": tensor.into}


def _read_tensor(t: Any) -> Tensor:
    return Tensor(t["name"], DType(t["dtype"]), _read_sizes(t["shape"]), t["min"], t["max"], t["into"])


def _map(mapped: TensorMap) -> object:
    return {
        "argument": mapped.argument,
        "start": _size(mapped.start),
        "element_bytes": mapped.element_bytes,
        "extents": [*map(_size, mapped.extents)],
        "strides": [*map(_size, mapped.strides)],
        "box": mapped.box,
        "rounds_to_tf32": mapped.rounds_to_tf32,
    }


def _read_map(m: Any) -> TensorMap:
    sizes = _read_sizes(m["extents"]), _read_sizes(m["strides"])
    start, box = _read_size(m["start"]), tuple(m["box"])
    return TensorMap(m["argument"], start, m["element_bytes"], *sizes, box, m["rounds_to_tf32"])


def _launch(launch: Launch) -> object:
    return {
        "entry": launch.entry,
        "grid": [*map(_size, (launch.blocks, *launch.deeper))],
        "max_blocks": launch.max_blocks,
        "threads": launch.threads,
        "block": launch.block,
        "cluster": launch.cluster,
        "shared_bytes": launch.shared_bytes,
        "maps": [*map(_map, launch.maps)],
    }


def _read_launch(stored: Any) -> Launch:
    blocks, *deeper = _read_sizes(stored["grid"])
    plain = {name: stored[name] for name in ("entry", "max_blocks", "threads", "cluster", "shared_bytes")}
    maps = tuple(map(_read_map, stored["maps"]))
    return Launch(**plain, blocks=blocks, deeper=tuple(deeper), block=tuple(stored["block"]), maps=maps)


def _variant(path: str, program: Program) -> object:
    return {
        "binary": path,
        "tuned_for": program.tuned_for,
        "envelope": _ranges(program.envelope),
        "scratch_bytes": _size(program.scratch_bytes),
        "launches": [*map(_launch, program.launches)],
        "takes": [{"label": take.label, "extent": _size(take.extent)} for take in program.takes],
        "foreign": program.foreign,
    }


def _read_variant(stored: Any, signature: Signature, files: Files) -> Executable:
    # A launcher asks a take only for its label and its extent, so the region's graph is not kept.
    takes = (Take(Node(Op.TAKE, (), (), DType.I64, size=_read_size(t["extent"])), t["label"]) for t in stored["takes"])
    program = Program(
        signature=signature,
        envelope=_read_ranges(stored["envelope"]),
        tuned_for=stored["tuned_for"],
        scratch_bytes=_read_size(stored["scratch_bytes"]),
        launches=tuple(map(_read_launch, stored["launches"])),
        takes=tuple(takes),
        foreign=stored["foreign"],
    )
    return Executable(program, files[stored["binary"]])


def _region(variants: Mapping[str, Executable]) -> object:
    signature = next(iter(variants.values())).program.signature
    return {
        "dims": _ranges(signature.dims),
        "inputs": [*map(_tensor, signature.inputs)],
        "outputs": [*map(_tensor, signature.outputs)],
        "variants": [_variant(path, made.program) for path, made in variants.items()],
    }


def _read_region(stored: Any, files: Files) -> list[Admitted]:
    inputs, outputs = (tuple(map(_read_tensor, stored[side])) for side in ("inputs", "outputs"))
    signature = Signature(_read_ranges(stored["dims"]), inputs, outputs)
    return [_read_variant(variant, signature, files) for variant in stored["variants"]]


def write_manifest(
    design: str,
    layers: Mapping[str, Mapping[str, Executable]],
    device: Gpu | Cpu | Technology,
    frozen: bool,
    wiring: Wiring | None,
) -> bytes:
    """`layers` has each one's variants, by the path of the binary."""
    distinct = {tuple(variants): variants for variants in layers.values()}
    numbers = {paths: number for number, paths in enumerate(distinct)}
    return as_json(
        {
            "design": design,
            "device": device.model_dump(mode="json"),
            "frozen": frozen,
            "wiring": wiring and wiring.model_dump(mode="json", include={"inputs", "steps", "outputs"}),
            "layers": {name: numbers[tuple(variants)] for name, variants in layers.items()},
            "regions": [*map(_region, distinct.values())],
        }
    )


def read_manifest(files: Files) -> Design:
    """The files have been checked against a trusted signature, so their form is taken on trust too."""
    stored = json.loads(files[MANIFEST])
    regions = [_read_region(region, files) for region in stored["regions"]]
    return Design(
        id=stored["design"],
        layers={name: regions[number] for name, number in stored["layers"].items()},
        device=_DEVICES[stored["device"]["kind"]].model_validate(stored["device"]),
        frozen=stored["frozen"],
        wiring=stored["wiring"] and Wiring.model_validate(stored["wiring"]),
    )
