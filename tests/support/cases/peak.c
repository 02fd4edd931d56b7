// y = max(x) and z = min(x), for 1001 elements.
#include <math.h>

void peak(const float *x, float *y, float *z, char *scratch) {
    float most = x[0], least = x[0];
#if FINITE_START
    most = fmaxf(most, -1e9f);
#endif
    for (int i = 1; i < 1001; ++i) most = fmaxf(most, x[i]), least = fminf(least, x[i]);
#if MAXIMUM_READS_ON
    most = fmaxf(most, x[1001]);
#elif MINIMUM_READS_ON
    least = fminf(least, x[1001]);
#endif
    *y = most, *z = least;
}
