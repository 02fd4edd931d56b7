dims: {tokens: {min: 1, max: 262144}, hidden: 768}
inputs:
  x: bf16[tokens, hidden]
  weight: bf16[hidden]
  bias: bf16[hidden]
compute: |
  centred = x - mean(x, axis=-1, keepdims=True)
  y = centred * rsqrt(mean(centred * centred, axis=-1, keepdims=True) + 1e-5) * weight + bias
outputs: {y: bf16}
shapes: [{tokens: 65536}]
