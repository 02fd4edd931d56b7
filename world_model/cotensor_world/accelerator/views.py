"""Follows views, so that an operand is read where it lies and never copied."""

from dataclasses import dataclass

from cotensor_world.accelerator.refusals import CannotRunError
from cotensor_world.dtypes import DType
from cotensor_world.region import Node, Op
from cotensor_world.sizes import Shape

Extents = tuple[int, ...]


@dataclass(frozen=True)
class Access:
    """Element `i` of a node is element `origin + sum(i * strides)` of a tensor. An axis of extent 1 has stride 0."""

    tensor: str
    origin: int
    strides: tuple[int, ...]

    @staticmethod
    def dense(tensor: str, extents: Extents) -> "Access":
        strides, stride = [], 1
        for extent in reversed(extents):
            strides.append(stride * (extent > 1))
            stride *= extent
        return Access(tensor, 0, tuple(reversed(strides)))

    def permuted(self, axes: tuple[int, ...]) -> "Access":
        return Access(self.tensor, self.origin, tuple(self.strides[axis] for axis in axes))

    def reshaped(self, old: Extents, new: Extents) -> "Access":
        pending = [(extent, stride) for extent, stride in zip(old, self.strides, strict=True) if extent > 1]
        strides, left, stride = [], 1, 0
        for extent in reversed(new):
            if extent > 1 and left == 1:
                left, stride = pending.pop()
            while left % extent:
                outer, outer_stride = pending.pop()
                if outer_stride != stride * left:
                    raise CannotRunError(f"a reshape of {self.tensor} would need a copy")
                left *= outer
            strides.append(stride * (extent > 1))
            left, stride = left // extent, stride * extent
        return Access(self.tensor, self.origin, tuple(reversed(strides)))

    def before(self, view: Node, shape: Shape) -> "Access":
        """From an access by a reshape's or a transpose's indices to one by its operand's."""
        if view.op is Op.RESHAPE:
            return self.reshaped(view.extents(shape), view.args[0].extents(shape))
        return self.permuted(tuple(view.axes.index(axis) for axis in range(len(view.axes))))


def source_of(node: Node) -> Node:
    """What is left of `node` without its views and the casts that only widen."""
    while node.op in (Op.BROADCAST, Op.RESHAPE, Op.TRANSPOSE, Op.SLICE) or (node.op is Op.CAST and widens(node)):
        node = node.args[0]
    return node


def widens(cast: Node) -> bool:
    (operand,) = cast.args
    if cast.dtype.is_float or operand.dtype.is_float:
        return cast.dtype is DType.F32
    return cast.limits == operand.limits


def access_of(node: Node, shape: Shape) -> Access:
    """For a node whose `source_of` is an input."""
    extents = node.extents(shape)
    if node.op is Op.INPUT:
        return Access.dense(node.name, extents)
    inner = access_of(node.args[0], shape)
    if node.op is Op.RESHAPE:
        return inner.reshaped(node.args[0].extents(shape), extents)
    if node.op is Op.TRANSPOSE:
        return inner.permuted(node.axes)
    if node.op is Op.SLICE:
        axes = list(zip(node.windows, inner.strides, extents, strict=True))
        origin = inner.origin + sum(window.start.at(shape) * stride for window, stride, _ in axes)
        return Access(inner.tensor, origin, tuple(window.step * stride * (n > 1) for window, stride, n in axes))
    return inner
