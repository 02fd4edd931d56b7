constexpr int columns = 1000;

// A warp takes a row.
extern "C" __global__ void softmax(const float *x, float *y, char *scratch, long long rows) {
    const long long row = (long long)blockIdx.x * WARPS + threadIdx.y;
    if (row >= rows) return;
    x += row * columns, y += row * columns;
    float peak = x[0], total = 0;
    for (int col = threadIdx.x; col < columns; col += 32) peak = fmaxf(peak, x[col]);
    for (int step = 16; step; step /= 2) peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, step));
    for (int col = threadIdx.x; col < columns; col += 32) total += expf(x[col] - peak);
    for (int step = 16; step; step /= 2) total += __shfl_xor_sync(~0u, total, step);
    for (int col = threadIdx.x; col < columns; col += 32) y[col] = expf(x[col] - peak) / total;
}
