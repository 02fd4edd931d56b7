/* Calls a bundle's design once, on the files array0, array1, ..., and writes them back. The test defines the macros. */
#include "design.h"

#ifdef GPU
#define MUST(call) if ((call) != CUDA_SUCCESS) fprintf(stderr, "%s failed\n", #call), exit(1)

static CUstream stream;

static void begin(void) {
    CUdevice device;
    CUcontext context;
    MUST(cuInit(0));
    MUST(cuDeviceGet(&device, 0));
    MUST(cuDevicePrimaryCtxRetain(&context, device));
    MUST(cuCtxSetCurrent(context));
    MUST(cuStreamCreate(&stream, CU_STREAM_DEFAULT));
}

static void *placed(void *host, size_t bytes) {
    CUdeviceptr address;
    MUST(cuMemAlloc(&address, bytes));
    MUST(cuMemcpyHtoD(address, host, bytes));
    return (void *)(uintptr_t)address;
}

static void fetch(void *host, void *place, size_t bytes) {
    MUST(cuStreamSynchronize(stream));
    MUST(cuMemcpyDtoH(host, (CUdeviceptr)(uintptr_t)place, bytes));
}
#else
#define begin()
#define placed(host, bytes) (host)
#define fetch(host, place, bytes)
#endif

static FILE *array(int number, const char *mode) {
    char name[32];
    snprintf(name, sizeof name, "array%d", number);
    return fopen(name, mode);
}

int main(int count, char **arguments) {
    void *host[ARRAYS], *at[ARRAYS];
    size_t bytes[ARRAYS];
    begin();
    for (int i = 0; i < ARRAYS; i++) {
        FILE *file = array(i, "rb");
        fseek(file, 0, SEEK_END);
        host[i] = malloc(bytes[i] = (size_t)ftell(file));
        rewind(file);
        if (fread(host[i], 1, bytes[i], file) != bytes[i] || fclose(file)) return 1;
        at[i] = placed(host[i], bytes[i]);
    }
    long long needed = NEEDED;
    size_t room = needed > 0 ? (size_t)needed : 1;
    void *scratch = placed(memset(malloc(room), 0xff, room), room);

    NAME(design) design;
    int status = NAME(open)(&design, arguments[count - 1]);
    if (!status) status = CALL;
    for (int i = 0; i < ARRAYS; i++) {
        FILE *file = array(i, "wb");
        fetch(host[i], at[i], bytes[i]);
        if (fwrite(host[i], 1, bytes[i], file) != bytes[i] || fclose(file)) return 1;
    }
    NAME(close)(&design);
    printf("%d: %s\n", status, NAME(error)(status));
    return 0;
}
