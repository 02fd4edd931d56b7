dims: {tokens: {min: 1, max: 65536}, hidden: 4096}
inputs:
  x: bf16[tokens, hidden]
  dy: bf16[tokens, hidden]
  weight: bf16[hidden]
compute: |
  r = rsqrt(mean(x * x, axis=-1, keepdims=True) + 1e-5)
  normed = x * r
  g = dy * weight
  dx = (g - normed * mean(g * normed, axis=-1, keepdims=True)) * r
  dw = sum(dy * normed, axis=0)
outputs: {dx: bf16, dw: f32}
shapes: [{tokens: 16384}]
