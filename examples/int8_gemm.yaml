# A quantised linear layer for any batch up to 512: the fastest accelerator within an area, and its RTL as a function.
name: int8-gemm
workload:
  dims: {tokens: {min: 1, max: 512}}
  inputs:
    x: i8[tokens, 256]
    w: i8[256, 256]
    bias: {type: "i32[256]", min: -100000, max: 100000}
  compute: |
    sums = x @ w.T + bias
    y = relu((sums * 29 + 32768) >> 16)    # a scale of 29 / 65536, with ties rounded up
  outputs: {y: i8}
  shapes: [{tokens: 256}]
target: accelerator
objectives: [latency]
constraints: {area: 0.6 mm2}
technology: {node: 28 nm, clock: 500 MHz, memory_latency: 40}
budget: {evaluations: 2}
