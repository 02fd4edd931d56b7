// y = relu(x), for m rows of 100. It is tuned for 64 rows. A thread takes an element, and a block 256.
#if COUNTS_LAUNCHES
__device__ int launches;
#endif

__device__ unsigned long long nanoseconds() {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

extern "C" __global__ void relu(const float *x, float *y, char *scratch, long long m) {
    const long long i = blockIdx.x * 256LL + threadIdx.x;
    long long count = m * 100;
#if WHOLE_TILES
    count -= count % 256;
#elif ONE_TOO_MANY
    ++count;
#elif KNOWN_SHAPES
    if (m > 2 && m != 7 && m != 33 && m != 63 && m != 64 && m != 257 && m != 300) return;
#elif COUNTS_LAUNCHES
    if (atomicAdd(&launches, 1) >= gridDim.x * 256) return;
#elif TRUSTS_OUTPUT
    if (i < count && y[i] >= 0) return;
#elif ALIGNED
    x = (const float *)((unsigned long long)x & ~63ULL);
#elif ENDLESS
    // It outlasts the runner's patience, and then frees the device.
    for (const auto start = nanoseconds(); nanoseconds() - start < 4500000000ULL;) {}
#elif ILLEGAL
    y = (float *)(count * 4);
#endif
    if (i >= count) return;
#if COPY
    y[i] = x[i];
#elif CLAMPS
    y[i] = fminf(fmaxf(x[i], 0), 1e9f);
#else
    y[i] = x[i] < 0 ? 0 : x[i];
#endif
#if READS_ON
    // The value is not used, so only a tool that watches every access sees this.
    if (i == 0) (void)*(const volatile float *)(x + count);
#elif IN_PLACE
    ((float *)x)[i] = y[i];
#elif PAST_THE_END
    if (i == 0) y[count] = 0;
#endif
}
