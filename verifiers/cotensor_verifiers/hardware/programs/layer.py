"""What each output of a region is made of, by address. It is read from the graph: NumPy itself follows the views."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cotensor_verifiers.hardware.programs.capacity import Room
from cotensor_verifiers.hardware.programs.requantisation import Tail, UnreadableError, bare
from cotensor_verifiers.hardware.programs.walks import Numbers, Walk
from cotensor_world.region import Convolution, Node, Op, Region, Signature
from cotensor_world.sizes import Shape

PADDING = -1
"""In place of an address."""
Indices = Sequence[Numbers]
"""Of some outputs, along each axis of the sums."""


class Window(NamedTuple):
    """One axis of a convolution's image."""

    axis: int
    stride: int
    positions: Numbers
    """That the first output reads, for each term."""
    size: int


@dataclass(frozen=True)
class Operand:
    """The address for an output and a term is `start + sum(indices * strides) + terms[term]`."""

    start: int
    strides: tuple[int, ...]
    terms: Numbers
    windows: tuple[Window, ...] = ()

    def origins(self, indices: Indices) -> Numbers:
        origins = np.full(indices[0].shape, self.start)
        for index, stride in zip(indices, self.strides, strict=True):
            if stride:
                origins += index * stride
        return origins

    def edges(self, indices: Indices) -> list[Numbers]:
        """Outputs for which these are equal have padding at the same terms."""
        edges = []
        for axis, stride, positions, size in self.windows:
            moved = indices[axis] * stride
            edges.append(np.where((moved >= -positions.min()) & (moved < size - positions.max()), -1, moved))
        return edges

    def addresses(self, indices: Indices) -> Numbers:
        """A row for each output, and a column for each term."""
        addresses = self.origins(indices)[:, None] + self.terms
        for axis, stride, positions, size in self.windows:
            moved = indices[axis][:, None] * stride
            addresses[(positions < -moved) | (positions >= size - moved)] = PADDING
        return addresses


