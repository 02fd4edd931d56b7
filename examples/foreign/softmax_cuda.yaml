source: softmax.cu
entry: softmax
grid: (rows + WARPS - 1) // WARPS
block: [32, WARPS]
parameters: {WARPS: [1, 2, 4, 8]}
