"""`conv2d` means what PyTorch means by it."""

import random

import numpy as np
import pytest

from cotensor_verifiers.boxes import as_slices, whole
from cotensor_verifiers.reference import Reference
from cotensor_world.analysis import compulsory_bytes, multiply_accumulates
from cotensor_world.errors import InputError
from support.regions import campaign, read


def region_of(*arguments, **keywords):
    return read(campaign(*arguments, **keywords)).workload[0].source.region


def evaluated(node, values, box, piece, shape=None):
    readers = {name: lambda box, array=array: array[as_slices(box)] for name, array in values.items()}
    return Reference(np, shape or {}, readers, piece).filled(node, box, {})


def by_torch(x, w, bias=None, padding=((0, 0), (0, 0)), **settings):
    torch = pytest.importorskip("torch")
    if not isinstance(padding, str):
        x, padding = np.pad(x, ((0, 0),) * (x.ndim - 2) + padding), 0
    tensors = [None if array is None else torch.tensor(array, dtype=torch.float64) for array in (x, w, bias)]
    return torch.nn.functional.conv2d(*tensors, padding=padding, **settings).numpy()


def random_layer(seed):
    pick = random.Random(seed).randint
    groups, taps, dilation = pick(1, 3), (pick(1, 4), pick(1, 4)), (pick(1, 3), pick(1, 3))
    padding = ((pick(0, 3), pick(0, 3)), (pick(0, 3), pick(0, 3)))
    lengths = [max((k - 1) * d + 1 - sum(p), 1) + pick(0, 9) for k, d, p in zip(taps, dilation, padding, strict=True)]
    depth = pick(1, 3)
    settings = {"stride": (pick(1, 4), pick(1, 4)), "padding": padding, "dilation": dilation, "groups": groups}
    call = f"conv2d(x, w, {', '.join(f'{key}={value}' for key, value in settings.items())})"
    return [pick(1, 2), depth * groups, *lengths], [pick(1, 3) * groups, depth, *taps], settings, call


def test_any_box_of_an_integer_convolution_is_exact(seed):
    image, filters, settings, call = random_layer(seed)
    generator, pick = np.random.default_rng(seed), random.Random(seed).randrange
    values = {"x": generator.integers(-128, 128, image), "w": generator.integers(-128, 128, filters)}
    expected = by_torch(**values, **settings)
    (node,) = region_of({"x": f"i8{image}", "w": f"i8{filters}"}, f"y = {call}", {"y": "i32"}).results
    assert node.extents({}) == expected.shape
    boxes = [tuple(range(pick(n), n, pick(1, 4)) for n in expected.shape) for _ in range(4)]
    for box in (whole(expected.shape), *boxes):
        for piece in (3, 1 << 15):
            found = evaluated(node, values, box, piece)
            assert found.low.dtype == np.int64
            for end in (found.low, found.high):
                np.testing.assert_array_equal(end, expected[as_slices(box)])


def test_the_work_and_the_traffic_of_a_convolution_are_counted(seed):
    image, filters, settings, call = random_layer(seed)
    region = region_of({"x": f"i8{image}", "w": f"i8{filters}"}, f"y = {call}", {"y": "i8"})
    outputs = region.results[0].extents({})
    rows, columns = (
        {
            i * settings["stride"][axis] + k * settings["dilation"][axis] - settings["padding"][axis][0]
            for i in range(outputs[2 + axis])
            for k in range(filters[2 + axis])
        }.intersection(range(image[2 + axis]))
        for axis in (0, 1)
    )
    inputs_read = image[0] * image[1] * len(rows) * len(columns)
    assert compulsory_bytes(region, {}) == inputs_read + np.prod(filters) + np.prod(outputs)
    assert multiply_accumulates(region, {}) == np.prod(outputs) * np.prod(filters[1:])


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("padding", ["same", "valid"])
def test_a_float_convolution_is_bounded_at_each_size_of_its_ranges(padding):
    inputs = {"x": "f32[4, h, v]", "w": "f32[6, 2, 4, 3]", "b": "f32[6]"}
    dims = {"h": {"min": 4, "max": 40}, "v": {"min": 5, "max": 40}}
    region = region_of(inputs, f"y = conv2d(x * 2, w, b, 1, '{padding}', (1, 2), 2)", dims=dims)
    for shape in ({"h": 4, "v": 5}, {"h": 11, "v": 8}):
        generator = np.random.default_rng(0)
        x, w, b = (generator.standard_normal(t.extents(shape), np.float32) for t in region.signature.inputs)
        expected = by_torch(x * 2, w, b, padding, dilation=(1, 2), groups=2)
        found = evaluated(
            region.results[0],
            {"x": x.astype(float), "w": w.astype(float), "b": b.astype(float)},
            whole(expected.shape),
            64,
            shape,
        )
        assert (found.low <= expected).all() and (expected <= found.high).all()
        assert (found.high - found.low).max() < 1e-3


