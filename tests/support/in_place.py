"""Regions with outputs in place, and a check that runs one truly aliased."""

from dataclasses import replace

import numpy as np

from cotensor_tools.runtime.arrays import HOST, NUMPY
from cotensor_world.region import Region
from support.regions import campaign, draw, judge, read

ADD_NORM = "h = bf16(x + r)\ny = h * rsqrt(mean(h * h, 1, keepdims=True) + 1e-6) * v"
_HALVES = "a, b = r[:, :64], r[:, 64:]\n"
DIRECT = {
    "add and norm": (ADD_NORM, {"h": "r", "y": None}),
    "add and norm over both": (ADD_NORM, {"h": "r", "y": "x"}),
    "update": ("r += tanh(x) * v", {"r": "r"}),
    "centre": ("y = r - mean(r)", {"y": "r"}),
    "softmax down": ("y = softmax(r, 0)", {"y": "r"}),
    "swap": ("a = r\nb = x", {"a": "x", "b": "r"}),
    "unread": ("y = x[::-1] * 2", {"y": "r"}),
    "another reads first": ("y = r * 2\ns = sum(r[::-1], 0)", {"y": "r", "s": None}),
    "tallied": ("y = softmax(r, 1)\ns = sum(y * r, 0)", {"y": "r", "s": None}),
    "rotation": (_HALVES + "y = concatenate([a * 0.6 - b * 0.8, b * 0.6 + a * 0.8], 1)", {"y": "r"}),
    "residual product": ("h = r + x @ w.T", {"h": "r"}),
    "product then norm": ("h = bf16(r + x @ w.T)\ny = h / max(abs(h), 1, keepdims=True)", {"h": "r", "y": None}),
}
DETOURED = {
    "reversed": ("y = r[::-1, ::-1] + r", {"y": "r"}),
    "transposed": ("y = w.T", {"y": "w"}),
    "shifted": ("y = concatenate([r[:, 1:], r[:, :1]], 1)", {"y": "r"}),
    "first column": ("y = r - r[:, :1]", {"y": "r"}),
    "product": ("y = r @ w", {"y": "r"}),
    "gathered": ("y = take(r, argmax(x, 0), 0)[:1] + r", {"y": "r"}),
    "running peak": ("y = maximum(u, max(x, 1))\nz = x / u[:, None]", {"y": "u", "z": None}),
    "old and new": ("h = bf16(r + x @ w.T)\ny = softmax(h, 1) + r", {"h": "r", "y": None}),
}
PARTIAL = {
    "in part": ("y = concatenate([r[:, :32] * 2, r[:, 32:]], 1)", {"y": "r"}),
    "one column": ("y = concatenate([r[:, :5], u[:, None] * 2, r[:, 6:]], 1)", {"y": "r"}),
    "a product in part": ("y = concatenate([r[:, :64], bf16(x @ w[:, :32]), r[:, 96:]], 1)", {"y": "r"}),
    "two blocks": (
        "top = w[:9]\ny = concatenate([concatenate([top[:, :3], -top[:, 3:]], 1), w[9:-1], v[None]])",
        {"y": "w"},
    ),
    "shifted in part": ("y = concatenate([r[:, :1], f16(r[:, :40] * 3), r[:, 41:]], 1)", {"y": "r"}),
}
CASES = DIRECT | DETOURED | PARTIAL
"""Each has its text, and the input that each output goes into."""


def text_of(case, width=128, aliased=True, **rest):
    compute, into = CASES[case]
    extents = {"x": "m, n", "r": "m, n", "w": "n, n", "v": "n", "u": "m"}
    inputs = {name: f"bf16[{shape}]" for name, shape in extents.items()}
    outputs = {name: {"type": "bf16", "into": given} if given and aliased else "bf16" for name, given in into.items()}
    return campaign(inputs, compute, outputs, {"m": {"max": 70}, "n": width}, [{"m": 37}], **rest)


def contract_of(case, target, width=128, aliased=True):
    return read(text_of(case, width, aliased), target=target)


def aliased(plan, region):
    """A plan that was made for separate outputs, as if it were for `region`."""
    return replace(plan, region=Region(region.signature, plan.region.results, plan.region.labels))


def mismatch(run, region, shape):
    old = draw(region, shape)
    given = dict(zip((tensor.name for tensor in region.signature.inputs), old, strict=True))
    for tensor in region.signature.inputs:
        if tensor.shape:
            (copy := NUMPY.empty(tensor.extents(shape), tensor.dtype, HOST))[...] = given[tensor.name]
            given[tensor.name] = copy
    results = run(*given.values())
    for tensor, result in zip(region.signature.outputs, results, strict=True):
        assert not tensor.into or np.shares_memory(result, given[tensor.into])
    return judge(region, shape, old, results).mismatch
