dims: {tokens: {min: 1, max: 65536}, features: 4096, hidden: 14336}
inputs:
  x: bf16[tokens, hidden]
  weight: i8[features, hidden]
  scale: bf16[features]
compute: y = (x @ weight.T) * scale
outputs: {y: bf16}
shapes: [{tokens: 16}]
