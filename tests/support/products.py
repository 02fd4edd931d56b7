"""Regions with products: each form that the matrix kernels take, at sizes that fit no tile."""

import random
from concurrent.futures import ThreadPoolExecutor

from cotensor_agents import moves
from cotensor_tools.runtime.gpu import import_cupy
from cotensor_world.targets import TARGETS
from support.executors import EXECUTORS
from support.regions import campaign, draw, plans, read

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
    "dequantised": case({"x": "bf16[m, 96]", "w": "i8[40, 96]", "s": "bf16[96]"}, "y = x @ (w * s).T"),
    "i8_weights": case(
        {"x": "bf16[m, 1104]", "w": "i8[90, 1104]", "s": "f32[90]"}, "y = (x @ bf16(w).T) * s / 99", m=3
    ),
    "turned_i8_weights": case(
        {"x": "f16[m, 200]", "g": "i8[200, 272]", "u": "i8[200, 272]"}, "h = relu(x)\ny = h @ g - h @ u", "f32", m=20
    ),
    "f8_rows": case({"x": "f8e4m3[m, 208]", "w": "bf16[208, 72]"}, "y = x @ w"),
    "zero_points": case(
        {"x": "i8[m, 80]", "w": "i8[40, 80]", "s": "f32[m, 1]", "z": "i8[40, 1]"},
        "y = ((x + 3) * s) @ ((w - z) / 50).T",
        "f32",
    ),
    "norm_product_softmax": case(
        {"x": "bf16[m, 128]", "w": "bf16[80, 128]"},
        "y = softmax((x * rsqrt(mean(x * x, -1, keepdims=True) + 1e-5)) @ w.T / 8, -1)",
    ),
    "conv": case(
        {"x": "bf16[m, 6, 9, 11]", "w": "bf16[40, 3, 3, 3]", "b": "bf16[40]"},
        "y = relu(conv2d(x, w, b, stride=(2, 1), padding=1, groups=2))",
        m=3,
    ),
    "two_convs": case(
        {"x": "bf16[m, 16, 9, 11]", "w": "bf16[24, 8, 3, 2]", "v": "bf16[20, 24, 3, 3]"},
        "h = bf16(relu(conv2d(x, w, stride=(1, 2), padding=((2, 0), (1, 1)), dilation=2, groups=2)))\ny = conv2d(h, v)",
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
        "s = 30 * tanh(transpose(q, (1, 0, 2)) @ transpose(k, (1, 2, 0)) / 240)\n"
        "s = where(arange(170) > arange(m)[:, None] + 50, -inf, s) + b\n"
        "y = transpose(f16(softmax(s, -1)) @ transpose(v, (1, 0, 2)), (1, 0, 2))",
        "f16",
        m=70,
    ),
    "window": case(
        {"q": "bf16[m, 40]", "k": "bf16[m, 40]", "v": "bf16[m, 80]"},
        "gap = arange(m)[:, None] - arange(m)\n"
        "y = softmax(where((gap >= 0) & (abs(gap) < 50), (q * 0.2) @ k.T, -inf), -1) @ v",
        "f32",
        m=290,
    ),
    "one_query": case(
        {"q": "bf16[2, 4, 1, 64]", "k": "bf16[2, 1, m, 64]", "v": "bf16[2, 1, m, 64]"},
        "y = softmax(q @ k.mT / 8, -1) @ v",
    ),
}
CASES = PRODUCTS | ATTENTION


def hopper(case, **pins):
    return case, {"family": "hopper", **pins}


def portable(case, **pins):
    return case, {"family": "portable", **pins}


PINNED = [
    hopper("bias_gelu", tile_rows=128, overlap=True, cluster_shape="2x1", tile_cols=48),
    hopper("gated", tile_rows=192, overlap=False, cluster_shape="1x2"),
    hopper("halves", cluster_shape="2x1"),
    hopper("two_lefts", tile_rows=32),
    hopper("few_rows", tile_rows=16, split_k=3),
    hopper("turned", cluster_shape="1x2", tile_rows=64),
    hopper("odd", fusion="packed"),
    hopper("int8", fusion="full", tile_rows=64, overlap=True),
    hopper("zero_points", fusion="full"),
    hopper("tf32"),
    hopper("norm_product_softmax", fusion="full"),
    hopper("conv", fusion="packed"),
    hopper("pointwise_conv"),
    hopper("causal_grouped", fusion="full", tile_rows=128, overlap=True),
    hopper("capped_bias", fusion="full", tile_rows=64),
    hopper("window", fusion="full", tile_rows=192, overlap=True),
    hopper("one_query", fusion="full"),
    *(portable(case, fusion="full") for case in CASES if case not in ("few_rows", "f32")),
    portable("two_convs", fusion="channels_last"),
    portable("few_rows", split_k=4),
    portable("f32", split_k=2),
    portable("i8_weights", fusion="full", split_k=2),
    portable("turned_i8_weights", fusion="full", tile_cols=256),
]
"""Between them, every case and every choice of each family."""


def contract_of(name, target):
    inputs, compute, outputs, m, rest = CASES[name]
    return read(campaign(inputs, compute, outputs, M, [{"m": m}], **rest), target=target)


def schedules(contract, executor, count, seed=0, **pins):
    """Up to `count` random legal plans with `pins`, in each stage that has them. Row-wise stages are modest."""
    space, generator = TARGETS[executor.target].designs(contract, executor.device).space, random.Random(seed)
    pinned = {variable.name: pins[key] for variable in space.variables if (key := variable.name.split(".")[-1]) in pins}
    modest = {name: 1 for name in space.start if name.endswith(("split", "cluster"))}
    found = []
    for _ in range(5000):
        config = space.resolve(moves.anywhere(space, generator) | modest | pinned)
        if {name.split(".")[-1] for name in config}.issuperset(pins) and space.violation(config) is None:
            found.append(config)
        if len(found) == count:
            break
    return plans(contract, executor, pins=found)


if __name__ == "__main__":  # for compute-sanitizer
    gpu = EXECUTORS["gpu"]
    chosen = [schedules(contract_of(case, "cuda"), gpu, 1, **pins)[0] for case, pins in PINNED]
    with ThreadPoolExecutor() as pool:
        functions = list(pool.map(gpu.function, (plan for _, plan in chosen)))
    import_cupy().cuda.set_allocator(None)  # so that each array is an allocation of its own
    for (variant, plan), function in zip(chosen, functions, strict=True):
        function(*draw(plan.region, variant.tuned_for))
    print(f"ran {len(functions)} plans")
