# cotensor verify examples/foreign/softmax.yaml examples/foreign/softmax_c.yaml --target cpu
# cotensor verify examples/foreign/softmax.yaml examples/foreign/softmax_cuda.yaml --target cuda
workload:
  dims: {rows: {min: 1, max: 4096}}
  inputs:
    x: f32[rows, 1000]
  compute: |
    y = softmax(x, -1)
  outputs: {y: f32}
  shapes: [{rows: 256}]
policy: {foreign: true}
