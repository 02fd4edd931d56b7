"""A decoder block of the Llama family, as it is usually written in plain PyTorch."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional


@dataclass(frozen=True)
class Sizes:
    """By default, those of Llama 3 8B."""

    hidden: int = 4096
    heads: int = 32
    kv_heads: int = 8
    intermediate: int = 14336

    @property
    def head(self):
        return self.hidden // self.heads


class RMSNorm(nn.Module):
    def __init__(self, width, eps=1e-5):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.ones(width)), eps

    def forward(self, x):
        wide = x.float()
        return self.weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + self.eps)).to(x.dtype)


def rotated(x, cos, sin):
    first, second = x.chunk(2, dim=-1)
    return x * cos + torch.cat([-second, first], dim=-1) * sin


def rotary_tables(positions, head, base=500_000.0):
    angles = positions[:, None] * base ** (-torch.arange(0, head, 2, device=positions.device) / head)
    angles = torch.cat([angles, angles], dim=-1)
    return angles.cos(), angles.sin()


class Attention(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.head = sizes.head
        self.q_proj = nn.Linear(sizes.hidden, sizes.heads * sizes.head, bias=False)
        self.k_proj = nn.Linear(sizes.hidden, sizes.kv_heads * sizes.head, bias=False)
        self.v_proj = nn.Linear(sizes.hidden, sizes.kv_heads * sizes.head, bias=False)
        self.o_proj = nn.Linear(sizes.heads * sizes.head, sizes.hidden, bias=False)

    def forward(self, x, cos, sin, past):
        batch, length, _ = x.shape
        q = self.q_proj(x).view(batch, length, -1, self.head).transpose(1, 2)
        k = self.k_proj(x).view(batch, length, -1, self.head).transpose(1, 2)
        v = self.v_proj(x).view(batch, length, -1, self.head).transpose(1, 2)
        q, k = rotated(q, cos, sin), rotated(k, cos, sin)
        if past is not None:
            k, v = torch.cat([past[0], k], dim=2), torch.cat([past[1], v], dim=2)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=past is None, enable_gqa=True)
        return self.o_proj(mixed.transpose(1, 2).reshape(batch, length, -1)), k, v


class FeedForward(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.gate_proj = nn.Linear(sizes.hidden, sizes.intermediate, bias=False)
        self.up_proj = nn.Linear(sizes.hidden, sizes.intermediate, bias=False)
        self.down_proj = nn.Linear(sizes.intermediate, sizes.hidden, bias=False)

    def forward(self, x):
        return self.down_proj(functional.silu(self.gate_proj(x)) * self.up_proj(x))


class Block(nn.Module):
    """It returns its result and the keys and values so far. With `past`, each sequence has one new token."""

    def __init__(self, sizes):
        super().__init__()
        self.input_norm, self.attention = RMSNorm(sizes.hidden), Attention(sizes)
        self.mlp_norm, self.mlp = RMSNorm(sizes.hidden), FeedForward(sizes)

    def forward(self, x, cos, sin, past=None):
        attended, k, v = self.attention(self.input_norm(x), cos, sin, past)
        x = x + attended
        return x + self.mlp(self.mlp_norm(x)), k, v
