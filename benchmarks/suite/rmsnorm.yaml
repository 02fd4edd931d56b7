dims: {tokens: {min: 1, max: 65536}, hidden: 4096}
inputs:
  x: bf16[tokens, hidden]
  weight: bf16[hidden]
compute: |
  y = x * rsqrt(mean(x * x, axis=-1, keepdims=True) + 1e-5) * weight
outputs: {y: bf16}
shapes: [{tokens: 16384}]
