dims: {tokens: {min: 1, max: 65536}, features: 4096, hidden: 14336}
inputs:
  x: bf16[tokens, hidden]
  weight: bf16[features, hidden]
  residual: bf16[tokens, features]
compute: y = x @ weight.T + residual
outputs: {y: bf16}
shapes: [{tokens: 16}]
