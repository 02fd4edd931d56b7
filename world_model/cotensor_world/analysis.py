"""Facts about a region that hold however it is compiled."""

import math
from collections import defaultdict
from itertools import combinations

from cotensor_world.contract import Contract
from cotensor_world.device import Device
from cotensor_world.indices import can_be_valid
from cotensor_world.quantities import Quantity, format_amount
from cotensor_world.region import REDUCTIONS, VIEWS, Node, Op, Region, ordered, unviewed
from cotensor_world.sizes import Shape
from cotensor_world.updates import written_parts
from cotensor_world.values import digest


def multiply_accumulates(region: Region, shape: Shape) -> int:
    """A convolution's products with its padding count too."""
    return sum(node.elements.at(shape) * node.terms.at(shape) for node in region.nodes)


def useful_operations(region: Region, shape: Shape) -> int:
    """Two for each multiply-accumulate. In a region with none, one for each element that an operator takes in."""
    idle = VIEWS | {Op.CAST, Op.TAKE}
    elementwise = (node.args[0].elements.at(shape) for node in region.nodes if node.args and node.op not in idle)
    return 2 * multiply_accumulates(region, shape) or sum(elementwise)


def compulsory_bytes(region: Region, shape: Shape, *, masked: bool = True) -> int:
    """Each output once, but for slices that stay in place, and each input element that an output needs once.

    With `masked` false, what is only read under a `where` is left out, since a kernel might skip it, and all
    the indices of a take may be the same, and an output in place that may leave elements as they were counts for
    nothing. Otherwise the indices differ as far as they can.
    """
    outputs = zip(region.signature.outputs, region.results, strict=True)
    parts = [(tensor, part.node) for tensor, result in outputs for part in written_parts(result, tensor.into)]
    written = [(tensor, node) for tensor, node in parts if masked or not _may_stay(node, tensor.into)]
    share: dict[Node, float] = defaultdict(float, {node: 1.0 for _, node in written})
    whole_slices: dict[Node, list[Node]] = defaultdict(list)
    total = float(sum(node.elements.at(shape) * tensor.dtype.bytes for tensor, node in written))
    for node in reversed(region.nodes):
        count = node.elements.at(shape)
        slices = whole_slices[node]
        if not any(_overlap(a, b, shape) for a, b in combinations(slices, 2)):
            share[node] = max(share[node], sum(part.elements.at(shape) for part in slices) / count)
        needed = share[node] * count
        if node.op is Op.INPUT and node.shape:
            total += needed * node.dtype.bytes
        if node.op is Op.SLICE and share[node] == 1:
            whole_slices[node.args[0]].append(node)
        for position, arg in enumerate(node.args[:1] if node.op is Op.WHERE and not masked else node.args):
            size = arg.elements.at(shape)
            reached = {Op.SLICE: needed / size, Op.CONCATENATE: 1 - (count - needed) / size}.get(node.op, share[node])
            if node.op is Op.CONV2D and position == 0:
                reached *= _share_read(node, 0, shape) * _share_read(node, 1, shape)
            if node.op is Op.TAKE and position == 0:
                reached = min(needed / size, reached * (_distinct(node, shape) if masked else 1) / node.size.at(shape))
            share[arg] = max(share[arg], reached)
    return round(total)


def _may_stay(result: Node, into: str | None) -> bool:
    """Whether it only chooses or moves values on some way from the input that it is written over."""

    def choices(node: Node) -> tuple[Node, ...]:
        keeps = node.op in VIEWS | {Op.CAST, Op.MAXIMUM, Op.MINIMUM}
        return node.args[1:] if node.op is Op.WHERE else node.args if keeps else ()

    return any(node.name == into for node in ordered([result], choices))


def _distinct(take: Node, shape: Shape) -> int:
    """The most places along its axis that a take can read."""
    indices = take.args[1]
    return min(unviewed(indices).elements.at(shape), indices.limits[1] - indices.limits[0] + 1, take.size.at(shape))


