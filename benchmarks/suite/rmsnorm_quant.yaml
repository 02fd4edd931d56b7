dims: {tokens: {min: 1, max: 65536}, hidden: 4096}
inputs:
  x: bf16[tokens, hidden]
  weight: bf16[hidden]
compute: |
  y = x * rsqrt(mean(x * x, axis=-1, keepdims=True) + 1e-5) * weight
  scale = max(abs(y), axis=-1, keepdims=True) / 127
  q = y / scale
outputs: {q: i8, scale: f32}
shapes: [{tokens: 16384}]
