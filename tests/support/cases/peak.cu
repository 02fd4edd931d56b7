// y = max(x) and z = min(x), for 1001 elements, in one warp.
extern "C" __global__ void peak(const float *x, float *y, float *z, char *scratch) {
    float most = x[0], least = x[0];
#if FINITE_START
    most = fmaxf(most, -1e9f);
#endif
    for (int i = threadIdx.x; i < 1001; i += 32) most = fmaxf(most, x[i]), least = fminf(least, x[i]);
#if MAXIMUM_READS_ON
    most = fmaxf(most, x[1001]);
#elif MINIMUM_READS_ON
    least = fminf(least, x[1001]);
#endif
    for (int step = 16; step; step /= 2) {
        most = fmaxf(most, __shfl_xor_sync(~0u, most, step));
        least = fminf(least, __shfl_xor_sync(~0u, least, step));
    }
    if (threadIdx.x == 0) *y = most, *z = least;
}
