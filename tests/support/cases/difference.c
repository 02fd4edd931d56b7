// y is the same memory as x.
void difference(const float *x, float *y, char *scratch, long long m) {
    for (long long row = 0; row < m; ++row, x += 100, y += 100) {
#if READS_LATE
        for (int i = 0; i < 100; ++i) y[i] = 3 * x[i] - x[0];
#else
        const float first = x[0];
        for (int i = 0; i < 100; ++i) y[i] = 3 * x[i] - first;
#endif
    }
#if RUNS_ON
    y[0] = 1;
#endif
}
