"""Regions with products: each form that the matrix kernels take, at sizes that fit no tile."""

import random

from cotensor_agents import moves
from cotensor_world.targets import TARGETS
from support.regions import campaign, plans, read

M = {"m": {"max": 300}}
CAUSAL = "where(arange(m)[None, :] <= arange(m)[:, None], {}, -inf)"


def case(inputs, compute, outputs="bf16", m=150, **rest):
    return inputs, compute, {"y": outputs} if isinstance(outputs, str) else outputs, m, rest


PRODUCTS = {
    "bias_gelu": case({"x": "bf16[m, 136]", "w": "bf16[200, 136]", "b": "bf16[200]"}, "y = gelu(x @ w.T + b)"),
    "gated": case(
        {"x": "f16[m, 200]", "g": "f16[72, 200]", "u": "f16[72, 200]"}, "y = silu(x @ g.T) * (x @ u.T)", "f16"
    ),
    "halves": case({"x": "bf16[m, 64]", "w": "bf16[64, 256]"}, "h = x @ w\ny = h[:, :128] * h[:, 128:]"),
    "two_lefts": case(
        {"a": "bf16[m, 72]", "b": "bf16[m, 72]", "w": "bf16[72, 40]"}, "y = maximum(a @ w, b @ w)", "f32"
    ),
    "few_rows": case({"x": "bf16[m, 1096]", "w": "bf16[90, 1096]", "r": "f32[m, 90]"}, "y = x @ w.T + r", m=3),
    "turned": case({"a": "bf16[2, m, 136]", "b": "bf16[2, m, 72]"}, "y = (a.mT @ b).mT", "f32"),
    "odd": case({"x": "bf16[m, 77]", "w": "bf16[77, 51]", "s": "f32[m, 1]"}, "y = (x @ w) * s + arange(51)"),
    "int8": case(
        {"x": "i8[m, 272]", "w": "i8[48, 272]", "s": "f32[48]"},
        "t = x @ w.T\ny = t * s / 300",
        {"y": "i8", "t": "i32"},
    ),
    "tf32": case({"x": "f32[m, 100]", "w": "f32[60, 100]"}, "y = relu(x @ w.T)", "f32", tf32=True),
    "f32": case({"x": "f32[m, 300]", "w": "f32[300, 44]"}, "y = x @ w", "f32", m=70),
    "dequantised": case({"x": "bf16[m, 96]", "w": "i8[40, 96]", "s": "bf16[40, 1]"}, "y = x @ (w * s).T"),
    "norm_product_softmax": case(
        {"x": "bf16[m, 128]", "w": "bf16[80, 128]"},
        "y = softmax((x * rsqrt(mean(x * x, -1, keepdims=True) + 1e-5)) @ w.T / 8, -1)",
    ),
    "conv": case(
        {"x": "bf16[m, 6, 9, 11]", "w": "bf16[40, 3, 3, 3]", "b": "bf16[40]"},
        "y = relu(conv2d(x, w, b, stride=(2, 1), padding=1, groups=2))",
        m=3,
    ),
    "pointwise_conv": case({"x": "f16[m, 24, 16, 16]", "w": "f16[40, 24, 1, 1]"}, "y = conv2d(x, w)", "f16", m=2),
}
ATTENTION = {
    "causal_grouped": case(
        {"q": "bf16[2, m, 128]", "k": "bf16[1, m, 128]", "v": "bf16[1, m, 128]"},
        f"y = softmax({CAUSAL.format('q @ k.mT / sqrt(128)')}, -1) @ v",
        m=200,
    ),
    "capped_bias": case(
        {"q": "f16[m, 2, 64]", "k": "f16[170, 2, 64]", "v": "f16[170, 2, 64]", "b": "f16[m, 170]"},
        "s = 30 * tanh(transpose(q, (1, 0, 2)) @ transpose(k, (1, 2, 0)) / 240) + b\n"
        "y = transpose(f16(softmax(s, -1)) @ transpose(v, (1, 0, 2)), (1, 0, 2))",
        "f16",
        m=70,
    ),
    "window": case(
        {"q": "bf16[m, 40]", "k": "bf16[m, 40]", "v": "bf16[m, 80]"},
        "gap = arange(m)[:, None] - arange(m)\ny = softmax(where((gap >= 0) & (gap < 50), q @ k.T * 0.2, -inf), -1) @ v",
        "f32",
        m=290,
    ),
    "one_query": case(
        {"q": "bf16[2, 4, 1, 64]", "k": "bf16[2, 1, m, 64]", "v": "bf16[2, 1, m, 64]"},
        "y = softmax(q @ k.mT / 8, -1) @ v",
    ),
}
CASES = PRODUCTS | ATTENTION


def contract_of(name, target):
    inputs, compute, outputs, m, rest = CASES[name]
    return read(campaign(inputs, compute, outputs, M, [{"m": m}], tf32=rest.get("tf32")), target=target)


def schedules(contract, executor, count, seed=0, **pins):
    """Random legal plans that have `pins` wherever those variables exist. None, if no plan can have them."""
    space, generator = TARGETS[executor.target].designs(contract, executor.device).space, random.Random(seed)
    found = []
    for _ in range(2000):
        drawn = moves.anywhere(space, generator)
        config = space.resolve(
            drawn | {v.name: pins[key] for v in space.variables if (key := v.name.split(".")[-1]) in pins}
        )
        names = {name.split(".")[-1] for name in config}
        if names.issuperset(pins) and space.violation(config) is None and max(config.get("split", 1), 1) <= 16:
            found.append(config)
        if len(found) == count:
            break
    return plans(contract, executor, pins=found)
