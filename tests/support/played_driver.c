/* Stands in for libcuda where there is no GPU. It runs nothing, and prints each launch and each tensor map. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char *blocks[32];
static int block_count;

#define FINE(name) int name(void) { return 0; }
FINE(cuInit) FINE(cuDeviceGet) FINE(cuDevicePrimaryCtxRetain) FINE(cuCtxSetCurrent) FINE(cuStreamCreate)
FINE(cuStreamSynchronize) FINE(cuModuleUnload) FINE(cuFuncSetAttribute)

int cuMemAlloc_v2(void **address, size_t bytes) { return !(*address = blocks[block_count++] = malloc(bytes)); }
int cuMemcpyHtoD_v2(void *to, void *from, size_t bytes) { return !memcpy(to, from, bytes); }
int cuMemcpyDtoH_v2(void *to, void *from, size_t bytes) { return !memcpy(to, from, bytes); }
int cuModuleLoadData(const void **module, const void *content) { return !(*module = content); }
int cuModuleGetFunction(const char **entry, void *module, const char *name) { return !module || !(*entry = name); }

int cuTensorMapEncodeTiled(void *map, int type, unsigned rank, char *address, const uint64_t *extents,
                           const uint64_t *strides, const uint32_t *box, const uint32_t *steps, int weave, int swizzle) {
    int within = -1;
    for (int i = 0; i < block_count; i++)
        if (blocks[i] <= address && (within < 0 || blocks[i] > blocks[within])) within = i;
    printf("map %d %td %d %d", within, address - blocks[within], type, swizzle);
    printf(" %lu %lu %lu %lu %lu %u %u\n", extents[0], extents[1], extents[2], strides[0], strides[1], box[0], box[1]);
    return (uintptr_t)map % 64 || rank != 3 || steps[0] != 1 || weave;
}

int cuLaunchKernel(const char *entry, unsigned x, unsigned y, unsigned z, unsigned across, unsigned down, unsigned deep,
                   unsigned shared, void *stream, void **arguments) {
    (void)stream;
    printf("launch %s %u %u %u %u %u %u %u\n", entry, x, y, z, across, down, deep, shared);
    return *(char **)arguments[0] != blocks[0];
}