def _share_read(node: Node, axis: int, shape: Shape) -> float:
    """The share of its input's rows (axis 0) or columns (axis 1) that some window of a convolution reads."""
    assert node.convolution is not None
    length, taps, outputs = (tensor.shape[2 + axis].at(shape) for tensor in (*node.args, node))
    stride, dilation = node.convolution.stride[axis], node.convolution.dilation[axis]
    # Taps that are `period` apart read the same lattice of positions, `shift` outputs further on.
    period, shift = (step // math.gcd(stride, dilation) for step in (stride, dilation))
    read = 0
    for tap in range(min(taps, period)):
        first, repeats = tap * dilation - node.convolution.padding[axis][0], len(range(tap, taps, period))
        runs, run = (1, outputs + (repeats - 1) * shift) if shift <= outputs else (repeats, outputs)
        for start in range(first, first + runs * shift * stride, shift * stride):
            read += len(range(start if start >= 0 else start % stride, min(start + run * stride, length), stride))
    return read / length


def structure(region: Region) -> str:
    """Equal for regions that differ only in names, sizes, constants and types."""
    forms: dict[Node, str] = {}
    inputs = [node for node in region.nodes if node.op is Op.INPUT]
    for node in region.nodes:
        if node.op in (Op.CAST, Op.BROADCAST):
            forms[node] = forms[node.args[0]]
        elif node.op in (Op.CONSTANT, Op.SIZE):
            forms[node] = "number"
        else:
            operands = inputs.index(node) if node.op is Op.INPUT else [forms[arg] for arg in node.args]
            forms[node] = digest(f"{node.op}:{len(node.shape)}:{node.axes}:{operands}")
    return digest(" ".join(sorted(forms[node] for node in region.results)))[:32]


def impossible(time: Quantity, region: Region, shape: Shape, device: Device) -> str | None:
    """Why a time taken with cold caches cannot be true, if it cannot."""
    least = compulsory_bytes(region, shape, masked=False) / device.peak_bandwidth
    if time.value >= least:
        return None
    return f"faulty measurement: {time} is below the device's physical limit of {format_amount(least, 's')}"


def _overlap(first: Node, second: Node, shape: Shape) -> bool:
    def covered(node: Node, axis: int) -> range:
        start, step = node.windows[axis].start.at(shape), node.windows[axis].step
        return range(start, start + node.shape[axis].at(shape) * step, step)[:: 1 if step > 0 else -1]

    def meet(a: range, b: range) -> bool:
        return a[0] <= b[-1] and b[0] <= a[-1] and not (a.step == b.step and (a[0] - b[0]) % a.step)

    return all(meet(covered(first, axis), covered(second, axis)) for axis in range(len(first.shape)))


def warnings_for(contract: Contract) -> list[str]:
    unsafe = [
        f"no inputs were found that keep {take.label} in range{f' at {task.label}' * bool(task.shape)}"
        for task in contract.tasks
        for take in task.region.takes
        if not can_be_valid(task.region.signature, [take], task.shape)
    ]
    return [*contract.notes, *unsafe] + [
        f"output '{name}' does not depend on the input{f' at {task.label}' * bool(task.shape)}"
        for task in contract.tasks
        for name in constant_outputs(task.region, task.shape)
    ]


def constant_outputs(region: Region, shape: Shape) -> list[str]:
    """The outputs that depend on no input at `shape`, such as `x - mean(x)` over an axis of extent 1."""
    same: dict[Node, Node] = {}  # an earlier node with equal elements
    number: dict[Node, float] = {}
    live: set[Node] = set()
    for node in region.nodes:
        args = [same.get(arg, arg) for arg in node.args]
        keeps_order = node.op in REDUCTIONS or node.op in (Op.RESHAPE, Op.BROADCAST)
        trivial = keeps_order and node.elements.at(shape) == args[0].elements.at(shape)
        if node.op in (Op.CONSTANT, Op.SIZE):
            number[node] = node.value if node.op is Op.CONSTANT else node.size.at(shape)
        elif (
            (node.op in VIEWS or (node.op is Op.CAST and node.dtype.is_float)) and len(args) == 1 and args[0] in number
        ):
            number[node] = number[args[0]]
        elif (
            (trivial and node.op is Op.ARGMAX)
            or (node.op is Op.SUB and args[0] is args[1])
            or (node.op is Op.MUL and any(number.get(arg) == 0 for arg in args))
        ):
            number[node] = 0
        elif trivial or (node.op in (Op.DIV, Op.MUL) and number.get(args[1]) == 1):
            same[node] = args[0]
        if node not in number and (node.op is Op.INPUT or live.intersection(node.args)):
            live.add(node)
    results = zip(region.signature.outputs, region.results, strict=True)
    return [tensor.name for tensor, node in results if node not in live]
