// Everything in a generated kernel that is a particular GPU instruction.

#define CT_FN static __device__ __forceinline__
#define CT_METHOD __device__ __forceinline__
#define CT_INF __int_as_float(0x7f800000)
#define CT_NAN __int_as_float(0x7fffffff)

extern __shared__ __align__(1024) char ct_shared[];

namespace ct {

// Both flush results below 2^-126 to zero, and are within two units in the last place.
CT_FN float exp2(float x) { float y; asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x)); return y; }
CT_FN float reciprocal(float x) { float y; asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x)); return y; }

CT_FN float unpack_f16(unsigned short bits) { float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(bits)); return y; }
CT_FN int saturate_i8(float x) { int y; asm("cvt.rni.sat.s8.f32 %0, %1;" : "=r"(y) : "f"(x)); return y; }

#if __CUDA_ARCH__ >= 800
CT_FN float maximum(float a, float b) { float y; asm("max.NaN.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b)); return y; }
CT_FN float minimum(float a, float b) { float y; asm("min.NaN.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b)); return y; }

CT_FN unsigned pack_bf16(float low, float high) {
    unsigned word;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
}

CT_FN unsigned pack_f16(float low, float high) {
    unsigned word;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
}

// Copies 16 bytes to shared memory without passing through registers. The thread sees them after wait_for_copies.
CT_FN void copy_async(void *to, const void *from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"((unsigned)__cvta_generic_to_shared(to)), "l"(from) : "memory");
}
CT_FN void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }
#else
CT_FN float maximum(float a, float b) { return a > b || a != a ? a : b; }
CT_FN float minimum(float a, float b) { return a < b || a != a ? a : b; }

CT_FN unsigned round_to_bf16(float x) {
    const unsigned bits = __float_as_uint(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
CT_FN unsigned pack_bf16(float low, float high) { return round_to_bf16(low) | round_to_bf16(high) << 16; }

CT_FN unsigned round_to_f16(float x) { unsigned short y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
CT_FN unsigned pack_f16(float low, float high) { return round_to_f16(low) | round_to_f16(high) << 16; }

CT_FN void copy_async(void *to, const void *from) { *(uint4 *)to = *(const uint4 *)from; }
CT_FN void wait_for_copies() {}
#endif

#if __CUDA_ARCH__ >= 890
#define CT_CONVERTS_F8
CT_FN unsigned pack_f8(float low, float high) {
    unsigned short pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
}

// One of two neighbours. The compiler converts the pair once for both.
CT_FN float unpack_f8(unsigned short pair, int which) {
    unsigned halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
    return unpack_f16((unsigned short)(halves >> 16 * which));
}
#endif

CT_FN void prefetch(const void *address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// A block may be written to only once it has started: arrive at the top, and wait before the first write to a peer.
CT_FN void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory"); }
CT_FN void cluster_wait() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }
CT_FN void cluster_sync() { asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory"); }

// Writes a word to the place in block `rank` of the cluster that `local` is in this block.
CT_FN void store_in_peer(unsigned *local, int rank, unsigned word) {
    unsigned remote;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"((unsigned)__cvta_generic_to_shared(local)), "r"(rank));
    asm volatile("st.shared::cluster.u32 [%0], %1;" ::"r"(remote), "r"(word) : "memory");
}

}  // namespace ct
