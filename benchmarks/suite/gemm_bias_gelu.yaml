dims: {tokens: {min: 1, max: 65536}, features: 3072, hidden: 768}
inputs:
  x: bf16[tokens, hidden]
  weight: bf16[features, hidden]
  bias: bf16[features]
compute: y = gelu(x @ weight.T + bias, approximate="tanh")
outputs: {y: bf16}
shapes: [{tokens: 16384}]
