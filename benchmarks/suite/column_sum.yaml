dims: {tokens: {min: 1, max: 65536}, hidden: 4096}
inputs:
  x: bf16[tokens, hidden]
compute: |
  y = sum(x, axis=0)
outputs: {y: f32}
shapes: [{tokens: 16384}]
