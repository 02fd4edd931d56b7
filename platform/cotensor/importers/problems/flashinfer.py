"""From a definition and its workloads to a network that covers them all."""

import base64
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from keyword import iskeyword
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import JsonValue

from cotensor.importers.problems.coverage import Coverage
from cotensor.importers.problems.definitions import Definition, extents, line_of, read_definition, validated
from cotensor.importers.problems.execution import import_torch
from cotensor.importers.problems.importing import Made
from cotensor.importers.problems.reference import REFERENCE, Reference
from cotensor.importers.problems.tracing import trace
from cotensor.importers.problems.workloads import Origin, Workload, places, read_workloads, root_of
from cotensor_world.campaign_file.workload import MAX_EXTENT
from cotensor_world.contract import Layer, RegionSource
from cotensor_world.dtypes import DType
from cotensor_world.errors import CotensorError, InputError, excerpt, suggest
from cotensor_world.network import Network, printable
from cotensor_world.quantities import plural
from cotensor_world.sizes import describe, describe_shape
from cotensor_world.values import digest

if TYPE_CHECKING:
    from cotensor.importers.pytorch import Imported

_TYPES = [dtype.array_name for dtype in DType]


@contextmanager
def blamed(file: str, text: str) -> Iterator[None]:
    """The reference is one line of the file, so an error in it also names and quotes a line of its own."""
    try:
        yield
    except CotensorError as error:
        if error.file == REFERENCE:
            lines = read_definition(text).reference.splitlines()
            if error.line and error.line <= len(lines):
                error.cause = (
                    f"line {error.line} of the reference, {excerpt(lines[error.line - 1].strip(), 120)}: {error.cause}"
                )
            error.file, error.line, error.key = None, None, ("reference",)
        if error.file is None:
            error.file, error.line = file, error.line or (line_of(text, *error.key) if error.key else None)
        raise


def _check(definition: Definition, dims: Mapping[str, int]) -> None:
    for side, tensors in (("inputs", definition.inputs), ("outputs", definition.outputs)):
        for name, tensor in tensors.items():
            if tensor.dtype not in _TYPES:
                cause = f"{excerpt(name)} is {excerpt(tensor.dtype)}, a type that the region language lacks"
                raise InputError(cause, f"Its types are {', '.join(_TYPES)}", key=(side, name, "dtype"))
    for name in (name for name in definition.used_axes if name not in definition.sizes({})):
        if not (name.isascii() and name.isidentifier()) or iskeyword(name):
            remedy = "Rename it, with letters, digits and _, here and in the workloads"
            raise InputError(f"the axis {excerpt(name)} cannot name a dimension", remedy, key=("axes", name))
    for name, size in dims.items():
        if name not in definition.variables:
            raise InputError(f"{excerpt(name)} is no variable axis", suggest(name, definition.variables), key=("axes",))
        if not 1 <= size <= MAX_EXTENT:
            raise InputError(f"{name} cannot be {size}", f"Give a size from 1 to {MAX_EXTENT}")


def _written(
    definition: Definition, path: Path, dims: Mapping[str, int], named: Path | None
) -> tuple[list[dict[str, JsonValue]], Path]:
    """The workloads, and the folder of their data. Where there are none, `dims` makes one."""
    usual = places(definition, path)
    if found := named or next(filter(os.path.isfile, usual), None):
        return read_workloads(definition, found), root_of(found)
    absent = f"there are no workloads at {os.path.relpath(usual[0])}, nor beside the definition"
    if missing := [name for name in definition.needs(definition.used_axes) if name not in dims]:
        flags = " ".join(f"--dim {name}=N" for name in missing)
        raise InputError(
            f"{absent}, so nothing gives a size to {', '.join(missing)}", f"Give --workloads FILE, or {flags}"
        )
    kind = "custom" if definition.custom_inputs_entrypoint else "random"
    for name in (name for name, tensor in definition.inputs.items() if tensor.shape is None):
        raise InputError(f"{absent}, so nothing gives a value to the scalar {excerpt(name)}", "Give --workloads FILE")
    sizes: dict[str, JsonValue] = {name: int(size) for name, size in dims.items()}
    inputs: dict[str, JsonValue] = {name: {"type": kind} for name in definition.inputs}
    return [{"axes": sizes, "inputs": inputs}], path.absolute().parent


def _traced(reference: Reference, coverage: Coverage) -> "Imported":
    """For every size between the workloads', or failing that for the multiples that they all are."""
    definition = reference.definition
    example = min(coverage.workloads, key=lambda workload: sum(workload.axes.values()))
    examples = reference.inputs(example, "cpu", hollow=True)
    settings = {"name": printable(definition.name), "axes": coverage.axes, "shapes": coverage.tuned}
    settings |= {"input_names": list(definition.inputs), "output_names": list(definition.outputs)}
    if (stepped := coverage.dims(stepped=True)) != coverage.dims():
        with suppress(InputError):
            return trace(reference.script, reference, examples, dims=coverage.dims(), **settings)
    return trace(reference.script, reference, examples, dims=stepped, **settings)


