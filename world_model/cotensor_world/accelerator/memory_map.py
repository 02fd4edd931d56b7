"""Where a call's tensors and its program lie in the accelerator's memory."""

from typing import NamedTuple

from cotensor_world.accelerator.instructions import INSTRUCTION_BYTES
from cotensor_world.region import Signature
from cotensor_world.sizes import Shape

_PAGE = 4096


class MemoryMap(NamedTuple):
    """Each tensor, as the caller laid it out, starts a page of its own, and the program follows them."""

    tensors: dict[str, range]
    output: range
    program: int

    @staticmethod
    def of(signature: Signature, shape: Shape) -> "MemoryMap":
        places, address = [], _PAGE
        for tensor in signature.inputs + signature.outputs:
            places.append(range(address, address + tensor.bytes.at(shape)))
            address = (places[-1].stop + INSTRUCTION_BYTES) // _PAGE * _PAGE + _PAGE
        inputs = {tensor.name: place for tensor, place in zip(signature.inputs, places, strict=False) if tensor.shape}
        return MemoryMap(inputs, places[-1], address)
