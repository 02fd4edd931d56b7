dims: {tokens: {min: 1, max: 65536}, features: 14336, hidden: 4096}
inputs:
  x: bf16[tokens, hidden]
  gate: bf16[features, hidden]
  up: bf16[features, hidden]
compute: y = silu(x @ gate.T) * (x @ up.T)
outputs: {y: bf16}
shapes: [{tokens: 4096}]
