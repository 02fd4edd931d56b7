// y is the same memory as x.
extern "C" __global__ void difference(const float *x, float *y, char *scratch, long long m) {
    x += blockIdx.x * 100, y += blockIdx.x * 100;
#if READS_LATE
    for (int i = 0; i < 100; ++i) y[i] = 3 * x[i] - x[0];
#else
    const float first = x[0];
    for (int i = 0; i < 100; ++i) y[i] = 3 * x[i] - first;
#endif
#if RUNS_ON
    if (blockIdx.x == m - 1) y[100] = 1;
#endif
}
