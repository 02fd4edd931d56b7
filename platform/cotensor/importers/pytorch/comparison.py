"""Compares imported regions with the code that they came from, before anything is searched."""

import math
import os
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake

from cotensor.importers.pytorch.capture import Axes, device_of, extents_at, main_device
from cotensor.importers.pytorch.doubles import InDoubles, OutOfRangeError, cost, evaluate, widened
from cotensor.importers.pytorch.symbols import is_tensor
from cotensor_world.errors import CotensorError, InputError
from cotensor_world.imports import ImportCheck
from cotensor_world.network import Network
from cotensor_world.sizes import Ranges, Shape, describe_shape

TOLERANCE = 1e-8
_NOISE = 1e-6
"""Added to a tensor's typical size, so that what cancels to zero need not agree digit for digit."""
_OWN_TYPES = {2: 0.1, 4: 1e-3}
"""By the bytes of the narrowest real, how far the code's own result may be from the exact one, in the mean."""
_CHEAP, _AFFORDABLE = 1 << 27, 1 << 30
_LIVE_TENSORS = 10
Run = Callable[[Sequence[Any]], Sequence[Any]]
"""From a value for each of the wiring's inputs, to one for each of its outputs. It may change those that it gets."""


@dataclass(frozen=True)
class Subject:
    name: str
    network: Network
    examples: Sequence[Any]
    """For the wiring's inputs. A tensor may be without memory."""
    axes: Axes
    dims: Ranges
    shape: Shape
    """That of the examples."""
    original: Run
    graph: Run
    """The trace, in which whatever the code makes of its tensors' types is already settled."""
    kept: Collection[int] = ()
    """The inputs that always have their examples' values."""

    @property
    def device(self) -> Any:
        return main_device(self.examples)


def _has_values(value: Any) -> bool:
    return not is_tensor(value) or not (value.is_meta or is_fake(value))


def _drawn(example: Any, extents: Sequence[int], scale: float, generator: Any) -> Any:
    """Random, but within the example's range if that could matter: for integers, and for what is never negative."""
    known, dtype = _has_values(example), example.dtype
    if dtype.is_complex:
        return torch.complex(*(_drawn(example.real, extents, scale, generator) for _ in range(2)))
    sample = example.detach().flatten()[: 1 << 20].double() if known else None
    options = {"generator": generator, "device": generator.device}
    if not dtype.is_floating_point:
        low, high = (0, 1) if sample is None or dtype is torch.bool else (int(sample.min()), int(sample.max()))
        drawn = torch.randint(max(low, -(1 << 62)), min(high, 1 << 62) + 1, tuple(extents), **options)
    elif sample is None:
        spread = torch.randn(tuple(extents), **options) * scale / math.sqrt(math.prod(extents[1:]) ** 0.5)
        drawn = spread.abs() if len(extents) < 2 else spread
    elif float(sample.nan_to_num().min()) >= 0:
        drawn = torch.rand(tuple(extents), **options) * (float(sample.nan_to_num(0, 0, 0).max()) or 1) * scale
    else:
        drawn = torch.randn(tuple(extents), **options) * (float(sample.nan_to_num(0, 0, 0).abs().mean()) or 1) * scale
    return drawn.to(device_of(example), dtype)


