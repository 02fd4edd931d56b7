# A language model's first step: a row of the table for each token, and then an RMS norm.
name: embedding
workload:
  dims: {tokens: {min: 1, max: 16384}, vocabulary: 32000, hidden: 2048}
  inputs:
    table: bf16[vocabulary, hidden]
    ids: i64[tokens]
    weight: bf16[hidden]
  compute: |
    x = take(table, ids, axis=0)
    y = x * rsqrt(mean(x * x, axis=-1, keepdims=True) + 1e-6) * weight
  outputs: {x: bf16, y: bf16}
  shapes: [{tokens: 8192}]
