// Stands in for intrinsics.cuh, so that generated CUDA can run without a GPU. Each thread of a cluster is a fiber.
// It checks what a GPU would let pass or punish only sometimes: every global access must be aligned and inside a
// tensor, and shared memory starts as NaN. A warp runs until it must wait, so a missing barrier gives a wrong result.

#pragma once

#include <cmath>
#include <cstdlib>
#include <cstring>

#define CT_FN static inline
#define CT_METHOD inline
#define CT_INF INFINITY
#define CT_NAN NAN
#define __global__
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __grid_constant__

struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(8) uint2 { unsigned x, y; };
struct Coordinate { unsigned x; };
extern Coordinate threadIdx, blockIdx, gridDim;

namespace host {

extern const long long *spans;
bool allowed(const void *address, long long bytes);
// A launch must not both write one of the caller's tensors and read it by the read-only path.
enum Use { read_only = 1, written = 2 };
void note(const void *address, Use use);
char *shared_of(unsigned rank);
char *own_shared();
void wait_for_block();
void wait_for_warp();
void wait_for_cluster();
unsigned own_thread();
unsigned own_rank();
void fault();
// Lets every other thread go on. If none can do more than this, the launch ends with a fault.
void yield();
unsigned exchange(unsigned word, int distance);
int launch(unsigned blocks, unsigned threads, unsigned cluster, size_t shared_bytes, void (*body)(void *), void *with);

template <class Body> int launch(unsigned blocks, unsigned threads, unsigned cluster, size_t shared_bytes, Body body) {
    return launch(blocks, threads, cluster, shared_bytes, [](void *body) { (*(Body *)body)(); }, &body);
}

}  // namespace host

#define ct_shared (host::own_shared())

template <class To, class From> static To bits_as(From from) { To to; memcpy(&to, &from, sizeof to); return to; }
static float __uint_as_float(unsigned bits) { return bits_as<float>(bits); }
static unsigned __float_as_uint(float x) { return bits_as<unsigned>(x); }
static float rsqrtf(float x) { return 1 / sqrtf(x); }
static int __float2int_rn(float x) { return x != x ? 0 : (int)fmin(fmax(rint(x), -0x1p31), 0x1p31 - 1); }
static long long __float2ll_rn(float x) { return x >= 0x1p63f ? ~0ULL >> 1 : (long long)fmax(rint(x), -0x1p63); }
template <class T> static T __ldca(const T *from) { return host::allowed(from, sizeof(T)) ? *from : T{}; }
template <class T> static T __ldcs(const T *from) { return __ldca(from); }
template <class T> static T __ldg(const T *from) { return host::note(from, host::read_only), __ldca(from); }
template <class T> static void __stwb(T *to, T value) { if (host::note(to, host::written), host::allowed(to, sizeof(T))) *to = value; }
template <class T> static void __stcs(T *to, T value) { __stwb(to, value); }
static void __syncthreads() { host::wait_for_block(); }
static void __syncwarp() { host::wait_for_warp(); }
static unsigned __shfl_xor_sync(unsigned, unsigned word, int distance) { return host::exchange(word, distance); }

namespace ct {

static float flushed(float x) { return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x; }
static float exp2(float x) { return flushed(exp2f(x)); }
static float reciprocal(float x) { return flushed(1 / flushed(x)); }
static float unpack_f16(unsigned short bits) { return bits_as<_Float16>(bits); }
static int saturate_i8(float x) { return x != x ? 0 : (int)fmin(fmax(rint(x), -128), 127); }
static float maximum(float a, float b) { return a > b || a != a ? a : b; }
static float minimum(float a, float b) { return a < b || a != a ? a : b; }
static unsigned to_bf16(float x) { const unsigned b = __float_as_uint(x); return x != x ? 0x7fff : (b + 0x7fff + (b >> 16 & 1)) >> 16; }
static unsigned pack_bf16(float low, float high) { return to_bf16(low) | to_bf16(high) << 16; }
static unsigned pack_f16(float low, float high) { return bits_as<unsigned short>((_Float16)low) | (unsigned)bits_as<unsigned short>((_Float16)high) << 16; }
static void copy_async(void *to, const void *from) { *(uint4 *)to = __ldca((const uint4 *)from); }
static void wait_for_copies() {}
static void prefetch(const void *address) { host::allowed(address, 1); }
static void cluster_arrive() {}
static void cluster_wait() {}
static void cluster_sync() { host::wait_for_cluster(); }
static void store_in_peer(unsigned *local, int rank, unsigned word) {
    *(unsigned *)(host::shared_of(rank) + ((char *)local - ct_shared)) = word;
}

}  // namespace ct
