"""Operators that PyTorch has fused and gives no decomposition for, in terms of its others."""

from typing import Any

import torch
from torch.nn import functional


def _encoder_layer(x: Any, width: int, heads: int, *settings: Any) -> Any:
    """The fast path of `nn.TransformerEncoderLayer`."""
    packed, projection, (gelu, norm_first, eps), mask = settings[:2], settings[2:4], settings[4:7], settings[15:16]
    if mask and mask[0] is not None:
        return NotImplemented

    def attend(x: Any) -> Any:
        q, k, v = functional.linear(x, *packed).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        return functional.linear(
            functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2), *projection
        )

    def feed(x: Any) -> Any:
        hidden = functional.linear(x, *settings[11:13])
        return functional.linear(functional.gelu(hidden) if gelu else hidden.relu(), *settings[13:15])

    for step, (weight, bias) in ((attend, settings[7:9]), (feed, settings[9:11])):
        if norm_first:
            x = x + step(functional.layer_norm(x, (width,), weight, bias, eps))
        else:
            x = functional.layer_norm(x + step(x), (width,), weight, bias, eps)
    return x


DECOMPOSITIONS = {torch.ops.aten._transformer_encoder_layer_fwd.default: _encoder_layer}
