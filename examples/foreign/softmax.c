#include <math.h>

enum { COLUMNS = 1000 };

void softmax(const float *x, float *y, char *scratch, long long rows) {
#pragma omp parallel for num_threads(THREADS)
    for (long long row = 0; row < rows; ++row) {
        const float *in = x + row * COLUMNS;
        float *out = y + row * COLUMNS, peak = -INFINITY, sums[LANES] = {0}, total = 0;
        for (int col = 0; col < COLUMNS; ++col) peak = in[col] > peak ? in[col] : peak;
        // Several short sums round less often than one long one.
        for (int col = 0; col < COLUMNS; ++col) sums[col % LANES] += out[col] = expf(in[col] - peak);
        for (int lane = 0; lane < LANES; ++lane) total += sums[lane];
        for (int col = 0; col < COLUMNS; ++col) out[col] /= total;
    }
}
