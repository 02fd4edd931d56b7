// y = sum(x, 1), for 16 rows of 4096 in f16.
#include <cotensor.h>

void row_sum(const unsigned short *x, float *y, char *scratch) {
    float *totals = (float *)scratch;
    for (int row = 0; row < 16; ++row) {
        double total = 0;
        for (int col = 0; col < 4096; ++col) {
#if DROPS_A_TERM
            if (col == 1234) continue;
#endif
            total += ct_read_f16(x[row * 4096 + col]);
#if SUMS_IN_F16
            total = ct_round_f16(total);
#endif
        }
#if NEEDS_ZEROED_OUTPUT
        y[row] += total;
#elif NEEDS_ZEROED_SCRATCH
        y[row] = totals[row] += total;
#else
        y[row] = total;
#endif
    }
}
