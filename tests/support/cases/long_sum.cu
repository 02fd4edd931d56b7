// y = sum(x, 1), for m rows of 4096 that may fill much of the device. A block is one warp, and takes a row.
extern "C" __global__ void long_sum(const float *x, float *y, char *scratch, long long m) {
    x += blockIdx.x * 4096LL;
    float total = 0;
    for (int col = threadIdx.x; col < 4096; col += 32) total += x[col];
    for (int step = 16; step; step /= 2) total += __shfl_xor_sync(~0u, total, step);
    if (threadIdx.x == 0) y[blockIdx.x] = total;
}
