"""A network that arrives as data, from someone who need not have used an importer."""

from collections.abc import Callable, Iterable

from cotensor_world.campaign_file.document import MAX_BYTES, entry_of
from cotensor_world.campaign_file.workload import read_workload
from cotensor_world.contract import Declaration, Layer, Unsupported
from cotensor_world.errors import InputError
from cotensor_world.network import Network, assemble, check_layer_count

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
    read: dict[str, Layer] = {}
    layers, characters = [], 0
    for number, layer in enumerate(network.layers):
        source = layer.source
        if (written := repr((source, layer.shapes))) not in read:
            workload = {
                "dims": {name: vars(known) for name, known in source.dims.items()},
                "inputs": _declared(source.inputs),
                "compute": source.compute,
                "outputs": _declared(source.outputs),
                "shapes": list(layer.shapes) or None,
            }
            entry = entry_of(workload, file, ("layers", str(number)))
            characters += len(source.compute) + sum(len(tensor.type) for tensor in source.inputs + source.outputs)
            if characters > MAX_BYTES:
                cause = f"the text of the distinct layers passes the limit of {MAX_BYTES >> 10} KiB here"
                raise entry.error(cause, "Split the network")
            read[written] = read_workload(entry, "", {})
            count(read[written])
        layers.append(read[written].model_copy(update={"name": layer.name}))
    unsupported = [
        Unsupported(
            name=item.name,
            reason=_remark(item.reason),
            macs=entry_of(item.macs, file, ("unsupported", str(number), "macs")).integer(0, MAX_MACS),
        )
        for number, item in enumerate(network.unsupported)
    ]
    return assemble([*layers, *unsupported], map(_remark, network.notes))


def _declared(tensors: Iterable[Declaration]) -> tuple[object, ...]:
    return tuple((tensor.name, {"type": tensor.type, "min": tensor.min, "max": tensor.max}) for tensor in tensors)


def _remark(text: str) -> str:
    return "".join(filter(str.isprintable, " ".join(text[:MAX_REMARK].split())))
