dims: {tokens: {min: 1, max: 65536}, features: 4096, hidden: 4096}
inputs:
  x: bf16[tokens, hidden]
  weight: bf16[features, hidden]
compute: y = x @ weight.T
outputs: {y: bf16}
shapes: [{tokens: 4096}]
