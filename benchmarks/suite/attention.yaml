dims: {batch: {min: 1, max: 64}, tokens: {min: 1, max: 32768}, key_heads: 32, group: 1, head: 128}
inputs:
  q: bf16[batch, key_heads, group, tokens, head]
  k: bf16[batch, key_heads, 1, tokens, head]
  v: bf16[batch, key_heads, 1, tokens, head]
compute: |
  scores = q @ k.mT / sqrt(head)
  causal = arange(tokens)[None, :] <= arange(tokens)[:, None]
  y = softmax(where(causal, scores, -inf), -1) @ v
outputs: {y: bf16}
shapes: [{batch: 4, tokens: 4096}]
