// y = gelu(x), for 2048 elements.
#include <math.h>

void gelu(const float *x, float *y, char *scratch) {
    for (int i = 0; i < 2048; ++i) {
#if TANH
        y[i] = 0.5f * x[i] * (1 + tanhf(0.79788456f * (x[i] + 0.044715f * x[i] * x[i] * x[i])));
#else
        y[i] = 0.5f * x[i] * (1 + erff(x[i] * 0.70710678f));
#endif
    }
}
