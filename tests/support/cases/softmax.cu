// y = softmax(x, 1), for one row of 1024. One block has a thread for each column.
constexpr int columns = 1024, warps = columns / 32;

extern "C" __global__ void __launch_bounds__(columns) softmax(const float *x, float *y, char *scratch) {
    __shared__ float peaks[warps], sums[warps];
    const int col = threadIdx.x, lane = col % 32;
    float peak = x[col];
    for (int step = 16; step; step /= 2) peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, step));
    if (lane == 0) peaks[col / 32] = peak;
    __syncthreads();
    peak = peaks[lane];
    for (int step = 16; step; step /= 2) peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, step));
#if NO_MAXIMUM
    peak = 0;
#endif
    const float weight = expf(x[col] - peak);
    float total = weight;
    for (int step = 16; step; step /= 2) total += __shfl_xor_sync(~0u, total, step);
    if (lane == 0) sums[col / 32] = total;
#if !NO_BARRIER
    __syncthreads();
#endif
    total = sums[lane];
    for (int step = 16; step; step /= 2) total += __shfl_xor_sync(~0u, total, step);
    float value = weight / total;
#if ZEROS
    value = 0;
#elif CONSTANT
    value = 1.0f / columns;
#elif ONE_NAN
    if (col == 777) value = __int_as_float(0x7fc00000);
#elif ONE_UNWRITTEN
    if (col == 777) return;
#endif
    y[col] = value;
}
