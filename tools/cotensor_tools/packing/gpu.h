#include <cuda.h>

typedef CUmodule ct_module;
typedef CUfunction ct_entry;

static inline int ct_load(ct_module *module, const char *path, const void *content) {
    CUresult status = cuModuleLoadData(module, content);
    (void)path;
    return status == CUDA_ERROR_NO_BINARY_FOR_GPU ? COTENSOR_DEVICE : (int)status;
}

static inline void ct_unload(ct_module module) { cuModuleUnload(module); }

static inline int ct_find(ct_entry *entry, ct_module module, const char *name, int shared_bytes) {
    CUresult status = cuModuleGetFunction(entry, module, name);
    if (status) return (int)status;
    status = cuFuncSetAttribute(*entry, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes);
    return status == CUDA_ERROR_INVALID_VALUE ? COTENSOR_DEVICE : (int)status;
}

static inline int ct_clear_flag(void *scratch, CUstream stream) {
    return (int)cuMemsetD32Async((CUdeviceptr)(uintptr_t)scratch, 0, 1, stream);
}

/* Waits for the stream, unless a graph is capturing it. */
static inline int ct_read_flag(void *scratch, CUstream stream) {
    CUstreamCaptureStatus capture;
    int32_t flag = 0;
    CUresult status = cuStreamIsCapturing(stream, &capture);
    if (status || capture != CU_STREAM_CAPTURE_STATUS_NONE) return (int)status;
    if ((status = cuMemcpyDtoHAsync(&flag, (CUdeviceptr)(uintptr_t)scratch, sizeof flag, stream))) return (int)status;
    if ((status = cuStreamSynchronize(stream))) return (int)status;
    return flag ? COTENSOR_INDEX : COTENSOR_OK;
}

/* Room for a tensor map, wherever the compiler puts it. */
typedef struct {
    unsigned char bytes[2 * sizeof(CUtensorMap)];
} ct_room;

static inline CUtensorMap *ct_aligned(ct_room *room) {
    return (CUtensorMap *)(((uintptr_t)room + sizeof(CUtensorMap) - 1) / sizeof(CUtensorMap) * sizeof(CUtensorMap));
}

static inline int ct_map(ct_room *room, CUtensorMapDataType type, CUtensorMapSwizzle swizzle, const void *tensor,
                         long long start, long long elements, long long lines, long long planes, long long line_stride,
                         long long plane_stride, unsigned box_elements, unsigned box_lines) {
    const cuuint64_t extents[] = {(cuuint64_t)elements, (cuuint64_t)lines, (cuuint64_t)planes};
    const cuuint64_t strides[] = {(cuuint64_t)line_stride, (cuuint64_t)plane_stride};
    const cuuint32_t box[] = {box_elements, box_lines, 1}, steps[] = {1, 1, 1};
    return (int)cuTensorMapEncodeTiled(ct_aligned(room), type, 3, (void *)((uintptr_t)tensor + (uintptr_t)start), extents,
                                       strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                                       CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

static inline int ct_launch(ct_entry entry, long long x, long long y, long long z, unsigned across, unsigned down,
                            unsigned deep, unsigned shared_bytes, CUstream stream, void **arguments) {
    return (int)cuLaunchKernel(entry, (unsigned)x, (unsigned)y, (unsigned)z, across, down, deep, shared_bytes, stream,
                               arguments, NULL);
}

static inline int ct_fits(void) { return COTENSOR_OK; }