@pytest.mark.parametrize(
    ("image", "filters", "stride", "outputs"),
    [("224, 224", "11, 11", 4, (54, 54)), ("4, 6", "3, 1", 1, (2, 6)), ("1, 3", "1, 1", 2, (1, 2))],
)
def test_output_sizes_round_down(image, filters, stride, outputs):
    inputs = {"x": f"i8[n, 1, {image}]", "w": f"i8[1, 1, {filters}]"}
    region = region_of(inputs, f"y = conv2d(x, w, stride={stride})", dims={"n": {"max": 4}})
    assert region.results[0].extents({"n": 3}) == (3, 1, *outputs)


def test_a_stride_skips_inputs():
    region = region_of({"x": "i8[1, 1, 3]", "w": "i8[1, 1, 1, 1]"}, "y = conv2d(x, w, stride=2)", {"y": "i8"})
    assert compulsory_bytes(region, {}) == 2 + 1 + 2


@pytest.mark.parametrize(("padding", "least"), [(0, 6), (1, 0)])
def test_padding_brings_zero_into_the_range_of_a_sum(padding, least):
    inputs = {"x": {"type": "i8[1, 2, 5, 5]", "min": 2, "max": 4}, "w": {"type": "i8[1, 2, 1, 1]", "min": 3, "max": 5}}
    assert region_of(inputs, f"y = conv2d(x, w, padding={padding})", {"y": "i32"}).results[0].limits == (least, 40)


@pytest.mark.parametrize(
    ("arguments", "cause", "remedy"),
    [
        ("x[0, 0], w", "mismatched shapes", "batch, channels"),
        ("x, w, groups=2", "has 4 channels, and its weight takes 8", "channels // groups"),
        ("x, w[:, :1], groups=4", "6 output channels do not divide into 4", "multiple of groups"),
        ("x, w, 2", "bias is", "stride=2"),
        ("x, w, stride=0", "stride is 0", "from 1"),
        ("x, w, stride=h", "stride is h", "fixed"),
        ("x, w, padding=-1", "padding is -1", "from 0"),
        ("x, w, padding=(1, 1, 1, 1)", "4 items", "pair"),
        ("x, w, padding='full'", "'full'", "'same'"),
        ("x, w, stride=2, padding='same'", "stride of 1", "top, bottom"),
        ("x, w, dilation=2", "can be larger than the input", "raise the min"),
        ("x, w, strides=2", "unexpected keyword", "input, weight, bias, stride"),
        ("i64(x) * 2**50, w", "could overflow", "ranges"),
    ],
)
def test_a_mistaken_convolution_gets_its_cause_and_a_remedy(arguments, cause, remedy):
    inputs = {"x": "i8[1, 4, h, 8]", "w": "i8[6, 4, 3, 3]"}
    with pytest.raises(InputError, match=f"{cause}.*{remedy}"):
        region_of(inputs, f"y = conv2d({arguments})", dims={"h": {"min": 3, "max": 9}})
