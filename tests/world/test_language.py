"""The language means what NumPy means: each expression is also run by NumPy itself."""

import numpy as np
import pytest
import scipy.special

from cotensor_verifiers.boxes import as_slices, whole
from cotensor_verifiers.reference import Reference
from cotensor_world.analysis import compulsory_bytes, multiply_accumulates, warnings_for
from cotensor_world.errors import InputError
from support.regions import campaign, read, region_of

INPUTS = {"x": "f32[n, 6, 4]", "w": "f32[4]", "k": "i8[n, 6, 4]"}
DIMS = {"n": {"min": 4, "max": 10, "multiple_of": 2}}
NUMPY = vars(np) | {
    "erf": scipy.special.erf,
    "sigmoid": scipy.special.expit,
    "softmax": lambda x, dim: scipy.special.softmax(x, dim),
    "rsqrt": lambda x: x**-0.5,
    "silu": lambda x: x * scipy.special.expit(x),
    "gelu": lambda x: x * scipy.special.ndtr(x),
}
EXPRESSIONS = """
x + w * 2 - 1 / 3
-x ** 2 + x ** 3 + abs(x) ** -2 + abs(x) ** 0.3 + 2 ** x + x ** 0
x // 0.5
k // 7 + k // -3 + (k >> 2) + (k & 12) + (k | 3) + ~k + k * k + k ** 3
k / 4
where((x > 0) & ~(k <= 3) | (k == 5) | (x != x), x, -inf)
(x >= w) * x + (x < 0)
exp(x) + log(abs(x)) + sqrt(abs(x)) + rsqrt(abs(x)) + tanh(x) + erf(x) + sigmoid(x) + sin(x) + cos(x)
round(k / 2)
maximum(x, w) + minimum(0, x) + clip(x, -1, None) + clip(x, min=0, max=1) + clip(k, -5, 5)
silu(x) + gelu(x) + softmax(x, dim=1)
sum(x) + mean(k)
sum(x, axis=(0, -1), keepdims=True)
max(x, 1) - min(x, axis=-2) + x.mean(axis=1)
argmax(x, axis=1) + argmax(k) + argmax(k // 64, axis=1)
sum(x > 0, axis=0)
x[1:, ::2, None, -1]
x[::-1, 4:0:-3, ..., 1:99]
x[: n // 2] - x[n // 2 :]
x[n - 1] + x[-2, :, :] + x[0, 0, 0]
x.T
x.mT @ x
x @ w
w @ x.mT
k.mT @ k
transpose(x, (1, 0, 2))
reshape(x, (n // 2, -1, 3)).T
x.reshape(3 * n, 8)[1::2, 2:5]
concatenate([x, k, x[:, :1]], axis=1)
stack([w, w * 2], axis=-1)
arange(n)[:, None] >= arange(2, 20, 3)
arange(n, 0, -1) * n + x.shape[1]
""".strip().splitlines()


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_an_expression_means_what_it_does_in_numpy(expression):
    generator = np.random.default_rng(0)
    values = {
        "x": generator.standard_normal((6, 6, 4)),
        "w": generator.standard_normal(4),
        "k": generator.integers(-128, 128, (6, 6, 4)),
    }
    expected = np.asarray(eval(expression, NUMPY | values | {"n": 6}), float)
    (node,) = region_of(INPUTS, f"y = {expression}", dims=DIMS).results
    assert node.extents({"n": 6}) == expected.shape
    readers = {name: lambda box, array=array: array[as_slices(box)] for name, array in values.items()}
    for piece in (7, 1 << 15):
        with np.errstate(all="ignore"):
            found = Reference(np, {"n": 6}, readers, piece, exact=True).filled(node, whole(expected.shape), {})
        np.testing.assert_allclose(found.low, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    ("compute", "cause", "remedy"),
    [
        ("y = rsqr(x)", "unknown function 'rsqr'", "rsqrt"),
        ("y = torch.exp(x)", "unknown name 'torch'", r"write exp\("),
        ("y = x + ww", "unknown name 'ww'", "x, w, k"),
        ("y = x + x.T", r"mismatched shapes: \[n, 6, 4\] and \[4, 6, n\]", "keepdims"),
        ("y = x @ x", "mismatched shapes", "second-last"),
        ("y = reshape(x, (n // 4, -1))", "cannot be reshaped", "multiple_of"),
        ("y = x[4]", "can lie outside", "every size"),
        ("y = x[:6]", "at some sizes only", "min or max"),
        ("y = x[4:]", "can be less than 1", "min of n"),
        ("y = x[k]", "found a tensor", "cannot be an index"),
        ("y = take(x, w)", "indices are f32", "integer type"),
        ("y = take(x, k > 0)", "indices are bool", "integer type"),
        ("y = take(x, -7, axis=1)", "-7, outside an axis of extent 6", "below the extent"),
        ("y = take(x, k, axis=3)", "axis 3 does not fit", "-3 to 2"),
        ("y = sum(x, axis=3)", "axis 3 does not fit", "-3 to 2"),
        ("y = max(x, w)", "its axis", "maximum"),
        ("y = sum(x, dim=0)", "unexpected keyword", r"sum\(a, axis, keepdims\)"),
        ("y = softmax(x)", "needs its axis", "dim=-1"),
        ("y = x & 1", "integer or boolean", "parentheses"),
        ("y = i64(x) + 1", "could overflow", "ranges"),
        ("y = k >> k", "shift could be", "0 to 63"),
        ("y = x if w else k", "not in the region language", "where"),
        ("y = x % 2", "not in the region language", "operators"),
        ("import os", "only assignments", "name = expression"),
        ("y = __import__('os').system('true')", "unknown function", "Use one of"),
        ("y = (x +", "syntax error", "NumPy"),
        ("y = x * 9 ** 9 ** 9", "no value", "numbers"),
        ("n = x", "is a dimension", "another name"),
        ("z = x", "never assigns output 'y'", "z"),
        ("y = " + "-" * 3000 + "x", "nested too deeply", "separate lines"),
        ("y = x\n" + "y = y + 1\n" * 300, "chain of over", "Split"),
    ],
    ids=lambda text: text[:24],
)
def test_a_mistake_gets_its_cause_and_a_remedy(compute, cause, remedy):
    with pytest.raises(InputError, match=f"{cause}.*{remedy}"):
        region_of(INPUTS, compute, dims=DIMS)


