"""Networks: workloads of many layers, of which a file gives only the sizes.

Each layer becomes a region over int8 tensors that ends in a requantisation. Its scale is a stand-in, chosen so that
random inputs spread over the output's range and a test of the layer can tell a wrong sum from a right one.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from cotensor_world.contract import Declaration, Layer, RegionSource, Unsupported
from cotensor_world.errors import InputError
from cotensor_world.region import Convolution
from cotensor_world.sizes import describe
from cotensor_world.values import Value
from cotensor_world.wiring import Wiring

MAX_LAYERS, MAX_NAME = 2000, 100
STAND_IN = "taken as int8 shapes, with stand-in scales, so accuracy is not assessed"
_PRODUCT_DEVIATION = (256**2 - 1) / 12  # of the product of two uniformly random int8 values
_OUTPUT_DEVIATION = 40
Extents = tuple[int, ...]


class Network(Value):
    layers: tuple[Layer, ...]
    unsupported: tuple[Unsupported, ...] = ()
    """The operators that are not regions. No two of these and of the layers share a name."""
    notes: tuple[str, ...] = ()
    wiring: Wiring | None = None
    """Present if its layers make up one function. Its default target is then a kernel's."""


def convolution_layer(
    name: str, image: Extents, filters: Extents, convolution: Convolution, *, bias: bool = False, relu: bool = False
) -> Layer:
    """`image` is NCHW and `filters` OIHW."""
    settings = (f"{key}={value}" for key, value in vars(convolution).items() if value != getattr(Convolution, key))
    call = f"conv2d({', '.join(['x', 'w', *['bias'] * bias, *settings])})"
    source = _source(call, image, filters, math.prod(filters[1:]), filters[0] if bias else None, relu)
    return Layer(name=name, source=source, shapes=({},))


def product_layer(
    name: str,
    left: Extents,
    right: Extents,
    transposed: tuple[bool, bool] = (False, False),
    *,
    bias: bool = False,
    relu: bool = False,
) -> Layer:
    """The extents are as stored, before `transposed` swaps their last two. A bias has a value for each column."""
    x, w = (
        tensor + (".T" if len(extents) == 2 else ".mT") * swapped
        for tensor, extents, swapped in zip("xw", (left, right), transposed, strict=True)
    )
    terms, columns = left[-1 - transposed[0]], right[-1 - transposed[1]]
    source = _source(f"{x} @ {w}{' + bias' * bias}", left, right, terms, columns if bias else None, relu)
    return Layer(name=name, source=source, shapes=({},))


@lru_cache(maxsize=MAX_LAYERS)
def _source(accumulation: str, x: Extents, w: Extents, terms: int, biases: int | None, relu: bool) -> RegionSource:
    inputs = [Declaration(name="x", type=f"i8{describe(x)}"), Declaration(name="w", type=f"i8{describe(w)}")]
    deviation = _PRODUCT_DEVIATION * math.sqrt(terms)
    if biases is not None:
        reach = min(round(deviation), 1 << 30)
        inputs.append(Declaration(name="bias", type=f"i32[{biases}]", min=-reach, max=reach))
        deviation = math.hypot(deviation, reach / math.sqrt(3))
    fraction, exponent = math.frexp(_OUTPUT_DEVIATION / deviation)
    multiplier, shift = int(fraction * (1 << 15)) | 1, 15 - exponent
    scaled = f"(acc * {multiplier} + {1 << shift - 1}) >> {shift}"
    source = RegionSource(
        dims={},
        inputs=tuple(inputs),
        compute=f"acc = {accumulation}\ny = {f'relu({scaled})' if relu else scaled}\n",
        outputs=(Declaration(name="y", type="i8"),),
    )
    try:
        _ = source.region
    except InputError as error:
        raise InputError(error.cause, "Correct the layer's sizes") from None
    return source


def assemble(parts: Sequence[Layer | Unsupported], notes: Iterable[str]) -> Network:
    """Makes each name one printable line, and numbers the repeats: `fc`, `fc_2`."""
    names = [printable(part.name) or "layer" for part in parts]
    taken, seen, named = set(names), Counter[str](), []
    for part, name in zip(parts, names, strict=True):
        seen[name] += 1
        unique = name
        while seen[name] > 1 and (unique := f"{name}_{seen[name]}") in taken:
            seen[name] += 1
        taken.add(unique)
        named.append(part.model_copy(update={"name": unique}))
    return Network(
        layers=tuple(part for part in named if isinstance(part, Layer)),
        unsupported=tuple(part for part in named if isinstance(part, Unsupported)),
        notes=tuple(dict.fromkeys(notes)),
    )


def printable(text: str) -> str:
    """A file's text as one short line. The end is kept, since nested names differ there."""
    return "".join(filter(str.isprintable, " ".join(text.split())))[-MAX_NAME:]


def check_layer_count(count: int) -> None:
    if count > MAX_LAYERS:
        raise InputError(f"there are over {MAX_LAYERS} layers", "Split the network, or leave out repeated blocks")
