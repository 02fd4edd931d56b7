"""Reads a region as one contraction and what follows it, or says why the hardware cannot run it."""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise, product

from cotensor_world.accelerator.contraction import Axis, Contraction, Strides, Sweep, Tensors
from cotensor_world.accelerator.epilogue import Change, Epilogue, Step
from cotensor_world.accelerator.instructions import MAX_COUNT
from cotensor_world.accelerator.refusals import CannotRunError
from cotensor_world.accelerator.scalars import scalar_of
from cotensor_world.accelerator.views import Access, access_of, source_of, widens
from cotensor_world.contract import Layer
from cotensor_world.dtypes import DType
from cotensor_world.indices import declared
from cotensor_world.quantities import format_amount
from cotensor_world.region import Node, Op, Region
from cotensor_world.sizes import Shape, largest_shape

MAX_TENSOR_BYTES = 3 << 30
"""All of a layer's tensors, and its program, share 32 bits of address."""
_CHANGES = {
    Op.ADD: Change.ADD,
    Op.SUB: Change.SUBTRACT,
    Op.MUL: Change.MULTIPLY,
    Op.DIV: Change.DIVIDE,
    Op.SHIFT: Change.SHIFT,
    Op.MAXIMUM: Change.AT_LEAST,
    Op.MINIMUM: Change.AT_MOST,
}
_COMMUTING = (Op.ADD, Op.MUL, Op.MAXIMUM, Op.MINIMUM)
_MAX_SCALARS = 6


@dataclass
class _Tail:
    """The way from the sums to the output."""

    shape: Shape
    reach: int
    steps: list[Step] = field(default_factory=list)
    views: list[Node] = field(default_factory=list)
    bias: Access | None = None
    scale: Access | None = None

    def by_sum(self, access: Access) -> Access:
        """From an access by the present indices to one by the contraction's."""
        for view in reversed(self.views):
            access = access.before(view, self.shape)
        return access

    def follow(self, node: Node, previous: Node) -> None:
        if node.op in (Op.RESHAPE, Op.TRANSPOSE):
            self.views.append(node)
        elif node.op is Op.CAST and widens(node):
            pass
        elif node.op is Op.CAST and node.dtype in (DType.I8, DType.I32, DType.I64):
            self.steps += [Step(Change.ROUND)] * previous.dtype.is_float
            self.steps += map(Step, (Change.AT_LEAST, Change.AT_MOST), node.dtype.limits)
        elif node.op in (Op.ROUND, Op.NEG):
            self.steps.append(Step(Change.ROUND) if node.op is Op.ROUND else Step(Change.MULTIPLY, -1))
        elif node.op is Op.SUB and node.args[1] is previous:
            self.steps += [Step(Change.MULTIPLY, -1), Step(Change.ADD, scalar_of(node.args[0], self.shape))]
        elif node.op in (*_CHANGES, Op.FLOORDIV) and (node.args[0] is previous or node.op in _COMMUTING):
            self._combine(node, node.args[node.args[0] is previous])
        else:
            what = f"a cast to {node.dtype}" if node.op is Op.CAST else node.op.value
            raise CannotRunError(
                f"it applies {what} to the sums, and the way out has only bias, scale, shift and clamp"
            )

    def _combine(self, node: Node, other: Node) -> None:
        source = source_of(other)
        if source.op is Op.INPUT and source.shape:
            self._table(node, other, source)
        elif node.op is not Op.FLOORDIV:
            self.steps.append(Step(_CHANGES[node.op], scalar_of(other, self.shape)))
        elif (
            source.op is Op.CONSTANT
            and not node.dtype.is_float
            and source.value > 0
            and int(source.value).bit_count() == 1
        ):
            self.steps.append(Step(Change.SHIFT, int(source.value).bit_length() - 1))
        else:
            raise CannotRunError("it divides with // by what is not a fixed power of two")

    def _table(self, node: Node, other: Node, source: Node) -> None:
        if source.dtype is not DType.I32:
            raise CannotRunError(f"{source.name} is {source.dtype}, and a bias or a scale for each channel must be i32")
        access, largest = self.by_sum(access_of(other, self.shape)), max(map(abs, source.limits))
        if (
            node.op is Op.ADD
            and not self.bias
            and all(change in (Change.ADD, Change.SUBTRACT) for change, _ in self.steps)
        ):
            self.bias, self.reach = access, self.reach + largest
        elif node.op is Op.MUL and not self.scale:
            self.scale = access
            self.steps.append(Step(Change.SCALE, largest))
        else:
            raise CannotRunError(f"{source.name} is neither the one bias, added first, nor the one scale")


def _path(region: Region) -> list[Node]:
    """From the contraction to the output."""
    if region.takes:
        raise CannotRunError(f"it has {region.takes[0].label}, and the DMA cannot read at indices that come from data")
    if any(node.dtype is DType.F8E4M3 for node in region.nodes):
        raise CannotRunError("it uses f8e4m3, and the hardware works on integers only")
    if output := next((tensor for tensor in region.signature.outputs if tensor.into), None):
        raise CannotRunError(
            f"it writes {output.name} over {output.into}, and the DMA may store a tile before its last load"
        )
    products = [node for node in region.nodes if node.op in (Op.MATMUL, Op.CONV2D)]
    if len(products) != 1 or len(region.results) != 1:
        raise CannotRunError(
            f"a layer is one @ or conv2d with one output, and this has {len(products)} and {len(region.results)}"
        )
    path = products
    for node in region.nodes:
        if uses := [arg for arg in node.args if arg in path]:
            if uses != path[-1:]:
                raise CannotRunError("it uses its sums twice: write a clamp with relu or clip")
            path.append(node)
    return path


