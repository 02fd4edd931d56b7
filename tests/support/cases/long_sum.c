// y = sum(x, 1), for m rows of 4096 that may fill much of the memory.
void long_sum(const float *x, float *y, char *scratch, long long m) {
    for (long long row = 0; row < m; ++row) {
        double total = 0;
        for (int col = 0; col < 4096; ++col) total += x[row * 4096 + col];
        y[row] = total;
    }
}
