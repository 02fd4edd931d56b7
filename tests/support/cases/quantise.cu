// s = max(abs(x)) / 127 and y = x / s in i8, for 16 rows of 256. A block is one warp, and takes a row.
constexpr int columns = 256;

extern "C" __global__ void quantise(const float *x, signed char *y, float *s, char *scratch) {
    x += blockIdx.x * columns, y += blockIdx.x * columns;
    float peak = 0;
    for (int col = threadIdx.x; col < columns; col += 32) peak = fmaxf(peak, fabsf(x[col]));
    for (int step = 16; step; step /= 2) peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, step));
    const float scale = peak / 127;
    if (threadIdx.x == 0) s[blockIdx.x] = scale;
    for (int col = threadIdx.x; col < columns; col += 32) {
        const float steps = peak ? x[col] / scale : 0;
#if TIES_AWAY
        y[col] = roundf(steps);
#elif TRUNCATES
        y[col] = steps;
#else
        y[col] = rintf(steps);
#endif
    }
}