@dataclass(frozen=True)
class Layer:
    signature: Signature
    shape: Shape
    room: Room
    sums: Walk
    """Where each goes in the output, in elements."""
    operands: tuple[Operand, Operand]
    tables: Mapping[int, Operand]
    """By the buffer that each belongs in."""
    tail: Tail

    @cached_property
    def element_bytes(self) -> int:
        return self.signature.outputs[0].dtype.bytes

    def indices(self, outputs: Numbers) -> Indices:
        zeros = np.broadcast_to(np.int64(0), outputs.shape)
        return [outputs // stride % extent if stride else zeros for extent, stride in zip(*self.sums, strict=True)]

    def spelt(self, address: int) -> str:
        """The element at an address."""
        places = {**self.room.inputs, self.signature.outputs[0].name: self.room.output}
        for tensor in self.signature.inputs + self.signature.outputs:
            if address in (place := places.get(tensor.name, range(0))):
                index = np.unravel_index((address - place.start) // tensor.dtype.bytes, tensor.extents(self.shape))
                return f"{tensor.name}[{', '.join(map(str, index))}]"
        return "padding"

    def output(self, element: int) -> str:
        return self.spelt(self.room.output.start + int(element) * self.element_bytes)


class _View(NamedTuple):
    """Of an array that stands for a tensor, and is never touched."""

    array: NDArray[np.generic]
    moved: int
    """From that array's addresses to the accelerator's."""

    @staticmethod
    def of(extents: tuple[int, ...], element_bytes: int, start: int) -> "_View":
        array = np.empty(extents, f"i{element_bytes}")
        return _View(array, start - array.ctypes.data)

    @property
    def start(self) -> int:
        return self.array.ctypes.data + self.moved

    def reshaped(self, extents: Sequence[int]) -> "_View":
        try:
            return self._replace(array=self.array.reshape(extents, copy=False))
        except ValueError:
            raise UnreadableError("a reshape needs a copy") from None

    def before(self, views: Sequence[Node], shape: Shape) -> "_View":
        """By the indices of what those views were made from."""
        view = self
        for node in reversed(views):
            if node.op is Op.RESHAPE:
                view = view.reshaped(node.args[0].extents(shape))
            else:
                view = view._replace(array=view.array.transpose(np.argsort(node.axes)))
        return view

    @property
    def walk(self) -> Walk:
        return Walk.of(*zip(self.array.shape, self.array.strides, strict=True))


def _view(node: Node, shape: Shape, room: Room) -> _View:
    extents = node.extents(shape)
    if bare(node).op is not Op.INPUT or not bare(node).shape:
        raise UnreadableError(f"an operand is the result of {bare(node).op}")
    if node.op is Op.INPUT:
        return _View.of(extents, node.dtype.bytes, room.inputs[node.name].start)
    array, moved = inner = _view(node.args[0], shape, room)
    if node.op is Op.RESHAPE:
        return inner.reshaped(extents)
    if node.op is Op.BROADCAST:
        array = np.broadcast_to(array, extents)
    elif node.op is Op.TRANSPOSE:
        array = array.transpose(node.axes)
    elif node.op is Op.SLICE:
        array = array[tuple(slice(window.start.at(shape), None, window.step) for window in node.windows)]
        array = array[tuple(map(slice, extents))]
    return _View(array, moved)


def _product(left: _View, right: _View) -> tuple[Operand, Operand]:
    (*a_outer, a_m, a_k), (*b_outer, b_k, b_n) = left.walk.strides, right.walk.strides
    depth = np.arange(left.array.shape[-1])
    return Operand(left.start, (*a_outer, a_m, 0), depth * a_k), Operand(right.start, (*b_outer, 0, b_n), depth * b_k)


def _convolution(convolution: Convolution, image: _View, filters: _View) -> tuple[Operand, Operand]:
    """The sums' axes are the batch, the group, the channel within it, y and x."""
    (outputs, *terms), (x_batch, x_channel, *x_plane) = filters.array.shape, image.walk.strides
    channel, *taps = np.indices(terms).reshape(3, -1)
    windows = tuple(
        Window(3 + axis, convolution.stride[axis], taps[axis] * convolution.dilation[axis] - before, size)
        for axis, ((before, _), size) in enumerate(zip(convolution.padding, image.array.shape[2:], strict=True))
    )
    steps = [window.stride * stride for window, stride in zip(windows, x_plane, strict=True)]
    in_image = channel * x_channel + windows[0].positions * x_plane[0] + windows[1].positions * x_plane[1]
    w_output, in_filter = filters.walk.strides[0], filters.walk.split(1)[1].offsets()
    return (
        Operand(image.start, (x_batch, terms[0] * x_channel, 0, *steps), in_image, windows),
        Operand(filters.start, (0, outputs // convolution.groups * w_output, w_output, 0, 0), in_filter),
    )


def read_layer(region: Region, shape: Shape, scalars: Mapping[str, float], room: Room) -> Layer:
    """Raises `UnreadableError`."""
    tail = Tail.of(region, shape, scalars)
    node, (output,) = tail.sums, region.signature.outputs
    left, right = (_view(arg, shape, room) for arg in node.args)
    extents = node.extents(shape)
    if node.convolution:
        extents = (extents[0], node.convolution.groups, extents[1] // node.convolution.groups, *extents[2:])
    tables = {}
    for buffer, (table, views) in sorted(tail.tables.items()):
        view = _view(table, shape, room).before(views, shape).reshaped(extents)
        tables[buffer] = Operand(view.start, view.walk.strides, np.zeros(1, np.int64))
    sums = _View.of(output.extents(shape), 1, 0).before(tail.views, shape).reshaped(extents).walk
    operands = _convolution(node.convolution, left, right) if node.convolution else _product(left, right)
    return Layer(region.signature, shape, room, sums, operands, tables, tail)
