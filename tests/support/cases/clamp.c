// y = maximum(x, 3), for m rows of 4096 in i8. There may be over 2^31 elements.
void clamp(const signed char *restrict x, signed char *restrict y, char *scratch, long long m) {
#pragma omp parallel for if (m > 1024)
    for (long long row = 0; row < m; ++row) {
#if NARROW_INDEX
        const long long first = row * 4096 & 0x7fffffff;
#else
        const long long first = row * 4096;
#endif
        for (int col = 0; col < 4096; ++col) y[first + col] = x[first + col] > 3 ? x[first + col] : 3;
    }
}
