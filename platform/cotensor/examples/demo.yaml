# A layer norm and GELU, small enough for a laptop. It is the first campaign of cotensor demo.
name: demo-layernorm-gelu
workload:
  dims: {tokens: {min: 1, max: 8192}, hidden: 1024}
  inputs:
    x: f32[tokens, hidden]
    weight: f32[hidden]
    bias: f32[hidden]
  compute: |
    centred = x - mean(x, axis=-1, keepdims=True)
    variance = mean(centred * centred, axis=-1, keepdims=True)
    y = gelu(centred * rsqrt(variance + 1e-5) * weight + bias)
  outputs: {y: f32}
  shapes: [{tokens: 2048}]
budget: {evaluations: 24, time: 30 s}
