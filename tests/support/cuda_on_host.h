// Stands in for intrinsics.cuh, so that generated CUDA can run without a GPU. Each thread of a cluster is a fiber.
// It checks what a GPU would let pass or punish only sometimes: every global access must be aligned and inside a
// tensor, and shared memory starts as NaN. A warp runs until it must wait, so a missing barrier gives a wrong result.

#include <setjmp.h>
#include <ucontext.h>

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <vector>

#define CT_FN static inline
#define CT_METHOD inline
#define CT_INF INFINITY
#define CT_NAN NAN
#define __global__
#define __launch_bounds__(...)
#define __cluster_dims__(...)

struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(8) uint2 { unsigned x, y; };
struct Coordinate { unsigned x; };
static Coordinate threadIdx, blockIdx, gridDim;

namespace host {

struct Barrier { unsigned waiting = 0, generation = 0; };
constexpr size_t stack_bytes = 32 << 10;
constexpr unsigned max_fibers = 16 * 1024;
struct Fiber { jmp_buf place; const Barrier *barrier; unsigned generation; bool finished; };
static Fiber fibers[max_fibers];
static jmp_buf scheduler;
static std::vector<Barrier> warp_barriers, block_barriers;
static Barrier cluster_barrier;
static std::vector<unsigned> mailboxes;
static std::vector<std::vector<uint4>> shared;
static std::function<void()> kernel;
static unsigned current, block_size, cluster_threads, unfinished;
static const long long *spans;
static int faults;

// Not swapcontext, which makes a system call at every switch.
static void leave(jmp_buf from, jmp_buf to) { if (!_setjmp(from)) _longjmp(to, 1); }

static void wait(Barrier &barrier, unsigned parties) {
    Fiber &fiber = fibers[current];
    fiber.barrier = &barrier, fiber.generation = barrier.generation;
    if (++barrier.waiting == parties) barrier.waiting = 0, ++barrier.generation;
    else leave(fiber.place, scheduler);
    fiber.barrier = nullptr;
}

// Each fiber is made once, and runs the kernel again whenever it is resumed after finishing.
static void make_fibers() {
    static unsigned made;
    for (; made < cluster_threads; ++made) {
        ucontext_t start;
        getcontext(&start);
        start.uc_stack.ss_sp = malloc(stack_bytes), start.uc_stack.ss_size = stack_bytes, start.uc_link = nullptr;
        makecontext(&start, [] {
            for (Fiber &fiber = fibers[made];; fiber.finished = true, --unfinished) leave(fiber.place, scheduler), kernel();
        }, 0);
        if (!_setjmp(scheduler)) setcontext(&start);
    }
}

static bool allowed(const void *address, long long bytes) {
    const long long at = (long long)address;
    for (const long long *span = spans; *span; span += 2)
        if (span[0] <= at && at + bytes <= span[1] && at % bytes == 0) return true;
    return ++faults, false;
}

static int launch(unsigned blocks, unsigned threads, unsigned cluster, size_t shared_bytes, std::function<void()> body) {
    const unsigned count = cluster_threads = threads * cluster;
    if (count > max_fibers) return 1;
    make_fibers();
    kernel = body, block_size = threads, gridDim.x = blocks, faults = blocks % cluster;
    mailboxes.resize(count), warp_barriers.assign(count / 32, {}), block_barriers.assign(cluster, {});
    for (unsigned first = 0; first < blocks; first += cluster) {
        shared.assign(cluster, std::vector<uint4>(shared_bytes / 16 + 4, uint4{~0u, ~0u, ~0u, ~0u}));
        for (unfinished = 0; unfinished < count; ++unfinished) fibers[unfinished].finished = false;
        while (unfinished)
            for (unsigned warp = 0, before; warp < count / 32; warp += warp_barriers[warp].generation == before) {
                before = warp_barriers[warp].generation;
                for (current = warp * 32; current < warp * 32 + 32; ++current) {
                    Fiber &fiber = fibers[current];
                    if (fiber.finished || (fiber.barrier && fiber.barrier->generation == fiber.generation)) continue;
                    threadIdx.x = current % threads, blockIdx.x = first + current / threads;
                    leave(scheduler, fiber.place);
                }
            }
        for (auto &memory : shared) faults += memory[shared_bytes / 16].x != ~0u;
    }
    return faults;
}

}  // namespace host

#define ct_shared ((char *)host::shared[host::current / host::block_size].data())

template <class To, class From> static To bits_as(From from) { To to; memcpy(&to, &from, sizeof to); return to; }
static float __uint_as_float(unsigned bits) { return bits_as<float>(bits); }
static unsigned __float_as_uint(float x) { return bits_as<unsigned>(x); }
static float rsqrtf(float x) { return 1 / sqrtf(x); }
static int __float2int_rn(float x) { return x != x ? 0 : (int)fmin(fmax(rint(x), -0x1p31), 0x1p31 - 1); }
static long long __float2ll_rn(float x) { return x >= 0x1p63f ? ~0ULL >> 1 : (long long)fmax(rint(x), -0x1p63); }
template <class T> static T __ldg(const T *from) { return host::allowed(from, sizeof(T)) ? *from : T{}; }
template <class T> static T __ldcs(const T *from) { return __ldg(from); }
template <class T> static void __stwb(T *to, T value) { if (host::allowed(to, sizeof(T))) *to = value; }
template <class T> static void __stcs(T *to, T value) { __stwb(to, value); }
static void __syncthreads() { host::wait(host::block_barriers[host::current / host::block_size], host::block_size); }

static unsigned __shfl_xor_sync(unsigned, unsigned word, int distance) {
    host::mailboxes[host::current] = word;
    host::wait(host::warp_barriers[host::current / 32], 32);
    word = host::mailboxes[host::current ^ distance];
    host::wait(host::warp_barriers[host::current / 32], 32);
    return word;
}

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
static void copy_async(void *to, const void *from) { *(uint4 *)to = __ldg((const uint4 *)from); }
static void wait_for_copies() {}
static void prefetch(const void *address) { host::allowed(address, 1); }
static void cluster_arrive() {}
static void cluster_wait() {}
static void cluster_sync() { host::wait(host::cluster_barrier, host::cluster_threads); }
static void store_in_peer(unsigned *local, int rank, unsigned word) {
    *(unsigned *)((char *)host::shared[rank].data() + ((char *)local - ct_shared)) = word;
}

}  // namespace ct
