dims: {tokens: {min: 1, max: 32768}, inner: 14336}
inputs:
  x: bf16[tokens, 2 * inner]
compute: |
  y = silu(x[:, :inner]) * x[:, inner:]
outputs: {y: bf16}
shapes: [{tokens: 8192}]
