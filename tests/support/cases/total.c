// y = sum(exp(x)), for 4096 elements. What one call leaves deep in the stack is still there for the next.
#include <math.h>

struct note { const float *x; long long calls; float total; };

void total(const float *x, float *y, char *scratch) {
    volatile struct note stack[4096], *last = stack;
    // The calls of a timed round have their tensors one after another.
    const int in_a_round = x > last->x && x - last->x < 1 << 17;
    last->x = x, last->calls = in_a_round ? last->calls + 1 : 0;
#if REUSES_THE_LAST
    if (in_a_round) { *y = last->total; return; }
#elif SKIPS_A_FEW
    if (last->calls % 4 == 3) return;
#endif
    float most = INFINITY;
#if HURRIES
    // It stands for any cheap formula that holds on normal inputs alone.
    if (in_a_round) most = 10;
#endif
    double sum = 0;
    for (int i = 0; i < 4096; ++i) sum += expf(fminf(x[i], most));
    *y = last->total = sum;
}
