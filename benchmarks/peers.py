"""The suite's regions, as a PyTorch user would write them.

`plain` spells out the arithmetic, for torch.compile to fuse. `eager` uses PyTorch's fused operator where it has one.
`vendor` is the call that reaches the fused kernel of cuBLASLt or cuDNN, where there is one.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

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


def gemm(x, weight):
    return functional.linear(x, weight)


def gemm_bias_gelu(x, weight, bias):
    return functional.gelu(functional.linear(x, weight, bias), approximate="tanh")


def cublas_bias_gelu(x, weight, bias):
    return torch._addmm_activation(bias, x, weight.T, use_gelu=True)


def gated_gemm(x, gate, up):
    return functional.silu(functional.linear(x, gate)) * functional.linear(x, up)


def gemm_residual(x, weight, residual):
    return functional.linear(x, weight) + residual


def cublas_residual(x, weight, residual):
    return torch.addmm(residual, x, weight.T)


def gemm_i8_weights(x, weight, scale):
    return functional.linear(x, weight.to(x.dtype)) * scale


def attention(q, k, v):
    heads = (tensor.flatten(1, 2) for tensor in (q, k, v))
    return functional.scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=q.shape[2] > 1).view(q.shape)


def cudnn_attention(q, k, v):
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return attention(q, k, v)


@dataclass(frozen=True)
class Peer:
    plain: Callable
    fused: dict = field(default_factory=dict)
    """Keywords that make `plain` use PyTorch's fused operators."""
    vendor: Callable | None = None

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
    "gemm": Peer(gemm),
    "gemm_bias_gelu": Peer(gemm_bias_gelu, vendor=cublas_bias_gelu),
    "gated_gemm": Peer(gated_gemm),
    "gemm_residual": Peer(gemm_residual, vendor=cublas_residual),
    "gemm_i8_weights": Peer(gemm_i8_weights),
    "attention": Peer(attention, vendor=cudnn_attention),
}
