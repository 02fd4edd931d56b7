// For packing the operands of a product.

CT_FN char *ct_aligned(char *memory, int bytes) { return memory + (-(__UINTPTR_TYPE__)memory & (bytes - 1)); }

// Writes square[i][k] to to[k * pitch + i]. Four rounds of interleaving its halves turn a whole square.
static inline void ct_turn(float *restrict to, int pitch, float square[restrict 16][16], int count, int terms) {
    if (count < 16 || terms < 16) {
        for (int k = 0; k < terms; ++k)
            for (int i = 0; i < count; ++i) to[k * pitch + i] = square[i][k];
        return;
    }
    float other[256], *from = square[0], *into = other;
#pragma GCC unroll 4
    for (int round = 0; round < 4; ++round) {
#pragma omp simd
        for (int i = 0; i < 128; ++i) into[2 * i] = from[i], into[2 * i + 1] = from[128 + i];
        float *const written = into;
        into = from, from = written;
    }
    for (int k = 0; k < 16; ++k) __builtin_memcpy(to + k * pitch, from + 16 * k, 16 * sizeof *to);
}