def _require_agreement(imported: "Imported", coverage: Coverage) -> None:
    """The reference must return what the definition declares, and take each value that a scalar has."""
    definition, network = coverage.definition, imported.network
    assert network.wiring
    for at, name in enumerate(definition.inputs):
        if at not in imported.positions and len(set(coverage.scalars.get(name, (0, 1)))) > 1:
            cause = f"the scalar {excerpt(name)} differs between workloads, and decides a shape or a branch"
            raise InputError(cause, "Give --workloads a file in which it has one value", key=("inputs", name))
    signatures = {layer.name: layer.source.region.signature for layer in network.layers}
    steps = network.wiring.steps
    made = {name: t for step in steps for name, t in zip(step.results, signatures[step.layer].outputs, strict=True)}
    for (name, declared), value in zip(definition.outputs.items(), network.wiring.outputs, strict=False):
        for workload in coverage.workloads if value in made else ():
            sizes = definition.sizes(workload.axes)
            found, wanted = (
                (made[value].dtype.array_name, made[value].extents(sizes)),
                (declared.dtype, extents(declared, sizes)),
            )
            if found != wanted:
                cause = f"{excerpt(name)} is declared as {wanted[0]}{describe(wanted[1])}, and the reference returns "
                where = f" at {describe_shape(workload.axes)}" * bool(workload.axes)
                raise InputError(
                    f"{cause}{found[0]}{describe(found[1])}{where}", "Make the two agree", key=("outputs", name)
                )


def _covering(layer: Layer, ranges: Mapping[str, tuple[float, float]], coverage: Coverage) -> Layer:
    """`ranges` are by the names of its inputs."""
    inputs = tuple(
        declared.model_copy(update=dict(zip(("min", "max"), ranges.get(declared.name, ()), strict=False)))
        for declared in layer.source.inputs
    )
    source = RegionSource.model_validate(layer.source.model_dump() | {"inputs": inputs})
    own = {tuple((name, shape[name]) for name in source.region.signature.dims): None for shape in coverage.listed}
    return Layer(name=layer.name, source=source, shapes=layer.shapes, listed=tuple(map(dict, own)))


def _network(imported: "Imported", coverage: Coverage, origin: bytes) -> Network:
    network, names = imported.network, list(coverage.definition.inputs)
    assert network.wiring
    taken = zip(network.wiring.inputs, imported.positions, strict=False)
    ranges = {value: coverage.scalars[names[at]] for value, at in taken if names[at] in coverage.scalars}
    arguments = {step.layer: step.arguments for step in network.wiring.steps}
    layers = []
    for layer in network.layers:
        pairs = zip(layer.source.inputs, arguments[layer.name], strict=True)
        layers.append(_covering(layer, {own.name: ranges[value] for own, value in pairs if value in ranges}, coverage))
    wiring = network.wiring.model_copy(update={"origin": digest(origin)})
    return network.model_copy(update={"layers": tuple(layers), "wiring": wiring})


def _constants(imported: "Imported") -> tuple[str, ...]:
    dense = (tensor.detach().cpu().contiguous().view(-1) for tensor in imported.constants)
    return tuple(base64.b64encode(tensor.view(import_torch().uint8).numpy()).decode() for tensor in dense)


def import_definition(path: Path, text: str, dims: Mapping[str, int], named: Path | None) -> Made:
    """`named` is a file of workloads. `dims` are the sizes to tune for."""
    with blamed(str(path), text):
        _check(definition := read_definition(text), dims)
        written, root = _written(definition, path, dims, named)
        workloads = [validated(Workload, record) for record in written]
        sizes = [definition.sizes(workload.axes) for workload in workloads]
        kept = [at for at, some in enumerate(sizes) if all(some[name] > 0 for name in definition.used_axes)]
        if not kept:
            raise InputError("every workload has an empty tensor, which no region has", "Give sizes of 1 or more")
        coverage = Coverage(definition, [workloads[at] for at in kept], dims)
        _require_agreement(imported := _traced(Reference(definition, root), coverage), coverage)
        names = list(definition.inputs)
        origin = Origin(
            definition=text,
            workloads=tuple(written[at] for at in kept),
            root=str(root),
            positions=imported.positions,
            fixed={at: coverage.scalars[name][0] for at, name in enumerate(names) if at not in imported.positions},
            constants=_constants(imported),
        )
        network = _network(imported, coverage, stored := origin.model_dump_json().encode())
    notes = [f"{printable(names[at])} is fixed at {value}" for at, value in origin.fixed.items()]
    if empty := len(written) - len(kept):
        notes.append(f"{plural(empty, 'workload')} with an empty tensor cannot be covered")
    return Made.of(definition.name, network, imported.check, notes, stored)
