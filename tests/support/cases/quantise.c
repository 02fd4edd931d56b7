// s = max(abs(x)) / 127 and y = x / s in i8, for 16 rows of 256.
#include <math.h>

enum { COLUMNS = 256 };

void quantise(const float *x, signed char *y, float *s, char *scratch) {
    for (int row = 0; row < 16; ++row, x += COLUMNS, y += COLUMNS) {
        float peak = 0;
        for (int col = 0; col < COLUMNS; ++col) peak = fmaxf(peak, fabsf(x[col]));
        s[row] = peak / 127;
        for (int col = 0; col < COLUMNS; ++col) {
            const float steps = peak ? x[col] / s[row] : 0;
#if TIES_AWAY
            y[col] = roundf(steps);
#elif TRUNCATES
            y[col] = steps;
#else
            y[col] = rintf(steps);
#endif
        }
    }
}
