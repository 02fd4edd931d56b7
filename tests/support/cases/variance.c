// y = mean((x - mean(x)) ** 2), for 16 rows of 512.
enum { COLUMNS = 512 };

void variance(const float *x, float *y, char *scratch) {
    for (int row = 0; row < 16; ++row, x += COLUMNS) {
        double total = 0, squares = 0;
        for (int col = 0; col < COLUMNS; ++col) total += x[col];
        const float mean = total / COLUMNS;
#if MEAN_SQUARE
        for (int col = 0; col < COLUMNS; ++col) squares += x[col] * x[col];
        y[row] = (float)(squares / COLUMNS) - mean * mean;
#else
        for (int col = 0; col < COLUMNS; ++col) squares += (x[col] - mean) * (x[col] - mean);
        y[row] = squares / COLUMNS;
#endif
    }
}
