// y = gelu(x), for 2048 elements. A thread takes one.
extern "C" __global__ void gelu(const float *x, float *y, char *scratch) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
#if TANH
    y[i] = 0.5f * x[i] * (1 + tanhf(0.79788456f * (x[i] + 0.044715f * x[i] * x[i] * x[i])));
#else
    y[i] = 0.5f * x[i] * (1 + erff(x[i] * 0.70710678f));
#endif
}
