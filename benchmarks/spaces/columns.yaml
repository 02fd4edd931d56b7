# What the experiment plants: the same name, tensors and variables, but the norm is down the columns.
name: add-layernorm-gelu
workload:
  dims: {rows: 4096, width: 4096}
  inputs:
    x: bf16[rows, width]
    residual: bf16[rows, width]
    weight: bf16[width]
  compute: |
    h = x + residual
    c = h - mean(h, axis=0, keepdims=True)
    y = gelu(c * rsqrt(mean(c * c, axis=0, keepdims=True) + 1e-5) * weight)
  outputs: {y: bf16}
target: cuda
search: guided
budget: {evaluations: 40, time: 30 min}
space:
  fusion: full
  split: [1, 8]
  threads: [128, 256, 512]
  vector: [4, 8]
  rows: [1, 8]
  cluster: [1, 4]
  unroll: [1, 4]
  streaming: false
