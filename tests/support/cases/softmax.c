// y = softmax(x, 1), for one row of 1024. Each of two threads takes half.
#include <math.h>

enum { COLUMNS = 1024, PARTS = 2, PART = COLUMNS / PARTS };

void softmax(const float *x, float *y, char *scratch) {
    float *sums = (float *)scratch, peak = x[0];
    for (int col = 1; col < COLUMNS; ++col) peak = fmaxf(peak, x[col]);
#if NO_MAXIMUM
    peak = 0;
#endif
#pragma omp parallel num_threads(PARTS)
    {
#pragma omp for nowait
        for (int part = 0; part < PARTS; ++part) {
            double sum = 0;
            for (int col = part * PART; col < (part + 1) * PART; ++col) sum += expf(x[col] - peak);
            sums[part] = sum;
        }
#if !NO_BARRIER
#pragma omp barrier
#endif
        const float total = sums[0] + sums[1];
#pragma omp for
        for (int col = 0; col < COLUMNS; ++col) {
            float value = expf(x[col] - peak) / total;
#if ZEROS
            value = 0;
#elif CONSTANT
            value = 1.0f / COLUMNS;
#elif ONE_NAN
            if (col == 777) value = NAN;
#elif ONE_UNWRITTEN
            if (col == 777) continue;
#endif
            y[col] = value;
        }
    }
}
