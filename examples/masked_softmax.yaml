# Attention probabilities under a causal mask. Both the batch and the sequence length vary from call to call.
name: masked-softmax
workload:
  dims: {heads: {min: 1, max: 256}, seq: {min: 1, max: 4096}}
  inputs:
    scores: bf16[heads, seq, seq]
    scale: {type: f32, min: 0.01, max: 1}
  compute: |
    visible = arange(seq)[:, None] >= arange(seq)
    p = softmax(where(visible, scores * scale, -inf), dim=-1)
  outputs: {p: bf16}
  shapes: [{heads: 32, seq: 1024}]
