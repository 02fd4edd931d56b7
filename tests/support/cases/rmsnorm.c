// y = x * rsqrt(mean(x * x) + 1e-6), for 16 rows of 512 in bf16.
#include <math.h>
#include <stdint.h>
#include <string.h>

enum { COLUMNS = 512 };
#if WRONG_EPS
static const float eps = 1e-5f;
#else
static const float eps = 1e-6f;
#endif

static float widened(uint16_t half) {
    const uint32_t bits = (uint32_t)half << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint16_t narrowed(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

void rmsnorm(const uint16_t *restrict x, uint16_t *restrict y, char *scratch) {
    for (int row = 0; row < 16; ++row, x += COLUMNS, y += COLUMNS) {
        double squares = 0;
        for (int col = 0; col < COLUMNS; ++col) squares += widened(x[col]) * widened(x[col]);
        const float scale = 1 / sqrtf(squares / COLUMNS + eps);
        for (int col = 0; col < COLUMNS; ++col) y[col] = narrowed(widened(x[col]) * scale);
    }
}
