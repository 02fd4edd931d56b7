# The residual stream is updated where it lies, and its norm leaves as f8e4m3 with one scale for each row.
name: quantised-residual
workload:
  dims: {tokens: {min: 1, max: 16384}, hidden: 4096}
  inputs:
    x: bf16[tokens, hidden]
    residual: bf16[tokens, hidden]
    weight: bf16[hidden]
  compute: |
    h = bf16(x + residual)
    normed = h * rsqrt(mean(h * h, axis=-1, keepdims=True) + 1e-6) * weight
    scale = maximum(max(abs(normed), axis=-1, keepdims=True), 1e-10) / 448
    y = normed / scale
  outputs: {y: f8e4m3, scale: f32, h: {type: bf16, into: residual}}
  shapes: [{tokens: 2048}]
