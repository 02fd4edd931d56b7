# One int8 convolution, on arrays that build in seconds. It is the second campaign of cotensor demo.
name: demo-accelerator
workload:
  inputs:
    x: i8[1, 16, 14, 14]
    w: i8[32, 16, 3, 3]
    bias: {type: "i32[32]", min: -65536, max: 65536}
  compute: |
    sums = conv2d(x, w, bias, padding=1)
    y = relu((sums * 20 + 16384) >> 15)
  outputs: {y: i8}
target: accelerator
space: {rows: [4, 8], cols: [4, 8], scratchpad_kib: [4, 8, 16], accumulator_kib: [2, 4], bus_bits: [32, 64]}
budget: {evaluations: 2}
