"""A network that arrives as data, from someone who need not have used an importer."""

from collections.abc import Callable, Iterable
from itertools import chain

from cotensor_world.campaign_file.document import entry_of
from cotensor_world.campaign_file.workload import read_workload
from cotensor_world.contract import Declaration, Layer, Unsupported
from cotensor_world.errors import InputError
from cotensor_world.network import Network, assemble, check_layer_count

MAX_CHARACTERS = 64 << 10
MAX_UNSUPPORTED, MAX_NOTES, MAX_REMARK, MAX_MACS = 50_000, 1000, 2000, 10**100


def read_network(network: Network, file: str, count: Callable[[Layer], None]) -> Network:
    """Reads each distinct layer again as a workload, and gives it to `count`, which may refuse to go on."""
    with entry_of("", file, ("layers",)).blamed():
        check_layer_count(len(network.layers))
        if not network.layers and not network.unsupported:
            raise InputError("the network has no layers", "Give at least one")
    for key, size, most in (
        ("unsupported", len(network.unsupported), MAX_UNSUPPORTED),
        ("notes", len(network.notes), MAX_NOTES),
    ):
        if size > most:
            raise InputError(f"{key} has over {most} entries", "Split the network", file=file, key=(key,))
    if network.wiring or any(layer.listed for layer in network.layers):
        cause = "a network that is sent as data can have no wiring and no listed shapes"
        raise InputError(cause, "Leave those out, or import the code on the machine that runs the campaign", file=file)
    contents = [repr((layer.source, layer.shapes)) for layer in network.layers]
    first = {content: number for number, content in reversed(list(enumerate(contents)))}
    if sum(_characters(network.layers[number]) for number in first.values()) > MAX_CHARACTERS:
        cause = f"the distinct layers have over {MAX_CHARACTERS:,} characters"
        raise InputError(cause, "Split the network", file=file, code="limit", key=("layers",))
    read = {}
    for number in sorted(first.values()):
        read[number] = read_workload(entry_of(_workload(network.layers[number]), file, ("layers", str(number))), "", {})
        count(read[number])
    layers = [
        read[first[content]].model_copy(update={"name": layer.name})
        for layer, content in zip(network.layers, contents, strict=True)
    ]
    unsupported = [
        Unsupported(
            name=item.name,
            reason=_remark(item.reason),
            macs=entry_of(item.macs, file, ("unsupported", str(number), "macs")).integer(0, MAX_MACS),
        )
        for number, item in enumerate(network.unsupported)
    ]
    return assemble([*layers, *unsupported], map(_remark, network.notes))


def _characters(layer: Layer) -> int:
    """No more than a file would take to say it."""
    source = layer.source
    tensors = (text for tensor in source.inputs + source.outputs for text in (tensor.name, tensor.type))
    words = chain([source.compute], source.dims, tensors, chain.from_iterable(layer.shapes))
    return len(layer.shapes) + sum(len(word) + 1 for word in words)


def _workload(layer: Layer) -> dict[str, object]:
    return {
        "dims": {name: known.model_dump() for name, known in layer.source.dims.items()},
        "inputs": _declared(layer.source.inputs),
        "compute": layer.source.compute,
        "outputs": _declared(layer.source.outputs),
        "shapes": list(layer.shapes) or None,
        "tf32": layer.source.tf32,
    }


def _declared(tensors: Iterable[Declaration]) -> tuple[object, ...]:
    return tuple((tensor.name, tensor.model_dump(exclude={"name"}, exclude_none=True)) for tensor in tensors)


def _remark(text: str) -> str:
    return "".join(filter(str.isprintable, " ".join(text[:MAX_REMARK].split())))
