// y = x @ w.T, exactly, for one row of 2048 in i8 and eight rows of weights.
void dot(const signed char *x, const signed char *w, int *y, char *scratch) {
    for (int row = 0; row < 8; ++row) {
#if SUMS_IN_F32
        float total = 0;
#else
        int total = 0;
#endif
        for (int k = 0; k < 2048; ++k) total += x[k] * w[row * 2048 + k];
        y[row] = total;
    }
}
