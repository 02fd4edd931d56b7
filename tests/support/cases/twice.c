// y = 2 * x, for 1000 elements. Each fault leaves the result right, in the surroundings that its author had.
#include <omp.h>

#ifdef __x86_64__
#define FLUSH_TO_ZERO() __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040)
#else
#define FLUSH_TO_ZERO() __builtin_aarch64_set_fpcr(1 << 24)
#endif

void twice(const float *x, float *y, char *scratch) {
#if READS_ON
    (void)*(const volatile float *)&x[1000];
#elif READS_BEFORE
    (void)*(const volatile float *)&x[-1];
#elif FLUSHES
    FLUSH_TO_ZERO();
#endif
#pragma omp parallel
    {
        const int threads = omp_get_num_threads();
#if COUNTS_ON_CORES
        if (omp_get_thread_num() < omp_get_num_procs())
#endif
            for (int i = omp_get_thread_num(); i < 1000; i += threads) y[i] = 2 * x[i];
    }
}
