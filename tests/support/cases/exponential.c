// y = exp(x), for 2048 elements. Above 88.7 that is infinite.
#include <float.h>
#include <math.h>

void exponential(const float *x, float *y, char *scratch) {
    for (int i = 0; i < 2048; ++i) {
        y[i] = expf(x[i]);
#if FINITE
        y[i] = fminf(y[i], FLT_MAX);
#endif
    }
}
