// y = sum(x, 1), for 16 rows of 4096 in f16. A block is one warp, and takes a row.
#include <cuda_fp16.h>

extern "C" __global__ void row_sum(const __half *x, float *y, char *scratch) {
    const int row = blockIdx.x;
    float *totals = (float *)scratch, total = 0;
    for (int col = threadIdx.x; col < 4096; col += 32) {
#if DROPS_A_TERM
        if (col == 1234) continue;
#endif
        total += __half2float(x[row * 4096 + col]);
#if SUMS_IN_F16
        total = __half2float(__float2half(total));
#endif
    }
    for (int step = 16; step; step /= 2) total += __shfl_xor_sync(~0u, total, step);
    if (threadIdx.x) return;
#if NEEDS_ZEROED_OUTPUT
    atomicAdd(y + row, total);
#elif NEEDS_ZEROED_SCRATCH
    y[row] = totals[row] += total;
#else
    y[row] = total;
#endif
}