def _draw(subject: Subject, shape: Shape, scale: float, generator: Any) -> list[Any]:
    values = []
    for number, (example, varying) in enumerate(zip(subject.examples, subject.axes, strict=True)):
        if number in subject.kept:
            values.append(example)
        elif is_tensor(example):
            values.append(_drawn(example, extents_at(example, varying, shape), scale, generator))
        else:
            values.append(example * 0.75 + 0.25 * (not example) if isinstance(example, float) else example // 2 + 1)
    return values


def _free_bytes(device: Any) -> int:
    if device.type == "cuda":
        return int(torch.cuda.mem_get_info(device)[0])
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2


def _shapes(subject: Subject) -> list[Shape]:
    """The examples' sizes, small and unequal ones, and the least. Each is also 1 alone, which no trace sees."""
    small = {
        name: min(known.max, max(known.min, 1) + (2 + 2 * number) * known.multiple_of)
        for number, (name, known) in enumerate(subject.dims.items())
    }
    ones = [small | {name: 1} for name, known in subject.dims.items() if known.min == 1]
    shapes = [subject.shape, small, *ones, {name: known.min for name, known in subject.dims.items()}]
    return [shape for number, shape in enumerate(shapes) if shape not in shapes[:number]]


def _trials(subject: Subject) -> Iterator[tuple[Shape, list[Any]]]:
    device, shapes = subject.device, _shapes(subject)
    generator, speed = torch.Generator(device).manual_seed(0), 1 if device.type == "cpu" else 256
    for shape in shapes:
        largest, work = cost(subject.network, shape)
        held = sum(
            math.prod(extents_at(value, own, shape))
            for value, own in zip(subject.examples, subject.axes, strict=True)
            if is_tensor(value)
        )
        fits = 8 * (_LIVE_TENSORS * largest + 3 * held) < _free_bytes(device)
        if not fits or (work > _AFFORDABLE * speed and shape is not shapes[-1]):
            continue
        given = shape is subject.shape and all(map(_has_values, subject.examples))
        if given:
            yield shape, [value.detach() if is_tensor(value) else value for value in subject.examples]
        for scale in (1.0, 1e-3) if work < _CHEAP * speed else (1.0,):
            yield shape, _draw(subject, shape, scale, generator)


def _error(found: Any, wanted: Any) -> float:
    """The greatest of any element. It is infinite for a NaN or an infinity that only one of them has."""
    if found.shape != wanted.shape:
        return math.inf
    found = found.to(wanted.device)
    if not wanted.is_floating_point():
        return 0.0 if bool((found == wanted).all()) else math.inf
    found, wanted = found.double(), wanted.double()
    sizes = wanted.flatten()[:: max(1, wanted.numel() >> 16) | 1].abs()
    sizes = sizes[sizes.isfinite() & (sizes > 0)]
    typical = _NOISE + (float(sizes.median()) if sizes.numel() else 0.0)
    errors = ((found - wanted).abs() / (wanted.abs() + typical)).nan_to_num(math.inf, math.inf)
    return float(errors.masked_fill((found == wanted) | (found.isnan() & wanted.isnan()), 0).max())


def _is_near(found: Any, own: Any, bound: float) -> bool:
    if found.shape != own.shape:
        return False
    found, own = (side.to(own.device).double().nan_to_num(0, 0, 0) for side in (found, own))
    return bool((found - own).abs().mean() <= bound * (own.abs().mean() + _NOISE))


def copies_of(values: Sequence[Any], convert: Callable[[Any], Any] = lambda value: value) -> list[Any]:
    return [convert(value.clone()) if is_tensor(value) else value for value in values]


def _exact_error(run: Run, values: Sequence[Any], found: Sequence[Any]) -> float:
    copies = copies_of(values, widened)
    with InDoubles():
        wanted = run(copies)
    return max(map(_error, found, wanted)) if len(wanted) == len(found) else math.inf


def _agreement(subject: Subject, values: Sequence[Any], found: Sequence[Any]) -> tuple[float, bool] | None:
    """The error, and whether the code itself ran in float64. None if the code refuses these inputs."""
    try:
        if (error := _exact_error(subject.original, values, found)) <= TOLERANCE:
            return error, True
    except CotensorError:
        raise
    except Exception:
        error = math.inf
    try:
        own = subject.original(copies_of(values))
    except Exception:
        return None
    narrowest = min(
        [value.element_size() for value in (*values, *own) if is_tensor(value) and value.is_floating_point()], default=4
    )
    if len(own) != len(found) or not all(
        _is_near(*pair, _OWN_TYPES[max(2, min(4, narrowest))]) for pair in zip(found, own, strict=True)
    ):
        return error, True
    try:
        return _exact_error(subject.graph, values, found), False
    except RuntimeError as failure:
        cause = f"{subject.name} cannot be run in float64: {str(failure).partition(chr(10))[0][:200].rstrip('.')}"
        raise InputError(cause, "Keep that operator outside the function") from failure


def compare(subject: Subject) -> ImportCheck:
    """Raises `InputError` if they differ. The caller's tensors and random state are left as they were."""
    network, device = subject.network, subject.device
    assert network.wiring is not None
    agreed: list[tuple[Shape, float, bool]] = []
    tried = 0
    forked = torch.random.fork_rng([device] if device.type == "cuda" else [])
    with forked, torch.no_grad(), warnings.catch_warnings(action="ignore"):
        for shape, values in _trials(subject):
            tried += 1
            try:
                outputs = evaluate(network, values, shape, device)
            except OutOfRangeError:
                continue
            found = [outputs[name] for name in network.wiring.outputs]
            if (result := _agreement(subject, values, found)) and result[0] > TOLERANCE:
                raise _mismatch(subject, shape, result[0])
            if result and not all(value.is_floating_point() and bool(value.isnan().all()) for value in found):
                agreed.append((shape, *result))
    if tried and not agreed:
        cause = f"{subject.name} fails, or gives only NaN, on every input that it was compared on"
        raise InputError(cause, "Give example inputs on which it works")
    return ImportCheck(
        original=subject.name,
        library=f"PyTorch {torch.__version__}",
        regions=tuple(dict.fromkeys(layer.source.id for layer in network.layers)),
        draws=len(agreed),
        shapes=tuple(map(dict, dict.fromkeys(tuple(shape.items()) for shape, _, _ in agreed))),
        float64=all(exact for _, _, exact in agreed),
        error=max((error for _, error, _ in agreed), default=0.0),
        tolerance=TOLERANCE,
    )


def _mismatch(subject: Subject, shape: Shape, error: float) -> InputError:
    where = f" at {describe_shape(shape)}" if shape else ""
    how = (
        f"by {error:.1e} of an element's size"
        if math.isfinite(error)
        else "in a shape, an integer, a NaN or an infinity"
    )
    return InputError(
        f"the imported regions differ from {subject.name}{where}, {how}",
        "See that it does the same on every call and at every size, and the same when it is traced",
        code="mismatch",
    )
