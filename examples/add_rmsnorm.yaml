# The residual add and RMS norm between the layers of a Llama-style model.
name: add-rmsnorm
workload:
  dims: {tokens: {min: 1, max: 65536}, hidden: 4096}
  inputs:
    x: bf16[tokens, hidden]
    residual: bf16[tokens, hidden]
    weight: bf16[hidden]
    eps: {type: f32, min: 1e-6, max: 1e-3}
  compute: |
    h = bf16(x + residual)
    y = h * rsqrt(mean(h * h, axis=-1, keepdims=True) + eps) * weight
  outputs: {y: bf16, h: bf16}
  shapes: [{tokens: 16384}, {tokens: 64}]
objectives: [latency]
constraints: {scratch: 64 MiB, deterministic: true}
budget: {evaluations: 40, time: 2 min}