def _operand(node: Node, shape: Shape) -> Access:
    source = source_of(node)
    if source.op is not Op.INPUT or source.dtype is not DType.I8:
        found = f"{source.name} is {source.dtype}" if source.op is Op.INPUT else f"one is the result of {source.op}"
        raise CannotRunError(f"the array multiplies i8 inputs, or views of them, but {found}")
    return access_of(node, shape)


def _axes(
    node: Node, shape: Shape, a: Access, b: Access, c: list[Strides]
) -> tuple[list[Axis], Sweep, Sweep, Axis, Axis]:
    """The outer axes, y, x, n and k. `c` has the strides of the output and the tables along each axis of the sums."""
    extents, left, right = (item.extents(shape) for item in (node, *node.args))
    if (convolution := node.convolution) is None:
        batches = zip(extents[:-2], c, a.strides, b.strides, strict=False)
        return (
            [Axis(extent, strides._replace(a=in_a, b=in_b)) for extent, strides, in_a, in_b in batches],
            Sweep(),
            Sweep.of(Axis(extents[-2], c[-2]._replace(a=a.strides[-2]))),
            Axis(extents[-1], c[-1]._replace(b=b.strides[-1])),
            Axis(left[-1], Strides(a=a.strides[-1], b=b.strides[-2])),
        )
    y, x = (
        Sweep(
            extents[axis],
            c[axis]._replace(a=a.strides[axis], b=b.strides[axis]),
            left[axis],
            right[axis],
            convolution.stride[axis - 2],
            convolution.dilation[axis - 2],
            convolution.padding[axis - 2][0],
        )
        for axis in (2, 3)
    )
    n = Axis(extents[1] // convolution.groups, c[1]._replace(b=b.strides[0]))
    k = Axis(right[1], Strides(a=a.strides[1], b=b.strides[1]))
    groups = Axis(convolution.groups, n.strides.times(n.extent)._replace(a=k.strides.a * k.extent))
    n, k = (axis if axis.extent > 1 else Axis() for axis in (n, k))
    return [groups, Axis(extents[0], c[0]._replace(a=a.strides[0]))], y, x, n, k


@lru_cache(maxsize=1024)
def _recognised(region: Region, sizes: tuple[tuple[str, int], ...]) -> Contraction:
    shape, path = dict(sizes), _path(region)
    node, (output,) = path[0], region.signature.outputs
    a, b = (_operand(arg, shape) for arg in node.args)
    reach = math.prod(max(map(abs, source_of(arg).limits)) for arg in node.args) * node.terms.at(shape)
    if reach > DType.I32.limits[1]:
        raise CannotRunError("its sums could overflow the accumulator's 32 bits: declare narrower inputs")
    if output.dtype not in (DType.I8, DType.I32):
        raise CannotRunError(f"its output is {output.dtype}, and the hardware stores i8 or i32")
    if (size := region.signature.bytes(shape)) > MAX_TENSOR_BYTES:
        raise CannotRunError(f"its tensors take {format_amount(size, 'B')}, and the DMA reaches 3 GiB")
    tail = _Tail(shape, reach)
    for previous, following in pairwise(path):
        tail.follow(following, previous)
    tail.steps += map(Step, (Change.AT_LEAST, Change.AT_MOST), output.dtype.limits)
    c = tail.by_sum(Access.dense(output.name, output.extents(shape)))
    bias, scale = (table or Access("", 0, (0,) * len(c.strides)) for table in (tail.bias, tail.scale))
    by_axis = [Strides(0, 0, *strides) for strides in zip(c.strides, bias.strides, scale.strides, strict=True)]
    outers, y, x, n, k = _axes(node, shape, a, b, by_axis)
    found = Contraction(
        Tensors(a.tensor, b.tensor, c.tensor, bias.tensor or None, scale.tensor or None),
        Strides(a.origin, b.origin, 0, bias.origin, scale.origin),
        tuple(outers),
        y,
        x,
        n,
        k,
        output.dtype.bytes,
        Epilogue(tail.reach, tuple(tail.steps)),
    ).simplified()
    varies = [bool(axis.strides.bias or axis.strides.scale) for axis in (found.y, found.x, found.n)]
    if varies[0] or all(varies[1:]):
        raise CannotRunError("its bias or scale varies along more than the channels")
    if found.y.taps * found.x.taps > MAX_COUNT:
        raise CannotRunError(f"its filter has over {MAX_COUNT} taps")
    return found


def contraction_of(region: Region, shape: Shape) -> Contraction:
    """Raises `CannotRunError`."""
    return _recognised(region, tuple(sorted(shape.items())))


def refusal(layer: Layer) -> str | None:
    region = layer.source.region
    scalars = {tensor.name: declared(tensor) for tensor in region.signature.inputs if not tensor.shape}
    if len(scalars) > _MAX_SCALARS:
        return f"it has over {_MAX_SCALARS} scalar inputs"
    try:
        for shape in (*layer.shapes, largest_shape(region.signature.dims)):
            epilogue = contraction_of(region, shape).epilogue
            for corner in product(*scalars.values()):
                epilogue.setting(dict(zip(scalars, corner, strict=True)))
    except CannotRunError as error:
        return str(error)
    return None
