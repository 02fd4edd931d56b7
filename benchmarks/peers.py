"""The suite's regions, as a PyTorch user would write them.

`plain` spells out the arithmetic, for torch.compile to fuse. `eager` uses PyTorch's fused operator where it has one.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch.nn import functional

EPS = 1e-5


def rmsnorm(x, weight):
    wide = x.float()
    return (wide * torch.rsqrt((wide * wide).mean(-1, keepdim=True) + EPS) * weight.float()).to(x.dtype)


def fused_rmsnorm(x, weight):
    return functional.rms_norm(x, weight.shape, weight, EPS)


def add_rmsnorm(x, residual, weight, norm=rmsnorm):
    h = x + residual
    return norm(h, weight), h


def layernorm(x, weight, bias):
    return functional.layer_norm(x, weight.shape, weight, bias, EPS)


def rmsnorm_quant(x, weight, norm=rmsnorm):
    y = norm(x.float(), weight.float())
    scale = y.abs().amax(-1, keepdim=True) / 127
    return torch.round(y / scale).clamp(-128, 127).to(torch.int8), scale


def rmsnorm_backward(x, dy, weight):
    wide, gradient = x.float(), dy.float()
    r = torch.rsqrt((wide * wide).mean(-1, keepdim=True) + EPS)
    normed, g = wide * r, gradient * weight.float()
    return ((g - normed * (g * normed).mean(-1, keepdim=True)) * r).to(x.dtype), (gradient * normed).sum(0)


def softmax(x):
    return torch.softmax(x, -1)


def swiglu(x):
    gate, up = x.chunk(2, -1)
    return functional.silu(gate) * up


def rope(x, cos, sin):
    (a, b), c, s = x.chunk(2, -1), cos[:, None], sin[:, None]
    return torch.cat([a * c - b * s, b * c + a * s], -1)


def column_sum(x):
    return x.sum(0, dtype=torch.float32)


@dataclass(frozen=True)
class Peer:
    plain: Callable
    fused: dict = field(default_factory=dict)
    """Keywords that make `plain` use PyTorch's fused operators."""

    def eager(self, *arguments):
        return self.plain(*arguments, **self.fused)


def _rmsnorm(x, weight, norm=rmsnorm):
    return norm(x, weight)


PEERS = {
    "rmsnorm": Peer(_rmsnorm, {"norm": fused_rmsnorm}),
    "add_rmsnorm": Peer(add_rmsnorm, {"norm": fused_rmsnorm}),
    "layernorm": Peer(layernorm),
    "rmsnorm_quant": Peer(rmsnorm_quant, {"norm": fused_rmsnorm}),
    "rmsnorm_backward": Peer(rmsnorm_backward),
    "softmax_vocab": Peer(softmax),
    "swiglu": Peer(swiglu),
    "rope": Peer(rope),
    "column_sum": Peer(column_sum),
}
