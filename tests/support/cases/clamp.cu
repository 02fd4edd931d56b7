// y = maximum(x, 3), for m rows of 4096 in i8. There may be over 2^31 elements. A block takes a row.
extern "C" __global__ void clamp(const signed char *x, signed char *y, char *scratch, long long m) {
#if NARROW_INDEX
    const long long first = blockIdx.x * 4096LL & 0x7fffffff;
#else
    const long long first = blockIdx.x * 4096LL;
#endif
    for (int col = threadIdx.x; col < 4096; col += blockDim.x) y[first + col] = x[first + col] > 3 ? x[first + col] : 3;
}
