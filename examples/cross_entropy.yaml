# Each token's cross-entropy loss, in one pass over its logits and with no log-softmax in memory.
name: cross-entropy
workload:
  dims: {tokens: {min: 1, max: 8192}, vocabulary: 32000}
  inputs:
    logits: bf16[tokens, vocabulary]
    labels: i64[tokens]
  compute: |
    peak = max(logits, axis=-1, keepdims=True)
    logsumexp = log(sum(exp(logits - peak), axis=-1)) + peak[:, 0]
    loss = logsumexp - take(logits, arange(tokens) * vocabulary + i32(labels))
  outputs: {loss: f32}
  shapes: [{tokens: 2048}]
