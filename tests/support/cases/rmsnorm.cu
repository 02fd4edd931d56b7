// y = x * rsqrt(mean(x * x) + 1e-6), for 16 rows of 512 in bf16. A block is one warp, and takes a row.
#include <cuda_bf16.h>

constexpr int columns = 512;
#if WRONG_EPS
constexpr float eps = 1e-5f;
#else
constexpr float eps = 1e-6f;
#endif

extern "C" __global__ void rmsnorm(const __nv_bfloat16 *__restrict__ x, __nv_bfloat16 *__restrict__ y, char *scratch) {
    x += blockIdx.x * columns, y += blockIdx.x * columns;
    float squares = 0;
    for (int col = threadIdx.x; col < columns; col += 32) squares += __bfloat162float(x[col]) * __bfloat162float(x[col]);
    for (int step = 16; step; step /= 2) squares += __shfl_xor_sync(~0u, squares, step);
    const float scale = rsqrtf(squares / columns + eps);
    for (int col = threadIdx.x; col < columns; col += 32) y[col] = __float2bfloat16(__bfloat162float(x[col]) * scale);
}