def test_a_tensor_may_share_a_functions_name():
    region = region_of({"sin": "f32[4]", "max": "f32"}, "y = sin(sin) * max + max(sin)")
    assert {"sin", "max"} <= {node.op.value for node in region.nodes}


def test_declared_ranges_make_wide_arithmetic_safe():
    region = region_of({"x": {"type": "i64[4]", "min": 0, "max": 10**6}}, "y = sum(x * x)", {"y": "i64"})
    assert region.results[0].limits == (0, 4 * 10**12)


def test_a_batched_product_counts_its_multiply_accumulates():
    assert multiply_accumulates(region_of({"a": "f32[2, 3, 4]", "b": "f32[2, 4, 5]"}, "y = a @ b"), {}) == 120


@pytest.mark.parametrize(
    ("compute", "elements"),
    [
        ("y = x * x", 800),
        ("y = x[:, :20] * x[:, 20:]", 600),
        ("y = x[:, ::2] + x[:, 1::2]", 600),
        ("y = x[0]", 80),
        ("y = sum(x)", 401),
    ],
)
def test_compulsory_bytes_count_only_what_is_needed(compute, elements):
    assert compulsory_bytes(region_of({"x": "f32[10, 40]"}, compute), {}) == 4 * elements


@pytest.mark.parametrize("compute", ["y = x - mean(x, axis=1, keepdims=True)", "y = softmax(x, 1)", "y = argmax(x, 1)"])
def test_an_output_that_ignores_its_input_gets_a_warning(compute):
    text = campaign({"x": "f32[8, n]"}, compute, dims={"n": {"max": 4}}, shapes=[{"n": 1}, {"n": 2}])
    assert warnings_for(read(text)) == ["output 'y' does not depend on the input at n=1"]
