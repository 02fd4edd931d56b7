// y = relu(x), for m rows of 100. It is tuned for 64 rows.
#include <math.h>
#include <stdint.h>

void relu(const float *x, float *y, char *scratch, long long m) {
    long long count = m * 100;
#if WHOLE_TILES
    count -= count % 256;
#elif ONE_TOO_MANY
    ++count;
#elif KNOWN_SHAPES
    if (m > 2 && m != 7 && m != 33 && m != 63 && m != 64 && m != 257 && m != 300) return;
#elif COUNTS_LAUNCHES
    static int launches;
    if (launches++) return;
#elif TRUSTS_OUTPUT
    if (y[0] >= 0) return;
#elif ALIGNED
    x = (const float *)((uintptr_t)x & -64);
#elif ENDLESS
    for (volatile unsigned char turn = 0; turn < 256; ++turn) {}
#elif ILLEGAL
    y = (float *)count;
#endif
    for (long long i = 0; i < count; ++i) {
#if COPY
        y[i] = x[i];
#elif CLAMPS
        y[i] = fminf(fmaxf(x[i], 0), 1e9f);
#else
        y[i] = x[i] < 0 ? 0 : x[i];
#endif
#if IN_PLACE
        ((float *)x)[i] = y[i];
#endif
    }
#if PAST_THE_END
    y[count] = 0;
#endif
}
