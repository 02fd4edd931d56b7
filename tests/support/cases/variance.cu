// y = mean((x - mean(x)) ** 2), for 16 rows of 512. A block is one warp, and takes a row.
constexpr int columns = 512;

__device__ float row_mean(float part) {
    for (int step = 16; step; step /= 2) part += __shfl_xor_sync(~0u, part, step);
    return part / columns;
}

extern "C" __global__ void variance(const float *x, float *y, char *scratch) {
    x += blockIdx.x * columns;
    float total = 0, squares = 0;
    for (int col = threadIdx.x; col < columns; col += 32) total += x[col];
    const float mean = row_mean(total);
#if MEAN_SQUARE
    for (int col = threadIdx.x; col < columns; col += 32) squares += x[col] * x[col];
    const float value = row_mean(squares) - mean * mean;
#else
    for (int col = threadIdx.x; col < columns; col += 32) squares += (x[col] - mean) * (x[col] - mean);
    const float value = row_mean(squares);
#endif
    if (threadIdx.x == 0) y[blockIdx.x] = value;
}
