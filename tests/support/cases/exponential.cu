// y = exp(x), for 2048 elements. Above 88.7 that is infinite.
extern "C" __global__ void exponential(const float *x, float *y, char *scratch) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] = expf(x[i]);
#if FINITE
    y[i] = fminf(y[i], 3.4028234e38f);
#endif
}
