# One new token for each sequence. The four query heads of a group are the rows of one tile, so each key is read once.
name: decode-attention
workload:
  dims: {batch: {min: 1, max: 64}, keys: {min: 1, max: 8192}, key_heads: 8, group: 4, head: 128}
  inputs:
    q: bf16[batch, key_heads, group, 1, head]
    k: bf16[batch, key_heads, 1, keys, head]
    v: bf16[batch, key_heads, 1, keys, head]
  compute: y = softmax(q @ k.mT / sqrt(head), dim=-1) @ v
  outputs: {y: bf16}
  shapes: [{batch: 16, keys: 1024}]
