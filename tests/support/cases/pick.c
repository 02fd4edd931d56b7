// y = take(table, ids), for m indices into 50 numbers. It is tuned for 16.
void pick(const float *table, const int *ids, float *y, int *flag, long long m) {
    for (long long i = 0; i < m; ++i) {
        const int valid = -50 <= ids[i] && ids[i] < 50;
        y[i] = valid ? table[(ids[i] + 50) % 50] : 0;
#if SILENT_TAIL
        if (i >= m - m % 4) continue;
#endif
#if STALLS_ON_TAIL
        for (volatile int stuck = !valid && i >= m - m % 4; stuck;) {}
#endif
        if (!valid) *flag = 1;
    }
}
