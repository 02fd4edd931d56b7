dims: {tokens: {min: 1, max: 8192}, vocab: 128256}
inputs:
  x: bf16[tokens, vocab]
compute: |
  y = softmax(x, dim=-1)
outputs: {y: bf16}
shapes: [{tokens: 2048}]
