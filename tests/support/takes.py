"""Regions with takes, each with what NumPy makes of it."""

import numpy as np

from support.regions import campaign

DIMS = {"n": {"min": 1, "max": 70}, "v": {"min": 3, "max": 300}, "d": 64}
TUNED = {"n": 37, "v": 101}
_TABLE, _IDS = {"t": "bf16[v, d]"}, {"i": "i64[n]"}


def _norm(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)


def _logsumexp(z):
    return np.log(np.exp(z - z.max(-1, keepdims=True)).sum(-1)) + z.max(-1)


CASES = {
    "embedding": (_TABLE | _IDS, "y = take(t, i, axis=0)", lambda t, i: t[i]),
    "embedding and norm": (
        _TABLE | _IDS,
        "x = take(t, i, 0)\ny = x * rsqrt(mean(x * x, -1, keepdims=True) + 1e-6)",
        lambda t, i: _norm(t[i]),
    ),
    "rows off the vector": ({"t": "f16[d, v]", "i": "i32[n]"}, "y = take(t, i - 1000, 0)", lambda t, i: t[i - 1000]),
    "cross-entropy": (
        {"z": "bf16[n, v]", "i": "i32[n]"},
        "m = max(z, -1, keepdims=True)\n"
        "y = log(sum(exp(z - m), -1)) + m[:, 0] - take(reshape(z, [-1]), arange(n) * v + i)",
        lambda z, i: _logsumexp(z) - z.take(np.arange(len(z)) * z.shape[1] + i),
    ),
    "each element": ({"t": "f32[v]", "i": "i32[n, 5]"}, "y = t.take(i + 400)", lambda t, i: t[i + 400]),
    "columns, summed down": (
        {"t": "f32[d, v]", "i": "i8[n]"},
        "y = sum(take(t, i, axis=-1), 0)",
        lambda t, i: t[:, i].sum(0),
    ),
    "bags": (_TABLE | {"i": "i32[n, 3]"}, "y = sum(take(t, i, 0), 1)", lambda t, i: t[i].sum(1)),
    "computed": (
        _TABLE | _IDS,
        "y = take(concatenate([t - mean(t, -1, keepdims=True), arange(v)[:, None] + t[::-1]]), i, 0)",
        lambda t, i: np.concatenate([t - t.mean(-1, keepdims=True), np.arange(len(t))[:, None] + t[::-1]])[i],
    ),
    "nested": (
        _TABLE | {"p": "i32[9]"} | _IDS,
        "y = take(t, take(p, i), 0) + take(take(t, p, 0), i, 0)",
        lambda t, p, i: 2 * t[p[i]],
    ),
    "sliced": (_TABLE | _IDS, "y = take(t, i, 0)[0]", lambda t, i: t[i][0]),
    "scalar": (
        _TABLE | {"w": "f32[n]", "k": "i32"},
        "y = take(t, k, 0) * w[:, None]",
        lambda t, w, k: t[k] * w[:, None],
    ),
    "argmax": (_TABLE | {"z": "f32[n, v]"}, "y = take(t, argmax(z, -1), 0)", lambda t, z: t[z.argmax(-1)]),
    "from reals": (
        {"t": "f32[v]", "x": "f32[n]"},
        "y = take(t, i32(x * 64))",
        lambda t, x: t[np.rint(x * 64).astype(int)],
    ),
    "products": (
        _TABLE | {"w": "bf16[d, d]"} | _IDS,
        "y = take(t, i, 0) @ w + take(t @ w, i, 0)",
        lambda t, w, i: 2 * t[i] @ w,
    ),
    "attention": (
        _TABLE | {"b": "f32[2 * n]"} | _IDS,
        "x = take(t, i, 0)\ny = softmax(x @ x.T / 64 + take(b, arange(n)[:, None] - arange(n)), -1) @ x",
        lambda t, b, i: (
            np.exp((s := t[i] @ t[i].T / 64 + b[np.subtract.outer(*[np.arange(len(i))] * 2)]) - _logsumexp(s)[:, None])
            @ t[i]
        ),
    ),
}


def text_of(name, **rest):
    inputs, compute, _ = CASES[name]
    return campaign(inputs, compute, dims=DIMS, shapes=[TUNED], **rest)
