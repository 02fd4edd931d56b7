"""A kernel design's files: each variant's source and binary, and the header that calls them."""

from concurrent.futures import ThreadPoolExecutor

from cotensor_tools.kernels import KERNEL_TOOLCHAINS
from cotensor_tools.packing.header import print_header
from cotensor_tools.packing.manifest import Files
from cotensor_tools.packing.shipment import Item, Shipment
from cotensor_tools.runtime.host import usable_cores
from cotensor_world.errors import CotensorError

HEADER = "design.h"


def _files(shipment: Shipment, suffix: str) -> dict[str, bytes]:
    contract, judgement = shipment.contract, shipment.judgement
    named = contract.target, contract.name, judgement.design[:8]
    header = print_header(*named, judgement.device, shipment.layers, contract.wiring)
    return {HEADER: header.encode()} | {f"kernels/{item.stem}{suffix}": item.text for item in shipment.items}


def pack_c(shipment: Shipment) -> Files:
    return _files(shipment, ".c")


def pack_cuda(shipment: Shipment) -> Files:
    """No verdict names the PTX, so it comes from a compilation that gives the admitted cubin again."""

    def ptx(item: Item) -> tuple[str, bytes]:
        made = KERNEL_TOOLCHAINS["cuda"].build_variant(item.source, item.variant, shipment.judgement.device).binary
        if made.content != item.executable.binary:
            cause = f"the compiler here does not give the admitted cubin of {item.stem}, so its PTX cannot be had"
            raise CotensorError(cause, "Export it where it was verified")
        return f"kernels/{item.stem}.ptx", made.assembly.rstrip(b"\0")

    with ThreadPoolExecutor(usable_cores()) as pool:
        return _files(shipment, ".cu") | dict(pool.map(ptx, shipment.items))
