# Causal attention with four query heads to each key head, and soft-capped scores. It becomes one kernel on a GPU.
name: attention
workload:
  dims: {tokens: {min: 1, max: 16384}, key_heads: 8, group: 4, head: 128}
  inputs:
    q: bf16[key_heads, group, tokens, head]
    k: bf16[key_heads, 1, tokens, head]
    v: bf16[key_heads, 1, tokens, head]
  compute: |
    scores = 50 * tanh(q @ k.mT / sqrt(head) / 50)
    visible = arange(tokens)[:, None] >= arange(tokens)
    y = softmax(where(visible, scores, -inf), dim=-1) @ v
  outputs: {y: bf16}
  shapes: [{tokens: 2048}]
