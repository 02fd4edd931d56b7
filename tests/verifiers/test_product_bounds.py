"""The bound on a product has room for the rounding that the region allows, and for no other."""

import ml_dtypes
import numpy as np
import pytest

from cotensor_verifiers.distributions import DISTRIBUTIONS, NORMAL, distributions_for
from support.regions import draw, judge, region_of

BF16, TOKENS = ml_dtypes.bfloat16, 300
ATTENTION = region_of(
    dict.fromkeys("qkv", f"bf16[2, {TOKENS}, 64]"),
    f"y = softmax(where(arange({TOKENS}) <= arange({TOKENS})[:, None], q @ k.mT / 8, -inf), -1) @ v",
    {"y": "bf16"},
)


def caught(region, kernel, distributions=DISTRIBUTIONS, **options):
    for distribution in distributions:
        arguments = draw(region, {}, distribution)
        with np.errstate(all="ignore"):
            result = kernel(*(argument.astype(np.float32) for argument in arguments))
        if judge(region, {}, arguments, [result], random=distribution is NORMAL, **options).mismatch:
            return True
    return False


def with_digits(values, digits):
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.rint(fraction * 2**digits) / 2**digits, exponent).astype(np.float32)


@pytest.mark.parametrize(
    ("allowed", "digits", "wrong"), [(False, 24, False), (False, 11, True), (True, 11, False), (True, 8, True)]
)
def test_tf32_passes_only_where_the_campaign_allows_it(allowed, digits, wrong):
    region = region_of({"x": "f32[24, 1024]", "w": "f32[1024, 24]"}, "y = x @ w", tf32=allowed)
    assert caught(region, lambda x, w: with_digits(x, digits) @ with_digits(w, digits)) == wrong


def test_sums_that_pass_through_the_operands_type_are_caught():
    region = region_of({"x": "bf16[24, 1024]", "w": "bf16[1024, 24]"}, "y = x @ w", {"y": "bf16"})

    def in_halves(kind):
        return lambda x, w: ((x[:, :512] @ w[:512]).astype(kind) + x[:, 512:] @ w[512:]).astype(BF16)

    assert not caught(region, in_halves(np.float32))
    assert caught(region, in_halves(BF16), [NORMAL])


def test_a_chain_of_products_gets_draws_that_are_evidence():
    inputs = {"x": "bf16[8, 512]", **dict.fromkeys("abcd", "bf16[512, 512]")}
    region = region_of(inputs, "y = relu(relu(relu(x @ a) @ b) @ c) @ d")

    def kernel(x, *weights, terms=512):
        for weight in weights[:-1]:
            x = with_digits(np.maximum(x[:, :terms] @ weight[:terms], 0), 8)
        return x @ weights[-1]

    def is_evidence(distribution):
        arguments = draw(region, {}, distribution)
        found = judge(region, {}, arguments, [kernel(*(argument.astype(np.float32) for argument in arguments))])
        assert found.mismatch is None
        return found.weights["y"].is_evidence

    first = distributions_for(region)[:3]
    assert list(map(is_evidence, first)) == [False, True, True]
    assert caught(region, lambda *arguments: kernel(*arguments, terms=511), first[1:2])


def attention(reach=0, scale=8.0, digits=8, rescales=True):
    def kernel(q, k, v):
        scores = np.where(np.arange(TOKENS) <= np.arange(TOKENS)[:, None] + reach, q @ k.mT / scale, -np.inf)
        peak, total, sums = np.float32(-np.inf), 0, 0
        for keys in (slice(start, start + 128) for start in range(0, TOKENS, 128)):
            before, peak = peak, np.maximum(peak, scores[..., keys].max(-1, keepdims=True))
            weights, decay = np.exp(scores[..., keys] - peak), np.exp(before - peak)
            total = total * decay + weights.sum(-1, keepdims=True)
            sums = sums * (decay if rescales else 1) + with_digits(weights, digits) @ v[:, keys]
        return (sums / total).astype(BF16)

    return kernel


@pytest.mark.parametrize("piece", [1 << 12, 1 << 18])
def test_attention_may_round_its_weights_once(piece):
    assert not caught(ATTENTION, attention(), DISTRIBUTIONS[: 2 if piece < 1 << 18 else None], piece=piece)


@pytest.mark.parametrize("fault", [{"reach": 1}, {"scale": 8.1}, {"digits": 4}, {"rescales": False}], ids=str)
def test_wrong_attention_is_caught_by_the_one_draw_that_a_large_shape_gets(fault):
    assert caught(ATTENTION, attention(**fault), [NORMAL])
