source: softmax.c
entry: softmax
parameters: {THREADS: [1, 2], LANES: [8, 40]}
