# The search experiment's region. one_pass and split are the compiler's choices, and the others the kernel's.
name: add-layernorm-gelu
workload:
  dims: {rows: 4096, width: 4096}
  inputs:
    x: bf16[rows, width]
    residual: bf16[rows, width]
    weight: bf16[width]
  compute: |
    h = x + residual
    c = h - mean(h, axis=-1, keepdims=True)
    y = gelu(c * rsqrt(mean(c * c, axis=-1, keepdims=True) + 1e-5) * weight)
  outputs: {y: bf16}
target: cuda
search: random
budget: {evaluations: 1000, time: 30 min}
space:
  fusion: full
  split: [1, 8]
  threads: [128, 256, 512]
  vector: [4, 8]
  rows: [1, 8]
  cluster: [1, 4]
  unroll: [1, 4]
  streaming: false
  prefetch: false
