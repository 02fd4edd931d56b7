dims: {tokens: {min: 1, max: 65536}, heads: 32, half: 64}
inputs:
  x: bf16[tokens, heads, 2 * half]
  cos: bf16[tokens, half]
  sin: bf16[tokens, half]
compute: |
  a, b = x[..., :half], x[..., half:]
  c, s = cos[:, None], sin[:, None]
  y = concatenate([a * c - b * s, b * c + a * s], axis=-1)
outputs: {y: bf16}
shapes: [{tokens: 16384}]
