"""How C launches one entry, on each kind of device."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from cotensor_tools.packing.spelling import Interface, tried
from cotensor_world.program import Launch, TensorMap

_MAP_TYPES = {1: "UINT8", 2: "UINT16", 4: "UINT32", 8: "UINT64"}


def _entry_arguments(interface: Interface) -> list[tuple[str, str]]:
    """Each with its type."""
    signature = interface.signature
    return [
        *((interface.kind(tensor).strip(), interface.input(tensor.name)) for tensor in signature.inputs),
        *(("void *", interface.output(tensor)) for tensor in signature.outputs),
        ("void *", "scratch"),
        *(("long long", name) for name in interface.dims),
    ]


def _on_host(interface: Interface, launch: Launch, entry: str) -> Iterator[str]:
    kinds, names = zip(*_entry_arguments(interface), strict=True)
    yield f"((void (*)({', '.join(kinds)})){entry})({', '.join(names)});"


def _map(interface: Interface, mapped: TensorMap, number: int, names: Sequence[str]) -> str:
    kind = "TFLOAT32" if mapped.rounds_to_tf32 else _MAP_TYPES[mapped.element_bytes]
    line = mapped.box[0] * mapped.element_bytes
    modes = f"CU_TENSOR_MAP_DATA_TYPE_{kind}, CU_TENSOR_MAP_SWIZZLE_{f'{line}B' if line > 16 else 'NONE'}"
    sizes = ", ".join([*map(interface.size, (mapped.start, *mapped.extents, *mapped.strides)), *map(str, mapped.box)])
    return tried(f"ct_map(&maps[{number}], {modes}, {names[mapped.argument]}, {sizes})")


def _on_gpu(interface: Interface, launch: Launch, entry: str) -> Iterator[str]:
    names = [name for _, name in _entry_arguments(interface)]
    if launch.maps:
        yield f"ct_room maps[{len(launch.maps)}];"
    yield from (_map(interface, mapped, number, names) for number, mapped in enumerate(launch.maps))
    passed = [*(f"&{name}" for name in names), *(f"ct_aligned(&maps[{number}])" for number in range(len(launch.maps)))]
    yield f"void *arguments[] = {{{', '.join(passed)}}};"
    grid = [f"ct_least({interface.size(launch.blocks)}, {launch.max_blocks})", *map(interface.size, launch.deeper)]
    block = [str(extent) for extent in launch.block or (launch.threads,)]
    geometry = ", ".join([*grid, "1", "1"][:3] + [*block, "1", "1"][:3])
    yield tried(f"ct_launch({entry}, {geometry}, {launch.shared_bytes}, stream, arguments)")


@dataclass(frozen=True)
class Launcher:
    header: str
    launch: Callable[[Interface, Launch, str], Iterator[str]]
    parameters: tuple[str, ...]
    """Those that end every call."""
    libraries: str
    advice: str

    @property
    def arguments(self) -> list[str]:
        return [parameter.split()[-1] for parameter in self.parameters]


LAUNCHERS = {
    "cuda": Launcher(
        "gpu.h",
        _on_gpu,
        ("CUstream stream",),
        "-lcuda -lm",
        "Open and call it with one CUDA context current; cudaSetDevice makes one so. Pointers are the device's. A call "
        "queues its launches on the stream, and waits only if the region has a take. While a graph captures, it does "
        "not wait: then, for one layer, the first int32 of the scratch is not 0 after a replay that met a bad index.",
    ),
    "cpu": Launcher("host.h", _on_host, (), "-ldl -lm", "A call returns when its outputs are written."),
}
