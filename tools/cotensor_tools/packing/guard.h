#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* What the functions return. A positive code is a CUresult. After -1 to -5, nothing has been written. */
#ifndef COTENSOR_OK
#define COTENSOR_OK 0
#define COTENSOR_SHAPE (-1)
#define COTENSOR_SCALAR (-2)
#define COTENSOR_POINTER (-3)
#define COTENSOR_OVERLAP (-4)
#define COTENSOR_SCRATCH (-5)
#define COTENSOR_INDEX (-6)
#define COTENSOR_FILE (-7)
#define COTENSOR_DEVICE (-8)
#define COTENSOR_CLOSED (-9)
#endif

static inline const char *ct_error(int code) {
    switch (code) {
    case COTENSOR_OK: return "no error";
    case COTENSOR_SHAPE: return "a dimension is outside what the design was admitted for";
    case COTENSOR_SCALAR: return "a scalar is outside its declared range";
    case COTENSOR_POINTER: return "a pointer is null, or not aligned to 16 bytes";
    case COTENSOR_OVERLAP: return "an output or the scratch overlaps another argument";
    case COTENSOR_SCRATCH: return "the scratch is too small";
    case COTENSOR_INDEX: return "an index of a take is out of range, so the outputs are wrong";
    case COTENSOR_FILE: return "a binary is missing from the folder, or is not the one that this header is for";
    case COTENSOR_DEVICE: return "the design cannot run on this device";
    case COTENSOR_CLOSED: return "the design is not open";
    default: return "the CUDA driver failed, with this CUresult";
    }
}

typedef struct {
    const void *start;
    long long bytes;
    int written;
} ct_span;

typedef struct {
    const char *name;
    size_t bytes;
    uint32_t crc;
} ct_file;

static inline long long ct_floor(long long numerator, long long divisor) {
    return numerator / divisor - (numerator % divisor < 0);
}

static inline long long ct_least(long long a, long long b) { return a < b ? a : b; }

static inline int ct_within(long long value, long long low, long long high, long long multiple) {
    return low <= value && value <= high && value % multiple == 0;
}

static inline double ct_distance(long long tuned, long long given) { return fabs(log((double)tuned / (double)given)); }

/* To the nearest number with so many bits of fraction, ties to even. */
static inline float ct_rounded(float value, int fraction, int least_exponent, double largest) {
    int exponent;
    if (!isfinite(value)) return value;
    frexp((double)value, &exponent);
    exponent = (exponent - 1 < least_exponent ? least_exponent : exponent - 1) - fraction;
    double near = ldexp(nearbyint(ldexp((double)value, -exponent)), exponent);
    return (float)(fabs(near) > largest ? copysign(HUGE_VAL, near) : near);
}

static inline int ct_check(const ct_span *spans, int count) {
    for (int i = 0; i < count; i++)
        if (spans[i].bytes && (!spans[i].start || (uintptr_t)spans[i].start % 16)) return COTENSOR_POINTER;
    for (int i = 0; i < count; i++)
        for (int j = 0; j < i; j++) {
            uintptr_t a = (uintptr_t)spans[i].start, b = (uintptr_t)spans[j].start;
            if (!(spans[i].written || spans[j].written) || !spans[i].bytes || !spans[j].bytes) continue;
            if (a < b + (uintptr_t)spans[j].bytes && b < a + (uintptr_t)spans[i].bytes) return COTENSOR_OVERLAP;
        }
    return COTENSOR_OK;
}

/* Its bytes, for the caller to free, or NULL. The CRC-32 finds a mix-up; only cotensor audit finds a forgery. */
static inline unsigned char *ct_read(const char *folder, const ct_file *file, char *path, size_t room) {
    FILE *stream = (size_t)snprintf(path, room, "%s/%s", folder, file->name) < room ? fopen(path, "rb") : NULL;
    if (!stream) return NULL;
    unsigned char *content = (unsigned char *)malloc(file->bytes + 1);
    size_t count = content ? fread(content, 1, file->bytes + 1, stream) : 0;
    uint32_t crc = 0xffffffffu;
    fclose(stream);
    for (size_t i = 0; i < count; i++) {
        crc ^= content[i];
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320u : 0);
    }
    if (count == file->bytes && ~crc == file->crc) return content;
    free(content);
    return NULL;
}
